"""The conversation as it is printed."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from rich.console import Group, RenderableType

from harness_core.terminal import calls, theme
from harness_core.terminal.dialogs import Pager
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
        self._drawn: tuple[object, list[str]] = None, []

    def restyle(self, styles: Mapping[str, str]) -> None:
        styles = {role: styles.get(role, usual) for role, usual in theme.DEFAULT.items()}
        self._painter = Painter(styles)
        self._screen.restyle(styles)

    def painted(self, *parts: RenderableType) -> str:
        """Below a blank line, to be printed later."""
        self._last = ""
        return _joined(["", *self._lines(Group(*parts))])

    def show(self, *parts: RenderableType, kind: str = "") -> None:
        """Print below a blank line, which things of one `kind` in a row do without."""
        gap = [] if kind and kind == self._last else [""]
        self._write(gap + self._lines(Group(*parts)), kind)

    def show_unwrapped(self, *parts: RenderableType) -> None:
        """For lines that are already wrapped, or are there to be copied."""
        self._write(["", *self._painter.lines(Group(*parts), _UNWRAPPED)])

    def viewer(self, title: str, total: int, page: Callable[[int], RenderableType], at: int = 0) -> Pager:
        return Pager(title, total, lambda index, width: self._painter.lines(page(index), width), at)

    def note(self, message: str, role: str = "muted") -> None:
        body = text(("" if role == "success" else role, message.strip()))
        self.show(Hanging(role, _SIGNS[role], body), kind="note")

    def prompt(self, message: str, images: int = 0) -> None:
        shown = "\n".join(message[:_PROMPT_SIZE].split("\n")[:_PROMPT_LINES])
        rest = "" if shown == message else f"\n… {len(message) - len(shown):,} more characters"
        unnamed = " [image]" * (images - message.count("[image #"))
        self.show(Hanging("accent", PROMPT, text(("user", shown), ("muted", rest + unnamed))))

    def call(self, call: calls.CallView, indent: str = "") -> None:
        self._screen.keep_call(lambda width: self._painter.lines(calls.expanded(call), width))
        self.show(Hanging("muted", indent, calls.compact(call)), kind="call")

    def stream(self, delta: str) -> None:
        pieces = list(self._blocks.feed(delta))
        self._flooded_at = time.monotonic() if len(delta) > _FLOOD else 0
        self._screen.show_draft(partial(self._draft, self._blocks.unfinished))
        for piece in pieces:
            self._print(piece)

    def answer(self, markdown: str) -> None:
        """One that is already whole."""
        self.stream(markdown)
        self.end_stream()

    def end_stream(self, *, keep: bool = True) -> None:
        blocks, self._blocks = self._blocks, MarkdownSplitter()
        self._screen.show_draft(lambda width: [])
        for piece in blocks.finish() if keep else ():
            self._print(piece)

    def _lines(self, body: RenderableType) -> list[str]:
        return self._painter.lines(body, self._screen.width)

    def _print(self, piece: MarkdownPiece) -> None:
        self._write(self._rendered(piece, self._screen.width, wraps_code=False))

    def _write(self, lines: list[str], kind: str = "") -> None:
        self._screen.write(_joined(lines))
        self._last = kind

    def _draft(self, piece: MarkdownPiece, width: int) -> list[str]:
        if not piece.text.strip() or time.monotonic() - self._flooded_at < _FLOOD_SECONDS:
            return []
        if self._drawn[0] != (piece, width):
            self._drawn = (piece, width), self._rendered(piece, width, wraps_code=True)
        return self._drawn[1]

    def _rendered(self, piece: MarkdownPiece, width: int, *, wraps_code: bool) -> list[str]:
        markdown = CopyableMarkdown(piece.text)
        if not wraps_code and (code := markdown.code):
            lines = self._painter.code(code)
        else:
            lines = self._painter.lines(markdown, width)
            if lines[:1] == [""]:  # rich starts a list or a table with a blank line
                del lines[0]
        return lines if piece.continues else ["", *lines]


def _joined(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
