"""What is shown round the input: the work in hand, plugins' widgets, and the status line."""

import time
from collections.abc import Iterator, Sequence

from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.utils import get_cwidth

from harness_core.display.amounts import rounded
from harness_core.display.safe import one_line, printable

_SPINNER = "◐◓◑◒"
_MAX_WIDGET = 8
_MAX_LISTED = 4
_LIVE_LINES, _LIVE_SIZE = 5, 4000


def fitted(line: Sequence[tuple[str, str]], width: int) -> StyleAndTextTuples:
    """One row from (role, text) pairs, cut to the width."""
    row: StyleAndTextTuples = []
    room = width - 2
    for role, text in line:
        text = printable(text[: 2 * width]).replace("\n", " ").expandtabs(4)
        for index, character in enumerate(text):
            if (room := room - get_cwidth(character)) < 0:
                return [*row, (f"class:{role}", f"{text[:index]}…")]
        row.append((f"class:{role}", text))
    return row


def as_last_written(output: str) -> list[str]:
    """A command's lines, of which a progress bar writes one over and over."""
    lines = output.rstrip().split("\n") if output.strip() else []
    return [line.rstrip("\r").rpartition("\r")[2] for line in lines]


class StatusBar:
    """What is shown round the input. Turns write to this from their own threads, and the screen reads it."""

    def __init__(self) -> None:
        self.model = self.activity = self.hint = ""
        self.mode = "ask"
        self.window: int | None = None
        self.effort: str | int | None = None
        self.plugins = self.troubled = 0
        self.badges: dict[str, str] = {}
        """What each feature adds to the status line."""
        self.in_turn = False
        self.busy_since: float | None = None
        self.calls: dict[str, str] = {}
        self.output: dict[str, str] = {}
        """The end of what each of the `calls` has printed."""
        self.steering: dict[str, str] = {}
        """The messages that the turn has yet to take."""
        self.start_session()

    def start_session(self) -> None:
        self.tokens = 0
        self.cost: float | None = None
        self.said: dict[str, str] = {}
        self.widgets: dict[str, list[str]] = {}

    def add_output(self, call: str, text: str) -> None:
        self.output[call] = (self.output.get(call, "") + text)[-_LIVE_SIZE:]

    def end_call(self, call: str) -> None:
        self.calls.pop(call, None)
        self.output.pop(call, None)

    def above(self, queued: Sequence[str], *, asking: bool) -> Iterator[list[tuple[str, str]]]:
        if (since := self.busy_since) is not None and not asking:
            yield from self._work(time.monotonic() - since)
        for text in list(self.steering.values())[-_MAX_LISTED:]:
            yield [("accent", "  steering: "), ("", one_line(text[:500]))]
        yield from ([("muted", f"  queued: {one_line(text[:500])}")] for text in queued[:_MAX_LISTED])
        if len(queued) > _MAX_LISTED:
            yield [("muted", f"  and {len(queued) - _MAX_LISTED} more")]
        for plugin_id, lines in list(self.widgets.items()):
            yield from ([("muted", f"{plugin_id} │ "), ("", line)] for line in lines[:_MAX_WIDGET])

    def line(self) -> list[tuple[str, str]]:
        if self.hint:
            return [("warning", f"  {self.hint}")]
        shown = [("muted", "  ")]
        for role, text in self._fields():
            shown += [("muted", " · "), (role, text)] if len(shown) > 1 else [(role, text)]
        return shown

    def plugins_line(self) -> list[tuple[str, str]]:
        said = " · ".join(f"{plugin_id}: {text}" for plugin_id, text in list(self.said.items()) if text)
        return [("muted", f"  {said}")] if said else []

    def _work(self, seconds: float) -> Iterator[list[tuple[str, str]]]:
        spinner = ("accent", f"{_SPINNER[int(seconds * 6) % len(_SPINNER)]} ")
        running = list(self.calls.items())[:_MAX_LISTED]
        for key, call in running:
            yield [spinner, ("", call)]
            for line in as_last_written(self.output.get(key, ""))[-(_LIVE_LINES // len(running)) :]:
                yield [("muted", f"  │ {line}")]
        hint = " · esc interrupts" if self.in_turn else ""
        yield [("", "  ") if running else spinner, ("muted", f"{self.activity or 'Working'} · {seconds:.0f} s{hint}")]

    def _fields(self) -> Iterator[tuple[str, str]]:
        if self.mode != "ask":
            yield "accent", f"{self.mode} mode"
        if self.model:
            yield "muted", f"{self.model} ({self.effort})" if self.effort else self.model
        if self.window:
            share = self.tokens / self.window
            yield "warning" if share > 0.7 else "muted", f"{share:.0%} of {rounded(self.window)}"
        elif self.tokens:
            yield "muted", f"{rounded(self.tokens)} tokens"
        if self.cost is not None:
            yield "muted", f"${self.cost:.{2 if self.cost >= 1 else 3}f}"
        if self.troubled:
            yield "warning", f"{self.troubled} left out: /plugins"
        elif self.plugins:
            yield "muted", f"{self.plugins} plugins"
        yield from (("accent", badge) for badge in list(self.badges.values()) if badge)
