"""A program: HTML on standard input, its address as the argument, and Markdown on standard output.

The Markdown is for a model to read, so text is not escaped, and menus and what a browser would hide are left out.
"""

import re
import resource
import sys
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

_MAX_MEMORY = 1 << 30
_MAX_CHARACTERS = 5_000_000
_MAX_DEPTH = 100_000
_MAX_SPAN = 100

_LEFT_OUT = """head, script, style, template, noscript, select, textarea, nav, annotation-xml,
    body :is([hidden]:not([hidden='until-found']), [style*='display:none' i], [style*='display: none' i],
    [style*='visibility:hidden' i], [style*='visibility: hidden' i])"""
_BLOCKS = frozenset(
    """address article aside caption center dd details dialog div dl dt fieldset figcaption figure footer form header
    hgroup legend li main p section summary td th tr""".split()  # noqa: SIM905
)
_MARKS = {"b": "**", "strong": "**", "i": "*", "em": "*", "del": "~~", "s": "~~", "strike": "~~", "mark": "=="}
_SPACES = re.compile(r"[ \t\n\r\f]+")
_LANGUAGE = re.compile(r"\b(?:lang(?:uage)?|highlight-source)-([\w+#-]+)")


class _Page:
    """Renders a page. Each element gives its text between the spaces or newlines that must part it from the next."""

    def __init__(self, html: str, url: str) -> None:
        self._tree = LexborHTMLParser(html)
        self._base = url
        if base := self._tree.css_first("base[href]"):
            self._base = self._address(base, "href") or url
        for node in self._tree.css(_LEFT_OUT):
            node.remove(recursive=False)  # only detached, since others of them may be inside it

    def markdown(self) -> str:
        return self._content(self._tree.root).strip() if self._tree.root else ""

    def _content(self, node: LexborNode) -> str:
        return _joined([self._render(child) for child in node.iter(include_text=True)])

    def _render(self, node: LexborNode) -> str:
        if (tag := node.tag) == "-text":
            return _SPACES.sub(" ", node.text_content or "")
        match tag:
            case "a":
                return self._link(node)
            case "code" | "kbd" | "samp" | "tt" if not node.css_first("a[href], pre"):
                return _inline_code(self._content(node))
            case "br":
                return "\n"
            case "hr":
                return _block("---")
            case "h1" | "h2" | "h3" | "h4" | "h5" | "h6":
                title = _one_line(self._content(node))
                return title and _block(f"{'#' * int(tag[1])} {title}")
            case "pre":
                return _code_block(node)
            case "blockquote":
                return _block("\n".join(f"> {line}".rstrip() for line in self._content(node).strip().splitlines()))
            case "ul" | "ol" | "menu":
                return self._list(node)
            case "table":
                return self._table(node)
            case "img":
                alt = _one_line(node.attrs.get("alt") or "")
                address = self._address(node, "data-src") or self._address(node, "src")
                return f"![{alt}]({address})" if address else alt
            case "iframe" | "video" | "audio":
                address = self._address(node.css_first("[src]") or node, "src")
                return address and _block(f"[{node.attrs.get('title') or tag}]({address})")
            case "input" if node.attrs.get("type") == "checkbox":
                return "[x] " if "checked" in node.attrs else "[ ] "
            case "math" if source := node.attrs.get("alttext") or _text_of(node.css_first("annotation")):
                return f"${_one_line(source)}$"  # its elements' text would make `ab` of a fraction
            case "q":
                return _between('"', self._content(node), '"')
            case "sup":
                return _between("^", self._content(node), "")
            case "button" | "label" | "text" | "title":  # the last two are SVG's
                return f" {self._content(node)} "
        content = self._content(node)
        if tag in _MARKS and "\n\n" not in content:
            return _between(_MARKS[tag], content, _MARKS[tag])
        return _block(content) if tag in _BLOCKS else content

    def _address(self, node: LexborNode, attribute: str) -> str:
        """The whole address in an attribute, unless it is data or a script, which lead nowhere."""
        address = (node.attrs.get(attribute) or "").strip()
        if not address or address[:11].lower().startswith(("data:", "javascript:")):
            return ""
        with suppress(ValueError):
            address = urljoin(self._base, address)
        return address.replace(" ", "%20")

    def _link(self, node: LexborNode) -> str:
        content, address = self._content(node), self._address(node, "href")
        if not address:
            return content
        text = _one_line(content) or node.attrs.get("aria-label") or node.attrs.get("title")
        before, _, after = _parted(content)
        return f"{before}[{text}]({address}){after}" if text else content

    def _list(self, node: LexborNode) -> str:
        number, items = _number(node, "start"), []
        for child in node.iter(include_text=True):
            if not (text := self._render(child).strip()):
                continue
            marker = "  " if child.tag != "li" else f"{number}. " if node.tag == "ol" else "- "
            number += child.tag == "li"
            items.append(marker + re.sub(r"\n(?=.)", "\n" + " " * len(marker), text))
        return _block("\n".join(items))

    def _table(self, node: LexborNode) -> str:
        """A grid, unless the table only lays the page out."""
        if len(node.css("table, pre, h1, h2, h3")) > 1:  # it matches itself
            return _block(self._content(node))
        rows = node.css("tr")
        grid: list[dict[int, str]] = [{} for _ in rows]
        for y, row in enumerate(rows):
            x = 0
            for cell in row.iter():
                if cell.tag not in ("td", "th"):
                    continue
                while x in grid[y]:
                    x += 1
                columns = range(x, x + min(_number(cell, "colspan"), _MAX_SPAN))
                for covered in grid[y : y + min(_number(cell, "rowspan"), _MAX_SPAN)]:
                    covered.update(dict.fromkeys(columns, ""))
                grid[y][x] = _one_line(self._content(cell)).replace("|", r"\|")
        if (width := 1 + max((max(cells) for cells in grid if cells), default=0)) == 1:
            return _block(self._content(node))
        lines = [f"| {' | '.join(cells.get(x, '') for x in range(width))} |" for cells in grid]
        lines.insert(1, "| --- " * width + "|")
        return _joined([*map(self._render, node.css("caption")), _block("\n".join(lines))])


