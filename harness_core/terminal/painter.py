"""The one place where text becomes what the terminal is sent. Only our own styles leave here as control sequences."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from rich.cells import cell_len
from rich.console import COLOR_SYSTEMS, Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme

from harness_core.display.safe import printable, revealed

_MARKDOWN = {
    "code": "code",
    "code_block": "code",
    "link": "link",
    "link_url": "link",
    "block_quote": "muted",
    "hr": "muted",
    "table.border": "muted",
    "table.header": "title",
    **{f"h{level}": "heading" for level in range(1, 7)},
}


def text(*parts: str | tuple[str, str]) -> Text:
    """Each part is a text, or a role and a text."""
    pairs = (("", part) if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((revealed(content), role) for role, content in pairs), overflow="fold")


class Hanging(NamedTuple):
    """A body behind a sign. Its further lines, wrapped ones too, stay clear of the margin."""

    role: str
    first: str
    body: RenderableType
    further: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        style, width = console.get_style(self.role or "none"), cell_len(self.first)
        lines = console.render_lines(self.body, options.update_width(max(options.max_width - width, 4)), pad=False)
        for number, line in enumerate(lines):
            yield from (Segment(self.further.ljust(width) if number else self.first, style), *line, Segment.line())


class Painter:
    """Renders with rich in a theme's styles, as lines to print or as rows for the screen."""

    def __init__(self, styles: Mapping[str, str]) -> None:
        markdown = {f"markdown.{name}": styles[role] for name, role in _MARKDOWN.items()}
        self._console = Console(theme=Theme({**styles, **markdown}), markup=False, emoji=False, highlight=False)
        self._options = self._console.options  # it asks the system for the terminal's size
        self._role = cache(self._console.get_style)
        self._colours = COLOR_SYSTEMS.get(self._console.color_system or "")
        self._codes = cache(self._codes_of)

    def lines(self, body: RenderableType, width: int) -> list[str]:
        options = self._options.update_width(max(width - 1, 8))
        return [self._line(line) for line in self._console.render_lines(body, options, pad=False)]

    def code(self, parts: Iterable[tuple[str, str]]) -> list[str]:
        """Lines of texts in roles, left for the terminal to wrap. Laying them out with rich takes ten times as long."""
        lines: list[list[Segment]] = [[]]
        for role, content in parts:
            style = self._role(role) if role else None
            first, *others = content.split("\n")
            lines[-1].append(Segment(first, style))
            lines += ([Segment(other, style)] for other in others)
        return list(map(self._line, lines))

    def rows(self, body: RenderableType, width: int) -> list[StyleAndTextTuples]:
        return [to_formatted_text(ANSI(line)) for line in self.lines(body, width)]

    def _line(self, segments: list[Segment]) -> str:
        """With no padding at its end, which would be copied with it."""
        while segments and not segments[-1].text.strip(" "):
            segments.pop()
        if segments:
            segments[-1] = segments[-1]._replace(text=segments[-1].text.rstrip(" "))
        return "".join(map(self._segment, Segment.simplify(segments)))

    def _segment(self, segment: Segment) -> str:
        # Markdown can make controls out of clean text, from entities and percent signs, so this comes last.
        content, style = printable(segment.text), segment.style
        return content.join(self._codes(style)) if style and content else content

    def _codes_of(self, style: Style) -> list[str]:
        """What goes before and after a text."""
        style = (style.without_color if self._console.no_color else style).update_link(None)
        return style.render("\0", color_system=self._colours).split("\0")
