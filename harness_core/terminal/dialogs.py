"""What takes the input's place for a while: a menu, a field, or a long text to scroll."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import Any, NamedTuple

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import AnyContainer, BufferControl, FormattedTextControl, HSplit, Window
from prompt_toolkit.layout.processors import PasswordProcessor
from prompt_toolkit.utils import get_cwidth

from harness_core.terminal.editor import enter_keys, input_window, placeholder
from harness_core.terminal.status import fitted

type Rows = list[StyleAndTextTuples]

ON, OFF = ("success", "●"), ("muted", "○")
"""Marks for a `MenuItem`."""


def size() -> tuple[int, int]:
    rows, columns = get_app().output.get_size()
    return columns, rows


def rows_window(rows: Callable[[], Rows], **options: Any) -> Window:
    def text() -> StyleAndTextTuples:
        return [fragment for row in rows() for fragment in (("", "\n"), *row)][1:]

    return Window(FormattedTextControl(text, **options), dont_extend_height=True)


def rows_of(painted: Sequence[str]) -> Rows:
    """Lines that a `Painter` made. This is slow, so it is for those that are in view."""
    return [to_formatted_text(ANSI(line)) for line in painted]


def _line(role: str, text: str) -> Window:
    return rows_window(lambda: [fitted([(role, text)], size()[0])])


class Dialog:
    """Something that takes the input's place until it has its `answer`, which is None if it was dismissed."""

    window: Window
    container: AnyContainer

    def __init__(self, *, escape_interrupts: bool = False) -> None:
        self.answer: Future[Any] = Future()
        self.escape_interrupts = escape_interrupts

    @property
    def stray(self) -> str:
        """What was typed here and answers nothing, so it was meant for the input."""
        return ""

    def close(self, answer: object) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class MenuItem(NamedTuple):
    """A row of a menu. `mark` is a role and a sign. Typing one of the `words` picks it, whatever else matches."""

    value: Any
    label: str
    detail: str = ""
    mark: tuple[str, str] = ("", "")
    words: tuple[str, ...] = ()


class Picked(NamedTuple):
    """A menu's answer. `key` is "enter" or one of the menu's own. A text that matched no option is the `value`."""

    value: Any
    key: str = "enter"


