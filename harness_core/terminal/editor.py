"""Where the person types."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

import click
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.vt100_parser import Vt100Parser
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, Dimension, HSplit, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor, Processor
from prompt_toolkit.widgets import SearchToolbar

from harness_core.errors import UsageError
from harness_core.terminal.completion import Completions, is_unfinished
from harness_core.terminal.images import PastedImages
from hookspecs.programs import trusted_environment
from hookspecs.text import plain

PROMPT = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} "
PLACEHOLDER = "Ask anything. / for commands, @ for files, ! for your shell"

_LONG_PASTE = 10, 2000
"""Lines and characters beyond which a paste shows as one word."""
_LONG_PROMPT = 20_000
"""Characters beyond which an earlier prompt does too, when it comes back to the input."""
_TYPED_AT_ONCE = 10
"""Characters in one read beyond which they are a paste."""
_CSI_U = re.compile(r"\x1b\[(\d+)[\d;]*u")
_END_OF_PASTE = "\x1b[201~"
_PASTED = re.compile(r"\[paste #\d+: [\d,]+ \w+\]")
_COMMAND = re.compile(r"!!?|/[^\s/]{1,200}\s")
_TO_COMPLETE = re.compile(r"\A/\S*\Z|(?<!\S)@\S*\Z")


class KeyParser(Vt100Parser):
    """prompt_toolkit's parser, which here takes pastes in bulk and knows the keys that come as CSI-u."""

    def __init__(self, on_key: Callable[[KeyPress], None]) -> None:
        self._on_key = on_key
        self._keys: list[KeyPress] = []
        self._pieces: list[str] = []
        self._tail = ""
        super().__init__(self._keys.append)

    def feed(self, data: str) -> None:
        """A bracketed paste is passed on whole, or all of it would be searched for its end after each KiB."""
        self._pieces.append(data)
        self._tail = self._tail[-len(_END_OF_PASTE) :] + data
        if not self._in_bracketed_paste or _END_OF_PASTE in self._tail:
            pieces, self._pieces = self._pieces, []
            super().feed("".join(pieces))
            self._pass_on()

    def flush(self) -> None:
        super().flush()
        self._pass_on()

    def _get_match(self, prefix: str) -> Keys | tuple[Keys, ...] | None:
        if found := _CSI_U.fullmatch(prefix):
            return Keys.Enter if found[1] == "13" else Keys.Ignore
        return super()._get_match(prefix)

    def _pass_on(self) -> None:
        """A paste with no brackets comes as keys, and each would copy the whole input. So a long run goes as one."""
        runs = [(is_text, list(run)) for is_text, run in groupby(self._keys, lambda one: not isinstance(one.key, Keys))]
        self._keys.clear()
        for is_text, run in runs:
            is_pasted = is_text and len(run) > _TYPED_AT_ONCE
            for key in [KeyPress(Keys.Any, "".join(one.data for one in run))] if is_pasted else run:
                self._on_key(key)


def input_window(control: BufferControl) -> Window:
    return Window(
        control,
        height=Dimension(min=1, max=12),
        dont_extend_height=True,
        wrap_lines=True,
        get_line_prefix=lambda line, wraps: [("class:accent", "  " if line or wraps else PROMPT)],
    )


def placeholder(buffer: Buffer, text: str) -> Processor:
    return ConditionalProcessor(AfterInput(text, "class:muted"), Condition(lambda: not buffer.text) & ~is_searching)


def enter_keys(buffer: Buffer, send: Callable[[], None]) -> KeyBindings:
    """Enter sends. With Shift or Alt, or after a backslash, it starts a line, as does Ctrl-J. Ctrl-G opens $EDITOR."""
    keys = KeyBindings()

    @keys.add("enter")
    def enter(event: KeyPressEvent) -> None:
        if event.data != "\r":
            buffer.insert_text("\n")
        elif buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            send()

    @keys.add("c-j")
    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        buffer.insert_text("\n")

    @keys.add("c-g")
    async def open_editor(event: KeyPressEvent) -> None:
        edit = partial(click.edit, buffer.text, env=trusted_environment(), extension=".md")
        with suppress(click.ClickException):  # as after vim's `:cq`
            if isinstance(text := await run_in_terminal(edit, in_executor=True), str):
                buffer.document = Document(text.removesuffix("\n"))

    return keys


