"""The few lines at the bottom that change. All else is printed once above them, and is the terminal's own scrollback.

The screen has the main thread. Its public methods may be called from any other.
"""

import asyncio
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import ConditionalContainer, DynamicContainer, HSplit, Layout, VerticalAlign
from prompt_toolkit.output import ColorDepth, create_output

from harness_core.cancel import CancelToken
from harness_core.storage.text import means_off
from harness_core.terminal import theme
from harness_core.terminal.dialogs import Dialog, Pager, Rows, rows_of, rows_window, size
from harness_core.terminal.editor import Editor, KeyParser
from harness_core.terminal.messages import Closed, MessageQueue
from harness_core.terminal.status import StatusBar, fitted
from harness_core.threads import in_thread

_BEGIN_UPDATE, _END_UPDATE = "\x1b[?2026h", "\x1b[?2026l"
_TICK, _FRAME = 0.15, 0.03
_SECOND_PRESS = 2
_TYPED_AHEAD = 1
"""Seconds into a wait. An Escape that comes sooner is meant for the next dialog."""
_KEPT_CALLS = 200
_LONG_WORK = 10
"""Seconds, after which the person may have turned to something else."""
_LEAVING = "Press ctrl-c again to leave."

type Drawing = Callable[[int], list[str]]
"""Gives painted lines for a width, so that they can be drawn again when the terminal is resized."""


