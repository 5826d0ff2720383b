"""The tool `read`."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta

from hookspecs import Context, Host, ToolError, ToolResult
from hookspecs.images import is_image, shown_image
from plugins_builtin.coding.encoding import HEAD, MAX_CHANGED, as_text, is_binary
from plugins_builtin.coding.seen import END, START, Position, Seen

if TYPE_CHECKING:
    from plugins_builtin.coding.notebooks import Notebook

MAX_READ = 50_000
"""Characters that one `read` gives."""
_BLOCK = 1 << 20
"""Characters that are passed over between two looks at the interrupt."""

_MAX_FOLDERS = 100
"""Folders that are searched for a file which is not where the model thought."""
_OTHER_FORMATS = {
    b"%PDF-": "a PDF. Get its text with a command, such as pdftotext",
    b"PK\x03\x04": "a zip archive, as Office documents are too. Open it with a command, such as unzip",
    b"\x1f\x8b": "compressed with gzip. Read it with a command, such as zcat",
    b"SQLite format 3\0": "an SQLite database. Query it with a command, such as sqlite3",
}

Count = Annotated[int, Meta(ge=1)]


class _Page(msgspec.Struct, frozen=True):
    """A stretch of a text. `onward` is where the next starts, and `total` the text's lines, if they were counted."""

    text: str
    onward: Position
    total: int | None


def read(
    ctx: Context,
    host: Host,
    path: str,
    offset: Annotated[int, Meta(ge=0), "The first line, from 1"] = 1,
    limit: Annotated[Count, "The most lines"] = 2000,
    column: Annotated[Count, "Where to start in the first line"] = 1,
) -> str | ToolResult:
    """Read a text file, a notebook or an image. A long file comes in pieces, each saying how to go on."""
    start, seen = (max(offset, 1), column), Seen(ctx, host)
    with open_or_suggest(host, path) as file:
        size = os.fstat(file.fileno()).st_size
        data = file.read(size + 1 if size <= MAX_CHANGED else HEAD)  # a read sets aside as much as it asks for
        if len(data) > size:  # the system's files, as in /proc, do not know their size
            data += file.read(MAX_CHANGED)
        if is_image(data):
            if size > MAX_CHANGED:
                raise ToolError(f"{path} is an image of more than {MAX_CHANGED >> 20} MiB.")
            return shown_image(path, data)
        _check_is_text(path, data, size)
        if size > MAX_CHANGED:
            with as_text(file) as text:
                return _with_place(path, _page(host, text, start, limit, count=False), start, size)
    if notebook := notebook_in(path, data):
        page = _page(host, io.StringIO(notebook.shown()), start, limit, count=True)
        seen.note(path, data)
        seen.note_altered(path)
        return _with_place(path, page, start, size)
    page = _page(host, as_text(io.BytesIO(data)), start, limit, count=True)
    shown = _with_place(path, page, start, size)
    seen.note(path, data, start, page.onward)
    host.memo[f"read by {ctx.run_id}"] = page.text
    return shown


def check_shown(ctx: Context, host: Host, path: str, result: ToolResult) -> None:
    """If the text that `read` has just given was redacted or cut on its way, the model has not seen the file."""
    if host.memo.pop(f"read by {ctx.run_id}", "") not in result.text:
        Seen(ctx, host).note_altered(path)


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def notebook_in(path: str, data: bytes) -> Notebook | None:
    """None for any other file, and for a damaged notebook, which is mended as text."""
    if is_notebook(path):
        from plugins_builtin.coding.notebooks import Notebook

        with suppress(ValueError):
            return Notebook(as_text(io.BytesIO(data)).read())
    return None


def open_or_suggest(host: Host, path: str) -> IO[bytes]:
    """Open a file. If there is none, the error names the nearest ones in its folder or below it."""
    try:
        return host.files.open(path)
    except ToolError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise
        raise ToolError(f"{error}{_nearest_names(host, path)}") from error