def _code_block(node: LexborNode) -> str:
    for line in node.css("br, div"):
        if not line.text().endswith("\n"):
            line.insert_after("\n")
    code = node.text().strip("\n").rstrip()
    labelled = filter(None, (node.css_first("code"), node, node.parent))
    language = _LANGUAGE.search(" ".join(one.attrs.get("class") or "" for one in labelled))
    fence = _fence(code, 3)
    return code and _block(f"{fence}{language[1] if language else ''}\n{code}\n{fence}")


def _text_of(node: LexborNode | None) -> str:
    return node.text() if node else ""


def _inline_code(code: str) -> str:
    fence, room = _fence(code, 1), " " * (code.startswith("`") or code.endswith("`"))
    return _between(fence + room, code, room + fence)


def _fence(code: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", code))])


def _number(node: LexborNode, attribute: str) -> int:
    value = node.attrs.get(attribute)
    digits = value and re.match(r"\d{1,9}", value)
    return int(digits[0]) if digits else 1


def _block(text: str) -> str:
    return f"\n\n{text}\n\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _between(opening: str, content: str, closing: str) -> str:
    before, text, after = _parted(content)
    return f"{before}{opening}{text}{closing}{after}" if text else content


def _parted(content: str) -> tuple[str, str, str]:
    """The white space before a text, the text, and the white space after it."""
    text = content.strip(" \n")
    start = content.find(text[:1])
    return content[:start], text, content[start + len(text) :]


def _joined(pieces: Iterable[str]) -> str:
    """The pieces, with all the white space that meets between two of them cut to a space or at most two newlines."""
    parts, gap = [], ""
    for piece in pieces:
        before, text, after = _parted(piece)
        if text:
            parts += [_narrowed(gap + before), text]
            gap = ""
        gap += after
    return "".join(parts) + _narrowed(gap)


def _narrowed(gap: str) -> str:
    return gap and ("\n" * min(gap.count("\n"), 2) or " ")


if __name__ == "__main__":
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    sys.setrecursionlimit(_MAX_DEPTH)
    markdown = _Page(sys.stdin.buffer.read().decode(), sys.argv[1]).markdown()
    sys.stdout.buffer.write(markdown[:_MAX_CHARACTERS].encode())
