"""Streamed Markdown: cutting it into pieces, and rendering each."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token as MarkdownToken
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token, is_token_subtype
from pygments.util import ClassNotFound
from rich import markdown
from rich.console import Console, ConsoleOptions
from rich.table import Table
from rich.text import Text

from harness_core.display.safe import printable
from harness_core.terminal.painter import Hanging

MAX_PIECE = 4000
"""Characters."""

_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d{1,9}[.)]) +)?(`{3,}(?=[^`]*$)|~{3,})(.*)")
_ITEM = re.compile(r"(?:[-*+]|\d{1,9}[.)]) ")
_IN_A_WORD = re.compile(r"[\w/.)\]]", re.ASCII)
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|: ]{3,500}\n")


class MarkdownPiece(NamedTuple):
    """Markdown that renders alone. One that `continues` the piece before it has no blank line above."""

    text: str
    continues: bool


class MarkdownSplitter:
    """Cuts streamed Markdown into pieces that are rendered once.

    Only the unfinished piece is ever rendered again, and its size is bounded, so an answer costs time in proportion to
    its length.
    """

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._size = 0
        self._partial = ""
        self._fence = self._language = ""
        self._continues = self._after_blank = self._after_code = self._in_list = False

    @property
    def unfinished(self) -> MarkdownPiece:
        return MarkdownPiece("".join(self._lines) + self._partial, self._continues)

    def feed(self, delta: str) -> Iterator[MarkdownPiece]:
        *ends, rest = delta.split("\n")
        for end in ends:
            yield from self._extend(end)
            line, self._partial = self._partial.removesuffix("\r"), ""
            yield from self._add(f"{line}\n")
        yield from self._extend(rest)

    def finish(self) -> Iterator[MarkdownPiece]:
        if self._partial:
            yield from self.feed("\n")
        yield from self._cut(continues=False)

    def _extend(self, more: str) -> Iterator[MarkdownPiece]:
        """A line with no end in sight is broken between words."""
        line, start = self._partial + more, 0
        while len(line) - start > MAX_PIECE:
            end = line.rfind(" ", start + MAX_PIECE // 2, start + MAX_PIECE) + 1 or start + MAX_PIECE
            yield from self._add(f"{line[start:end]}\n")
            start = end
        self._partial = line[start:]

    def _add(self, line: str) -> Iterator[MarkdownPiece]:
        if self._fence:
            if line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0]):
                self._after_code = self._lines[0].startswith(self._fence)
                line, self._fence = line.lstrip() if self._after_code else line, ""
            elif self._is_full(line):
                yield from self._cut(continues=True, carried=[f"{self._fence}{self._language}\n"])
        elif line.strip():
            yield from self._before(line)
            if fence := _FENCE.match(line):
                self._fence, self._language = fence[1], fence[2][:40]
        elif self._after_blank or not self._lines:
            return
        self._after_blank = not line.strip()
        self._lines.append(line)
        self._size += len(line)

    def _before(self, line: str) -> Iterator[MarkdownPiece]:
        is_item, at_margin = bool(_ITEM.match(line)), not line[0].isspace()
        is_apart = self._after_blank or self._after_code or line.startswith(("```", "~~~"))
        self._after_code = False
        if is_item and self._in_list and not line.startswith("1"):  # a list that is all "1." is numbered as a whole
            yield from self._cut(continues=True)
        elif at_margin and is_apart and not (is_item and self._in_list):
            yield from self._cut(continues=False)
            self._in_list = False
        elif self._size > MAX_PIECE:
            is_table = len(self._lines) > 2 and len(self._lines[0]) < 500 and _TABLE_RULE.fullmatch(self._lines[1])
            yield from self._cut(continues=True, carried=self._lines[:2] if is_table else [])
        self._in_list |= is_item

    def _is_full(self, line: str) -> bool:
        """Code is best cut before a definition, where highlighting starts afresh anyway."""
        at_definition = self._after_blank and not line[0].isspace()
        return self._size > (MAX_PIECE // 4 if at_definition else MAX_PIECE)

    def _cut(self, *, continues: bool, carried: list[str] | None = None) -> Iterator[MarkdownPiece]:
        if self._lines:
            piece = MarkdownPiece("".join(self._lines), self._continues)
            self._lines, self._size, self._continues = carried or [], 0, continues
            yield piece


_ROLES = (
    (Token.Comment, "comment"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Tag, "keyword"),
    (Token.String, "string"),
    (Token.Number, "number"),
    (Token.Name.Function, "function"),
    (Token.Name.Class, "function"),
    (Token.Name.Decorator, "function"),
    (Token.Generic.Inserted, "added"),
    (Token.Generic.Deleted, "removed"),
    (Token.Generic.Subheading, "accent"),
)


def _backslash(state: StateInline, silent: bool) -> bool:
    """It still keeps the next character from being markup, but is shown: most are in paths and regular expressions."""
    if state.src[state.pos] != "\\":
        return False
    text = state.src[state.pos : min(state.pos + 2, state.posMax)].removesuffix("\n")
    state.pending += "" if silent else text
    state.pos += len(text)
    return True


# rich drops HTML, which in an answer is more often `List<T>`. A reference may be defined in another piece.
# rich would move an image to the start of its paragraph, so it is left as a link.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["reference", "image"])
_PARSER.inline.ruler.at("escape", _backslash)
_BLANK = markdown.Markdown("", hyperlinks=False)


def _parsed(source: str) -> list[MarkdownToken]:
    """Markdown as models write it, with code such as `int | None` in a table, whose bar would cost the row a cell."""
    tokens = _PARSER.parse(source)
    if "`" in source and (rows := [token.map[0] for token in tokens if token.type == "tr_open" and token.map]):
        lines = source.split("\n")
        for row in rows:
            lines[row] = re.sub("`[^`]*`", lambda code: re.sub(r"\\?\|", r"\\|", code[0]), lines[row])
        tokens = _PARSER.parse("\n".join(lines))
    for token in tokens:
        _keep_as_written(token.children or [])
    return tokens


def _keep_as_written(tokens: list[MarkdownToken]) -> None:
    """Line breaks stay, and so do the marks in `2*3*4`, `src/*.py, lib/*.py` and `__init__`, which are no emphasis."""
    are_text, before = [], ""
    for token in tokens:
        kind, _, side = token.type.partition("_")
        if kind == "softbreak":
            token.type = "hardbreak"
        elif kind in ("em", "strong"):
            if side == "open":
                are_text.append(token.markup == "__" or bool(_IN_A_WORD.fullmatch(before)))
            if are_text[-1] if side == "open" else are_text.pop():
                token.type, token.tag, token.nesting, token.content = "text", "", 0, token.markup
        before = token.content[-1:]


@lru_cache(64)
def _lexer(name: str) -> Lexer | None:
    try:
        return get_lexer_by_name(name, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return None


@cache
def _role_of(kind: Any) -> str:
    return next((role for parent, role in _ROLES if is_token_subtype(kind, parent)), "")


def _highlighted(code: str, language: str) -> Iterator[tuple[str, str]]:
    """Each stretch of code behind its role."""
    code = code.removesuffix("\n").expandtabs(4)
    tokens = lexer.get_tokens(code) if (lexer := _lexer(language)) else [(Token.Text, code)]
    for role, stretch in groupby(tokens, lambda token: _role_of(token[0])):
        yield role, "".join(value for _, value in stretch)


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        parts = _highlighted(self.text.plain, self.lexer_name)
        yield Text.assemble(*((value, role) for role, value in parts), overflow="fold")


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        self.text.justify = "left"
        yield self.text


class _List(markdown.ListElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Hanging]:
        for number, item in enumerate(self.items, 1 if self.list_start is None else self.list_start):
            yield Hanging("accent", "• " if self.list_type == "bullet_list_open" else f"{number}. ", item.elements)


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Table]:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class CopyableMarkdown(markdown.Markdown):
    """rich's Markdown, made fit for copying: code at the margin with no box, and nothing centred or left out."""

    elements: ClassVar = markdown.Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "bullet_list_open": _List,
        "ordered_list_open": _List,
        "table_open": _Table,
    }

    def __init__(self, source: str) -> None:
        vars(self).update(vars(_BLANK))  # rich's constructor would build a parser each time
        self.parsed = _parsed(printable(source))

    @property
    def code(self) -> Iterator[tuple[str, str]] | None:
        """If it is one block of code, its stretches, each behind its role."""
        if [token.type for token in self.parsed] != ["fence"]:
            return None
        return _highlighted(self.parsed[0].content, self.parsed[0].info.strip().partition(" ")[0])