class Menu(Dialog):
    """A list to pick from, which typing narrows. `escape` says what that key does: "interrupts" ends the turn.

    With `at=None` none is chosen yet, so a stray Enter answers nothing, and a `strict` menu matches only whole `words`,
    so a stray sentence does not either. A menu that `takes_text` says that when nothing matches.
    """

    def __init__(
        self,
        title: str,
        options: Sequence[MenuItem],
        *,
        at: int | None = 0,
        keys: Mapping[str, str] | None = None,
        prompt: str = "type to filter",
        takes_text: str = "",
        strict: bool = False,
        escape: str = "goes back",
    ) -> None:
        super().__init__(escape_interrupts=escape == "interrupts")
        self._options = self._shown = options
        self._at = self._start = at
        self._takes_text, self._strict = takes_text, strict
        self._buffer = Buffer(multiline=False, on_text_changed=self._narrow)
        control = BufferControl(self._buffer, [placeholder(self._buffer, prompt)], key_bindings=self._keys(keys or {}))
        self.window = input_window(control)
        hints = {"↑↓": "", "enter": "picks", **(keys or {}), "esc": escape}
        hint = " · ".join(f"{key} {what}".strip() for key, what in hints.items())
        self.container = HSplit(
            [_line("title", title), rows_window(self._rows), self.window, _line("muted", f"  {hint}")]
        )

    @property
    def stray(self) -> str:
        is_taken = self.answer.done() and self.answer.result() is not None
        return "" if self._shown or is_taken or self._start is not None else self._buffer.text

    def _keys(self, own: Mapping[str, str]) -> KeyBindings:
        keys = KeyBindings()
        for key, step in {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "pageup": -10, "pagedown": 10}.items():
            keys.add(key)(lambda event, step=step: self._move(step))
        for key in {"enter", *own}:
            is_command = Condition(lambda: not self._is_in_label()) if key == "space" else True
            keys.add(key, filter=is_command)(lambda event, key=key: self._pick(key))
        return keys

    def _is_in_label(self) -> bool:
        """Whether a space would go on with what is typed, as in "tool grep"."""
        typed = self._buffer.text.lower()
        return bool(typed) and any(f"{typed} " in option.label.lower() for option in self._shown)

    def _move(self, step: int) -> None:
        if total := len(self._shown):
            to = (-1 if step > 0 else total) + step if self._at is None else self._at + step
            self._at = to % total if abs(step) == 1 else max(0, min(to, total - 1))

    def _pick(self, key: str) -> None:
        if self._at is not None and self._shown:
            self.close(Picked(self._shown[min(self._at, len(self._shown) - 1)].value, key))
        elif self._takes_text and (typed := self._buffer.text.strip()):
            self.close(Picked(typed, key))

    def _narrow(self, buffer: Buffer) -> None:
        typed = buffer.text.strip().lower()
        if not typed:
            self._shown, self._at = self._options, self._start
            return
        exact, loose = [], []
        for option in self._options:
            label = option.label.lower()
            if typed == label or typed in option.words:
                exact.append(option)
            elif not self._strict and all(word in label for word in typed.split()):
                loose.append(option)
        self._shown, self._at = exact + loose, 0

    def _rows(self) -> Rows:
        if not self._shown:
            nothing = "Nothing matches." + " Esc takes this to the input." * bool(self.stray)
            return [[("class:muted", f"  {self._takes_text or nothing}")]]
        width, height = size()
        room, total, at = max(min(height - 9, 16), 3), len(self._shown), self._at or 0
        top = max(0, min(at - room // 2, total - room))
        in_view = self._shown[top : top + room]
        column = min(max(get_cwidth(option.label[:width]) for option in in_view), width // 2)
        rows = [fitted(_row(option, index == self._at, column), width) for index, option in enumerate(in_view, top)]
        if total > room:
            rows.append([("class:muted", f"  {at + 1} of {total}")])
        return rows


def _row(option: MenuItem, chosen: bool, column: int) -> list[tuple[str, str]]:
    role, sign = option.mark
    gap = " " * max(column - get_cwidth(option.label[:column]), 0)
    return [
        ("selected", "▸ " if chosen else "  "),
        (role, sign and f"{sign} "),
        ("selected" if chosen else "", option.label),
        ("muted", f"{gap}  {option.detail}"),
    ]


class Field(Dialog):
    """A text to type."""

    def __init__(self, title: str, text: str = "", *, secret: bool = False, multiline: bool = False) -> None:
        super().__init__()
        buffer = Buffer(document=Document(text), multiline=multiline)
        if multiline:
            keys = enter_keys(buffer, lambda: self.close(buffer.text))
            hint = "  enter answers · ctrl-j new line · ctrl-g your editor · esc cancels"
        else:
            keys = KeyBindings()
            keys.add("enter")(lambda event: self.close(buffer.text))
            hint = "  enter answers · esc cancels"
        self.window = input_window(BufferControl(buffer, [PasswordProcessor("•")] if secret else [], key_bindings=keys))
        self.container = HSplit([_line("title", title), self.window, _line("muted", hint)])


class Pager(Dialog):
    """Shows one of `total` pages, starting `at` one. `page(index, width)` gives its painted lines."""

    def __init__(self, title: str, total: int, page: Callable[[int, int], list[str]], at: int = 0) -> None:
        super().__init__()
        self._title, self._total, self._page = title, total, lru_cache(1)(page)
        self._index, self._top = at, 0
        keys = KeyBindings()
        for key, step in {"up": -1, "down": 1, "pageup": -15, "pagedown": 15, "space": 15, "end": 1 << 30}.items():
            keys.add(key)(lambda event, step=step: self._go(self._index, self._top + step))
        keys.add("home")(lambda event: self._go(self._index, 0))
        keys.add("left")(lambda event: self._go(self._index - 1, 0))
        keys.add("right")(lambda event: self._go(self._index + 1, 0))
        for key in ("c-o", "q", "enter"):
            keys.add(key)(lambda event: self.close(None))
        self.container = self.window = rows_window(self._rows, focusable=True, show_cursor=False, key_bindings=keys)

    def _go(self, index: int, top: int) -> None:
        self._index, self._top = max(0, min(index, self._total - 1)), max(top, 0)

    def _rows(self) -> Rows:
        width, height = size()
        rows, room = self._page(self._index, width), max(height - 7, 3)
        top = self._top = min(self._top, max(len(rows) - room, 0))
        where = f"  lines {top + 1}-{min(top + room, len(rows))} of {len(rows)} · ↑↓ scroll · ←→ others · esc closes"
        title = f"{self._title} {self._index + 1} of {self._total}"
        return [[("class:title", title)], *rows_of(rows[top : top + room]), fitted([("muted", where)], width)]