class Editor:
    """The input, with its history, completions, folded pastes and images.

    Enter gives its text to `send`. Tab gives it to `queue`, if there is a turn to wait for and nothing to complete.
    """

    def __init__(
        self,
        send: Callable[[str], None],
        queue: Callable[[str], None],
        in_turn: Callable[[], bool],
        warn: Callable[[str], None],
    ) -> None:
        self.images = PastedImages()
        self.completions = Completions()
        self.buffer = Buffer(
            completer=ThreadedCompleter(self.completions),
            complete_while_typing=Condition(self._is_in_name),
        )
        self.buffer.on_text_changed += self._touched
        self.buffer.on_completions_changed += self._catch_up
        self._send, self._queue, self._in_turn, self._warn = send, queue, in_turn, warn
        self._pastes: dict[str, str] = {}
        self._touched_at = 0.0
        search = SearchToolbar(backward_search_prompt="  history: ", ignore_case=True)
        control = BufferControl(
            self.buffer,
            [placeholder(self.buffer, PLACEHOLDER)],
            search_buffer_control=search.control,
            preview_search=True,
            key_bindings=self._keys(),
        )
        self.window = input_window(control)
        self.container = HSplit([self.window, search, CompletionsMenu(max_height=8)])

    def is_in_use(self) -> bool:
        """Whether the person is in the middle of typing something."""
        return bool(self.buffer.text) and time.monotonic() - self._touched_at < 1

    def give_back(self, texts: Sequence[str]) -> None:
        self.buffer.document = Document("\n\n".join(filter(None, (*map(self._manageable, texts), self.buffer.text))))

    def recall(self, earlier: Sequence[str]) -> None:
        """Put prompts of earlier sessions, oldest first, before this one's. The person may be typing a name by now."""
        buffer, offered = self.buffer, self.buffer.complete_state
        buffer.history = InMemoryHistory([*map(self._manageable, earlier), *buffer.history.get_strings()])
        buffer.reset(buffer.document)
        buffer.complete_state = offered

    def _touched(self, buffer: Buffer) -> None:
        self._touched_at = time.monotonic()

    def _catch_up(self, buffer: Buffer) -> None:
        """prompt_toolkit drops a search for completions that comes while one for other text is still running."""
        is_outdated = buffer.document.text_before_cursor != self.completions.last_asked
        if is_outdated and not buffer.complete_state and self._is_in_name():
            buffer.start_completion()

    def _keys(self) -> KeyBindings:
        keys = enter_keys(self.buffer, self._enter)
        keys.add(Keys.BracketedPaste)(self._paste)
        for key in ("backspace", "c-w"):
            keys.add(key, filter=Condition(lambda: bool(self._paste_before_cursor())))(self._delete_paste)
        keys.add("c-v")(lambda event: self._insert_images(self.images.from_clipboard))
        keys.add("tab", filter=Condition(self._tab_queues) & ~has_completions)(lambda event: self._submit(self._queue))
        keys.add("escape", filter=has_completions)(lambda event: self.buffer.cancel_completion())
        return keys

    def _enter(self) -> None:
        """In the middle of a name it takes the completion that was chosen, or else the first, and sends nothing."""
        buffer, state = self.buffer, self.buffer.complete_state
        chosen = state and state.current_completion
        if state and not chosen and state.completions and is_unfinished(buffer.document, state.completions):
            chosen = state.completions[0]
            buffer.apply_completion(chosen)
        elif not (chosen and chosen.text.startswith("@")):
            self._submit(self._send)
            return
        buffer.complete_state = None
        buffer.insert_text("" if chosen.text.endswith("/") else " ")

    def _is_in_name(self) -> bool:
        """Whether the cursor ends a `/command` or an `@file`."""
        at = self.buffer.cursor_position
        return bool(_TO_COMPLETE.search(self.buffer.text, max(at - 500, 0), at))

    def _tab_queues(self) -> bool:
        return self._in_turn() and not self._is_in_name()

    def _submit(self, to: Callable[[str], None]) -> None:
        if self.buffer.text.strip():
            text = _PASTED.sub(lambda match: self._pastes.get(match[0], match[0]), self.buffer.text)
            self.buffer.reset(append_to_history=True)
            to(text.rstrip())

    def _insert_images(self, words: Callable[[], str | None]) -> bool:
        try:
            found = words()
        except UsageError as error:
            self._warn(error.message)
            return False
        self.buffer.insert_text(found or "")
        return bool(found)

    def _paste(self, event: KeyPressEvent) -> None:
        text = plain(event.data)
        if not self.buffer.text.startswith(("/", "!")) and self._insert_images(lambda: self.images.from_paste(text)):
            return
        if text.startswith("!") and "\n" in text.strip() and not self.buffer.cursor_position:
            text = f" {text}"  # a log or a .gitignore, whose every line the shell would run
        is_long = len(text) > _LONG_PASTE[1] or len(text.splitlines()) > _LONG_PASTE[0]
        self.buffer.insert_text(self._folded(text) if is_long else text)

    def _paste_before_cursor(self) -> str:
        at = self.buffer.cursor_position
        return next((word for word in self._pastes if self.buffer.text.endswith(word, 0, at)), "")

    def _delete_paste(self, event: KeyPressEvent) -> None:
        """All of its word, since a part would still look like the paste, and be sent in its place."""
        self.buffer.delete_before_cursor(len(self._paste_before_cursor()))

    def _manageable(self, prompt: str) -> str:
        return self._folded(prompt) if len(prompt) > _LONG_PROMPT else prompt

    def _folded(self, text: str) -> str:
        """A word that stands for the text until it is sent. What would make it a command stays in view."""
        command = found[0] if (found := _COMMAND.match(text)) else ""
        lines = len(text.splitlines())
        size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
        word = f"[paste #{len(self._pastes) + 1}: {size}]"
        self._pastes[word] = text.removeprefix(command)
        return command + word
