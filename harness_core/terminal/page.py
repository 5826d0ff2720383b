"""The conversation as it is printed."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from rich.console import Group, RenderableType

from harness_core.terminal import calls, theme
from harness_core.terminal.dialogs import Pager, Rows
from harness_core.terminal.editor import PROMPT
from harness_core.terminal.markdown import CopyableMarkdown, MarkdownPiece, MarkdownSplitter
from harness_core.terminal.painter import Hanging, Painter, text
from harness_core.terminal.screen import Screen

_PROMPT_LINES, _PROMPT_SIZE = 12, 2000
_UNWRAPPED = 1 << 16
"""A width that leaves the wrapping to the terminal, which copies a long line as one."""
_FLOOD, _FLOOD_SECONDS = 1000, 0.2
"""So many characters at once come faster than they are shown. A draft then only slows that, so it waits a moment."""
_SIGNS = {"muted": "· ", "success": "✓ ", "warning": "! ", "error": "✗ "}


class ChatPage:
    """Prints the conversation to the scrollback: prompts, streamed answers, tool calls and notes."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._painter = Painter(theme.DEFAULT)
        self._blocks = MarkdownSplitter()
        self._last = ""
        self._flooded_at = 0.0
        self._drawn: tuple[object, Rows] = None, []

    def restyle(self, styles: Mapping[str, str]) -> None:
        self._painter = Painter(styles := {role: styles.get(role, style) for role, style in theme.DEFAULT.items()})
        self._screen.restyle(styles)

    def painted(self, *parts: RenderableType, gap: bool = True) -> str:
        lines = self._painter.lines(Group(*parts), self._screen.width)
        return "\n" * gap + "".join(f"{line}\n" for line in lines)

    def show(self, *parts: RenderableType, kind: str = "") -> None:
        """Print below a blank line, which things of one `kind` in a row do without."""
        self._screen.write(self.painted(*parts, gap=not kind or kind != self._last))
        self._last = kind

    def show_unwrapped(self, *parts: RenderableType) -> None:
        """For lines that are already wrapped, or are there to be copied."""
        self._write(["", *self._painter.lines(Group(*parts), _UNWRAPPED)])

    def viewer(self, title: str, total: int, page: Callable[[int], RenderableType], at: int = 0) -> Pager:
        return Pager(title, total, lambda index, width: self._painter.rows(page(index), width), at)

    def note(self, message: str, role: str = "muted") -> None:
        body = text(("" if role == "success" else role, message.strip()))
        self.show(Hanging(role, _SIGNS[role], body), kind="note")

    def break_off(self) -> None:
        """Something else is about to be printed, so the next thing needs its blank line."""
        self._last = ""

    def prompt(self, message: str, images: int = 0) -> None:
        shown = "\n".join(message[:_PROMPT_SIZE].split("\n")[:_PROMPT_LINES])
        rest = f"\n… {len(message) - len(shown):,} more characters" * (shown != message)
        self.show(
            Hanging(
                "accent",
                PROMPT,
                text(("user", shown), ("muted", rest + " [image]" * (images - message.count("[image #")))),
            )
        )

    def call(self, call: calls.CallView, indent: str = "") -> None:
        self._screen.keep_call(lambda width: self._painter.rows(calls.expanded(call), width))
        self.show(Hanging("muted", indent, calls.compact(call)), kind="call")

    def stream(self, delta: str) -> None:
        pieces = list(self._blocks.feed(delta))
        self._flooded_at = time.monotonic() if len(delta) > _FLOOD else 0
        self._screen.show_draft(partial(self._draft, self._blocks.unfinished))
        for piece in pieces:
            self._print(piece)

    def end_stream(self, *, keep: bool = True) -> None:
        blocks, self._blocks = self._blocks, MarkdownSplitter()
        self._screen.show_draft(lambda width: [])
        for piece in blocks.finish() if keep else ():
            self._print(piece)

    def _print(self, piece: MarkdownPiece) -> None:
        markdown = CopyableMarkdown(piece.text)
        if code := markdown.code:
            lines = self._painter.code(code)
        else:
            lines = _from_first_word(self._painter.lines(markdown, self._screen.width))
        self._write([""] * (not piece.continues) + lines)

    def _write(self, lines: list[str]) -> None:
        self._screen.write("".join(f"{line}\n" for line in lines))
        self._last = ""

    def _draft(self, piece: MarkdownPiece, width: int) -> Rows:
        if time.monotonic() - self._flooded_at < _FLOOD_SECONDS:
            return []
        if self._drawn[0] != (piece, width):
            rows = self._painter.rows(CopyableMarkdown(piece.text), width) if piece.text.strip() else []
            rows = rows[1:] if rows and not rows[0] else rows
            self._drawn = (piece, width), [[]] * bool(rows and not piece.continues) + rows
        return self._drawn[1]


def _from_first_word(lines: list[str]) -> list[str]:
    """rich starts a list or a table with a blank line."""
    return lines[1:] if lines and not lines[0] else lines