def _nearest_names(host: Host, path: str) -> str:
    from difflib import get_close_matches

    folder, name = os.path.split(host.files.resolve(path))
    try:
        names = {_folded(one): one for one in host.files.list(folder)[:5000]}
    except ToolError:
        return " Its folder is not there either."
    alike = [names[one] for one in get_close_matches(_folded(name), names, cutoff=0.75)]
    near = [*islice(_below(host, folder, name), 3), *alike]
    paths = (os.path.join(os.path.dirname(path), one) for one in near)
    return f" Did you mean {' or '.join(map(repr, paths))}?" if near else ""


def _below(host: Host, folder: str, name: str) -> Iterator[str]:
    """The files of that name in the nearest folders below this one."""
    folders = [""]
    for inner in islice(folders, _MAX_FOLDERS):
        if inner and os.path.islink(os.path.join(folder, inner[:-1])):
            continue
        with suppress(ToolError):
            entries = host.files.list(os.path.join(folder, inner))
            folders += [inner + one for one in entries if one[-1] == "/" and one[0] != "." and one != "node_modules/"]
            if inner and name in entries:
                yield inner + name


def _folded(name: str) -> str:
    return re.sub(r"\s", " ", name.casefold())


def _check_is_text(path: str, data: bytes, size: int) -> None:
    for signature, kind in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise ToolError(f"{path} is {kind}.")
    if is_binary(data[:HEAD]):
        raise ToolError(f"{path} is a binary file of {size:,} bytes, not UTF-8 text. Try a command, such as file.")


def _page(host: Host, text: IO[str], start: Position, limit: int, *, count: bool) -> _Page:
    (line, column), rest = _skip_to(host, text, start)
    rest += text.read(MAX_READ + 1)
    if (line, column) < (start[0], 1) or not rest:
        return _Page("", END, line - (column == 1))
    *whole_lines, last = rest[:MAX_READ].split("\n", min(limit, MAX_READ))
    is_end = len(rest) <= MAX_READ and (len(whole_lines) < limit or not last)
    if is_end:
        shown, onward = rest, END
    elif whole_lines:
        shown, onward = "\n".join([*whole_lines, ""]), (line + len(whole_lines), 1)
    else:
        shown, onward = last, (line, column + len(last))
    if not (count or is_end):
        return _Page(shown, onward, None)
    rest += text.read()
    return _Page(shown, onward, line + rest.removesuffix("\n").count("\n"))


def _skip_to(host: Host, text: IO[str], wanted: Position) -> tuple[Position, str]:
    """Pass over what is before a position. The result is where that led, and the text already read from there on."""
    line, column, block = *START, ""
    while (line, column) < wanted and (block := text.read(_BLOCK)):
        host.sleep(0)
        if passed := min(block.count("\n"), wanted[0] - line):
            is_target = line + passed == wanted[0]
            block = block.split("\n", passed)[-1] if is_target else block.rpartition("\n")[2]
            line, column = line + passed, 1
        width = len(block) if line < wanted[0] else min(wanted[1] - column, len(block.partition("\n")[0]))
        block, column = block[width:], column + width
        if block:
            break
    return (line, column), block


def _with_place(path: str, page: _Page, start: Position, size: int) -> str:
    """A page with a last line that says which lines it is, unless it is the whole file."""
    if start == START and page.onward == END:
        return page.text or "[The file is empty]"
    if not page.text:
        raise ToolError(f"{path} ends before that: it has {page.total} line{'s' * (page.total != 1)}.")
    last = start[0] + page.text.removesuffix("\n").count("\n")
    place = f"Lines {start[0]}-{last} of {page.total or f'a file of {size:,} bytes'}"
    if page.onward == END:
        return f"{page.text}\n[{place}]"
    line, column = page.onward
    return f"{page.text}\n[{place}. There is more. Go on with offset={line}{f', column={column}' * (column > 1)}]"
