"""A running command's output, as events."""

import codecs
import re
import time

from harness_core.host.call_context import RUNNING_CALL
from harness_core.redaction import Redactor
from harness_core.run_events import ToolOutput, ToolProgress

PAUSE = 0.1
"""Seconds between two events, at least."""
MAX_EVENT = 8000
"""Characters. Of more than this since the last event, only the end is shown."""
_SLOWER_FROM = 200_000
"""The pause is a second for each this many characters shown, so a flood cannot fill the record."""
_LEFT_OUT = "\n[…]\n"

_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]?"
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|\x1b[ -/]*[0-~]?"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"
)
_UNFINISHED = re.compile(r"(?:\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)|\r)\Z")
_LONGEST_CONTROL = 4096


def without_controls(text: str) -> str:
    """Without colours and moves of the cursor. A carriage return stays, since progress bars are made of them."""
    return _CONTROL.sub("", text.replace("\r\n", "\n"))


class LiveOutput:
    """Shows one command's output under whichever tool call is waiting for it.

    What may be the start of a secret, or of a colour inside one, is held back until the rest has come.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._control = self._held = ""
        self._printed = self._shown = 0
        self._is_in_cut_line = False
        self._due = time.monotonic() + PAUSE

    def is_due(self, *, has_ended: bool) -> bool:
        """A command that ends before its first event has none, since its result follows at once."""
        return bool(self._printed) if has_ended else time.monotonic() >= self._due

    def show(self, unseen: bytes, printed: int, *, has_ended: bool) -> None:
        """`unseen` is the end of what has come since the last time, and `printed` the size of all so far."""
        gap, self._printed = printed - self._printed - len(unseen), printed
        text = self._redacted(unseen, after_gap=gap > 0, has_ended=has_ended)
        if len(text) > MAX_EVENT or gap:
            text = _LEFT_OUT + text[-MAX_EVENT:]
        if (call := RUNNING_CALL.get()) and call.is_guarded and unseen:
            call.emit(ToolProgress(call.id, printed))
        elif call and not call.is_guarded and text:
            call.emit(ToolOutput(call.id, text))
        self._shown += len(text)
        self._due = time.monotonic() + max(PAUSE, self._shown / _SLOWER_FROM)

    def _redacted(self, unseen: bytes, *, after_gap: bool, has_ended: bool) -> str:
        if after_gap:  # the first line may start with the end of a secret
            self._decoder.reset()
            self._control = self._held = ""
            self._is_in_cut_line = True
        if self._is_in_cut_line:
            _, newline, unseen = unseen.partition(b"\n")
            self._is_in_cut_line = not newline
        text, self._control = self._control + self._decoder.decode(unseen, final=has_ended), ""
        if not has_ended and (unfinished := _UNFINISHED.search(text, max(len(text) - _LONGEST_CONTROL, 0))):
            text, self._control = text[: unfinished.start()], unfinished[0]
        text = self._held + without_controls(text)
        shown, self._held = (self._redactor.text(text), "") if has_ended else self._redactor.so_far(text)
        return shown
