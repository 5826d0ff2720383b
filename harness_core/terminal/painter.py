"""The one place where text becomes what the terminal is sent. Only our own styles leave here as control sequences."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import COLOR_SYSTEMS, Console, ConsoleOptions, Group, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme

from harness_core.display.safe import printable, revealed

BAR = "  │ "

_NEW_LINE = Segment.line()
_SIGNS = {"+": "added", "-": "removed", "@": "accent"}
_HEADINGS = ("@@", "--- a/", "--- /", "+++ b/", "+++ /", "===")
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


class Diff(NamedTuple):
    """The lines of a unified diff, each in the colour of its sign."""

    lines: Sequence[str]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType | Segment]:
        styles = {sign: console.get_style(role) for sign, role in _SIGNS.items()}
        for line in self.lines:
            sign, content = line[:1] or " ", revealed(line[1:])
            role = _SIGNS.get(sign, "")
            if line.startswith(_HEADINGS):
                yield text((role, line))
            elif content.isprintable() and cell_len(content) + 2 <= options.max_width:
                yield Segment(f"{sign} {content}", styles.get(sign))  # laying it out would take five times as long
                yield _NEW_LINE
            else:
                yield Hanging(role, f"{sign} ", text((role, content)))


class Hanging(NamedTuple):
    """A body behind a sign. Its further lines, wrapped ones too, stay clear of the margin."""

    role: str
    first: str
    body: RenderableType
    further: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        style, width = console.get_style(self.role or "none"), cell_len(self.first)
        narrower = options.update_width(max(options.max_width - width, 4))
        sign, further = Segment(self.first, style), Segment(self.further.ljust(width), style)
        for line in console.render_lines(self.body, narrower, pad=False):
            yield from (sign, *line, _NEW_LINE)
            sign = further


def quoted(*parts: RenderableType, role: str = "muted") -> Hanging:
    """Behind a bar, which sets it off from our own words."""
    return Hanging(role, BAR, Group(*parts), BAR)


class Painter:
    """Renders with rich in a theme's styles, as lines that are ready to print."""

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