class Screen:
    """The terminal itself: the input or a dialog, the status round it, the keys, and printing above them."""

    def __init__(self) -> None:
        self.status = StatusBar()
        self.messages = MessageQueue()
        self.editor = Editor(self.send, self.messages.put, lambda: self.status.in_turn, self._hint)
        self._steer: Callable[[str], bool] = lambda text: False
        self._left = CancelToken()
        """Cancelled when the person leaves. Every turn's token follows it."""
        self._turn = CancelToken()
        self._draft: Drawing = lambda width: []
        self._calls: deque[Drawing] = deque(maxlen=_KEPT_CALLS)
        self._leads: dict[Dialog, str] = {}
        self._unprinted: deque[str] = deque()
        self._dialog: Dialog | None = None
        self._dialogs: list[Dialog] = []
        self._awaited: Future[Any] = Future()
        self._held: list[KeyPress] | None = None
        self._is_ticking = False
        self._warned_at = 0.0
        self._bindings = self._keys()
        self._app = self._application()

    @property
    def width(self) -> int:
        return self._app.output.get_size().columns

    def run(self, when_shown: Callable[[], None]) -> None:
        def started() -> None:
            loop = asyncio.get_running_loop()
            for number in (signal.SIGTERM, signal.SIGHUP):
                loop.add_signal_handler(number, self.close)
            loop.call_soon(when_shown)

        try:
            with suppress(EOFError):
                self._app.run(pre_run=started, set_exception_handler=False)
        finally:
            self.messages.close()
            self._awaited.cancel()
            in_thread(self._left.cancel, "interrupt")

    @contextmanager
    def turn(self, steer: Callable[[str], bool] = lambda text: False) -> Iterator[CancelToken]:
        """The token for a turn that runs in the block. Escape cancels it, and so does leaving.

        What is sent meanwhile is offered to `steer`, and queued if that does not take it.
        """
        with self._left.child() as self._turn:
            self.status.in_turn, self._steer = True, steer
            try:
                yield self._turn
            finally:
                self.status.in_turn = False

    def close(self, error: Exception | None = None) -> None:
        def leave() -> None:
            if self._app.is_done:
                return
            if error:
                self._app.exit(exception=error)
            else:
                self._app.exit()

        self.soon(leave)

    def soon(self, *actions: Callable[[], object]) -> None:
        """Do these on the screen's thread."""

        def act() -> None:
            for action in (*actions, self.refresh):
                action()

        if loop := self._app.loop:
            with suppress(RuntimeError):  # it has just closed
                loop.call_soon_threadsafe(act, context=self._app.context)

    def bind(self, key: str, action: Callable[[], object]) -> None:
        """Give a key an action, which runs on the screen's thread."""
        self.soon(partial(self._bindings.add(key, filter=~has_completions), lambda event: action()))

    def refresh(self) -> None:
        with suppress(RuntimeError):
            self._app.invalidate()

    def write(self, painted: str) -> None:
        """Print whole lines, which only a `Painter` may have made."""
        self._unprinted.append(painted)
        self.refresh()

    def notify(self, what: str) -> None:
        """Ring the bell, and ask the terminal for a desktop notification. Only our own words may go in it."""
        if not means_off(os.environ.get("HARNESS_NOTIFY", "")):
            self.write(f"\x1b]9;harness: {what}\x07\x07")

    def notify_after(self, started: float, what: str) -> None:
        """Of work that took long, unless the person ended it or has more queued."""
        if time.monotonic() - started > _LONG_WORK and not self._turn.cancelled and not self.messages.waiting:
            self.notify(what)

    def show_draft(self, draft: Drawing) -> None:
        """Show the end of an answer that is still being written, in place of the last draft."""
        self._draft = draft
        self.refresh()

    def keep_call(self, expanded: Drawing) -> None:
        """Keep a tool call in full, for Ctrl-O."""
        self._calls.append(expanded)

    def flush(self) -> None:
        with suppress(OSError):  # the terminal may be gone
            while self._unprinted:
                self._app.output.write_raw(self._unprinted.popleft())
            self._app.output.flush()

    def restyle(self, styles: Mapping[str, str]) -> None:
        self._app.style = theme.prompt_style(styles)
        self.refresh()

    def give_back(self, texts: Sequence[str] = ()) -> None:
        """Return these and the queued messages to the input, since what they follow did not happen."""
        self.soon(partial(self.editor.give_back, [*texts, *self.messages.take_back()]))

    def offer(self, dialog: Dialog, lead: str = "") -> None:
        """Show a dialog after those before it. `lead` is printed when it comes into view."""
        self._leads[dialog] = lead
        dialog.answer.add_done_callback(lambda answer: self._remove(dialog))
        self.soon(partial(self._dialogs.append, dialog), self._advance)

    def withdraw(self, dialog: Dialog) -> None:
        self.soon(partial(self._remove, dialog))

    def ask(self, dialog: Dialog) -> Any:
        """Wait for the answer. Keys after it are held for the next dialog, or until `release`."""
        self._awaited = dialog.answer
        if self.messages.is_closed:
            raise Closed

        def hold_keys(answer: Future[Any]) -> None:
            self._held = []
            self._remove(dialog)

        dialog.answer.add_done_callback(hold_keys)
        self.soon(partial(self._dialogs.insert, 0, dialog), self._release)
        try:
            return dialog.answer.result()
        except CancelledError:
            raise Closed from None

    def release(self) -> None:
        self.soon(self._release)

    def send(self, text: str) -> None:
        if not (self.status.in_turn and self._steer(text)):
            self.messages.put(text)

    def _hint(self, message: str) -> None:
        self.status.hint, self._warned_at = message, time.monotonic()

    def _release(self) -> None:
        held, self._held = self._held, None
        self._advance()
        if held:
            self._app.key_processor.feed_multiple(held, first=True)
            self._app.key_processor.process_keys()

    def _remove(self, dialog: Dialog) -> None:
        with suppress(ValueError):
            self._dialogs.remove(dialog)
        self._leads.pop(dialog, None)
        self._advance()

    def _advance(self) -> None:
        """A dialog waits for a pause in the typing, so that it never takes keys meant for a message."""
        wanted = self._dialogs[0] if self._dialogs else None
        if wanted is self._dialog or self._held is not None or (self._dialog is None and self.editor.is_in_use()):
            return
        if self._dialog and self._dialog not in self._dialogs:
            self.editor.buffer.insert_text(self._dialog.stray)
        self._dialog = wanted
        self._app.layout.focus((wanted or self.editor).window)
        if wanted and (lead := self._leads.pop(wanted, None)):
            self.write(lead)

    def _application(self) -> Application[None]:
        keyboard, output = Vt100Input(sys.stdin), create_output()
        keyboard.vt100_parser = KeyParser(keyboard.vt100_parser.feed_key_callback)
        vars(output)["enable_cpr"] = False  # we take only the rows that we need, so the cursor's row is of no use
        below = ConditionalContainer(rows_window(self._below), ~has_completions)
        parts = [rows_window(self._above), DynamicContainer(lambda: (self._dialog or self.editor).container), below]
        true_colour = os.environ.get("COLORTERM") in ("truecolor", "24bit")
        app: Application[None] = Application(
            Layout(HSplit(parts, align=VerticalAlign.TOP), self.editor.window),
            theme.prompt_style(theme.DEFAULT),
            include_default_pygments_style=False,
            key_bindings=self._bindings,
            color_depth=ColorDepth.from_env() or (ColorDepth.TRUE_COLOR if true_colour else None),
            erase_when_done=True,
            max_render_postpone_time=None,
            before_render=self._before_render,
            after_render=self._after_render,
            input=keyboard,
            output=output,
        )
        app.ttimeoutlen = app.timeoutlen = 0.05
        return app

    def _before_render(self, app: Application[None]) -> None:
        self._advance()
        app.output.write_raw(_BEGIN_UPDATE)
        if self._unprinted:
            app.renderer.erase()
            self.flush()

    def _after_render(self, app: Application[None]) -> None:
        app.output.write_raw(_END_UPDATE)
        app.output.flush()
        app.min_redraw_interval = 0 if self.status.busy_since is None else _FRAME  # typing shows at once
        waiting = self._dialogs and not self._dialog
        if app.loop and not self._is_ticking and (waiting or self.status.hint or self.status.busy_since is not None):
            self._is_ticking = True
            app.loop.call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._is_ticking = False
        if time.monotonic() - self._warned_at > _SECOND_PRESS:
            self.status.hint = ""
        self.refresh()

    def _above(self) -> Rows:
        width, height = size()
        is_asking = self._dialog in self._dialogs  # one that is answered stays in view until the next
        work = [fitted(line, width) for line in self.status.above(self.messages.waiting, asking=is_asking)]
        work = work[: max(height // 2, 1)]
        text = [] if self._dialog else rows_of(self._draft(width)[-max(height - len(work) - 8, 1) :])
        return [*text, [], *work, []] if work else [*text, []]

    def _below(self) -> Rows:
        rows = [fitted(line, size()[0]) for line in (self.status.line(), self.status.plugins_line()) if line]
        return [[], *rows] if self._dialog else rows

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self.editor.buffer
        holding, typing = Condition(lambda: self._held is not None), Condition(lambda: not self._dialog)
        keys.add(Keys.Any, filter=holding, eager=True)(self._hold)
        keys.add("escape", filter=~is_searching)(self._escape)
        keys.add("c-c", filter=~is_searching)(self._cancel)
        keys.add(Keys.SIGINT)(self._cancel)
        keys.add("c-d", filter=typing & Condition(lambda: not buffer.text))(lambda event: self.close())
        keys.add("c-o", filter=typing)(self._expand)
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        return keys

    def _hold(self, event: KeyPressEvent) -> None:
        key, since = event.key_sequence[0].key, self.status.busy_since
        if key == Keys.ControlC:
            self._leave_at_second_press()
        elif key == Keys.Escape and self.status.in_turn and since and time.monotonic() - since > _TYPED_AHEAD:
            self._interrupt()
        elif self._held is not None:
            self._held += event.key_sequence

    def _escape(self, event: KeyPressEvent) -> None:
        if self._dialog and not self._dialog.escape_interrupts:
            self._dialog.close(None)
        elif self.status.in_turn:
            self._interrupt()

    def _interrupt(self) -> None:
        self.give_back()
        self.status.activity = "Interrupting"
        in_thread(self._turn.cancel, "interrupt")  # it waits for what it ends

    def _expand(self, event: KeyPressEvent) -> None:
        if kept := list(self._calls):
            self.offer(Pager("Tool call", len(kept), lambda index, width: kept[index](width), at=len(kept) - 1))

    def _cancel(self, event: KeyPressEvent) -> None:
        if self._dialog or (self.status.in_turn and self.status.activity != "Interrupting"):
            self._escape(event)
        elif self.editor.buffer.text:
            self.editor.buffer.reset(append_to_history=True)
        else:
            self._leave_at_second_press()

    def _leave_at_second_press(self) -> None:
        if self.status.hint == _LEAVING:
            self.close()
        self._hint(_LEAVING)
