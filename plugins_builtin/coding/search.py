"""`grep`, `find` and `ls`."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Annotated, Any

from msgspec import Meta

from hookspecs import Context, Host, ToolError
from plugins_builtin.coding.encoding import HEAD, MAX_CHANGED, as_text, is_binary
from plugins_builtin.coding.patterns import Expression, Glob, as_basic
from plugins_builtin.coding.reading import MAX_READ, Count, is_notebook, notebook_in, open_or_suggest
from plugins_builtin.coding.tree import Tree

_CHUNK = 8 << 20
"""Characters of a file that are in memory at once. Of a binary file only the first chunk is searched."""
_WINDOW = 1 << 18
"""Characters that are searched between two looks at the interrupt."""
_SECONDS_A_WINDOW = 1
_SECONDS_IN_ALL = 120
_MAX_TOO_SLOW = 10
_LINE_SHOWN = 500
_MAX_SPANNED = 50
"""Lines that are shown of one match."""
_NAMED = 3

_REASONS = {
    "ignored": "ignored by git",
    "link": "behind a symbolic link",
    "closed": "closed to you",
    "unreadable": "that cannot be read",
    "special": "of a special kind",
    "binary": f"of binary data, past the first {_CHUNK >> 20} MiB",
    "slow": "on which the pattern is too slow",
    "late": f"not finished within {_SECONDS_IN_ALL} s",
}

GlobText = Annotated[str, "Such as *.py, *.{ts,tsx}, src/**/test_*.py or !*.md"]


def grep(
    ctx: Context,
    host: Host,
    pattern: Annotated[str, "A regular expression, matched within a line unless it has \\n"],
    path: str = ".",
    glob: GlobText = "",
    ignore_case: bool = False,
    literal: bool = False,
    context: Annotated[int, Meta(ge=0, le=50), "Lines to show around each match"] = 0,
    limit: Count = 200,
) -> str:
    """Search the files that git would not ignore. Each match is shown as path:line:text."""
    malformed = None
    for source, is_literal, reading in _interpretations(pattern, literal):
        expression = Expression(source, literal=is_literal, ignore_case=ignore_case)
        with ExitStack() as stack:
            scope = _Scope(ctx, host, stack, path, glob, expression.prefilter())
            try:
                matches = _Matcher(host, expression, context).in_files(scope)
            except ValueError as error:
                malformed = error if source == pattern else malformed
                continue
            if found := _listing(matches, limit):
                return "\n".join([found, *reading, *scope.notes("searched")])
    if malformed:
        raise ToolError(f"The pattern is not a regular expression ({malformed}). For plain text, set literal.")
    if len(scope.skipped["slow"]) >= min(_MAX_TOO_SLOW, max(len(scope.files), 1)):
        raise ToolError("The pattern is too slow to match. Try a simpler one.")
    nothing = f"No matches: no file fits the glob {glob}" if glob and not scope.files else "No matches."
    return "\n".join([nothing, *scope.notes("searched")])


def find(ctx: Context, host: Host, pattern: GlobText = "", path: str = ".", limit: Count = 1000) -> str:
    """List the files below a folder that match a pattern and that git would not ignore."""
    with ExitStack() as stack:
        scope = _Scope(ctx, host, stack, path, pattern, None)
    links = [name for name in scope.skipped["link"] if not name.endswith("/")]
    scope.skipped["link"] = [name for name in scope.skipped["link"] if name.endswith("/")]
    found = _listing(map(scope.shown, [*scope.files, *links]), limit)
    return "\n".join([found or "No files.", *scope.notes("listed")])


def ls(host: Host, path: str = ".", limit: Count = 1000) -> str:
    """List one folder. The names of folders end in a slash."""
    return _listing(host.files.list(path), limit) or "The folder is empty."


def _interpretations(pattern: str, literal: bool) -> Iterator[tuple[str, bool, list[str]]]:
    """What a pattern may mean, likeliest first, with what to say if that is what matches."""
    yield pattern, literal, []
    if not literal and re.search(r"\\[|<>]|\\\{\d", pattern):
        yield as_basic(pattern), False, ["[The pattern was read in plain grep's syntax]"]
    if not literal and re.search(r"(?<!\\)(?:[()\[]|\$[\w{]|\+\+)|^[*+?]|[A-Z]:\\", pattern):
        yield pattern, True, ["[The pattern matched only as plain text]"]


class _Scope:
    """The files that a search is about, and what it has left out. Names are from `folder`."""

    def __init__(self, ctx: Context, host: Host, stack: ExitStack, path: str, glob: str, prefilter: str | None) -> None:
        self._here = os.path.join(ctx.cwd, "")
        self._is_loose = False
        self.skipped: dict[str, list[str]] = defaultdict(list)
        is_folder = os.path.isdir(real := host.files.resolve(path))
        self.folder = os.path.join(real if is_folder else os.path.dirname(real), "")
        self.tree = Tree(host, stack, self.folder, prefilter)
        if not os.path.lexists(real) and re.search(r"[*?{]", path):
            raise ToolError("path is one file or folder. A pattern goes in grep's glob, or find's pattern.")
        if not is_folder:
            open_or_suggest(host, path).close()
            self.files = [os.path.basename(real)]
            return
        host.files.list(path)  # raises if it is closed
        if glob.startswith(("../", "~/")):
            raise ToolError("A pattern reaches only what is below path. Give that folder as path.")
        ways = [self.folder.rstrip("/"), self.shown("").rstrip("/")]
        fitting = Glob(glob, ways)
        self.tree.walk()
        self.files = fitting.select(self.tree.files)
        if not (self.files or fitting.select(self.tree.skipped["link"])):
            self.files = Glob(glob, ways, loose=True).select(self.tree.files)
            self._is_loose = bool(self.files)
        for reason, names in self.tree.skipped.items():
            folders = [name for name in names if name.endswith("/") and fitting.may_match_below(name[:-1])]
            files = fitting.select([name for name in names if not name.endswith("/")])
            self.skipped[reason] = names if reason == "closed" else folders + files

    def shown(self, name: str) -> str:
        return (self.folder + name).removeprefix(self._here)

    def notes(self, done: str) -> list[str]:
        counts = []
        for reason, words in _REASONS.items():
            if not (names := self.skipped[reason]):
                continue
            folders = sum(name.endswith("/") for name in names)
            amounts = {"file": len(names) - folders, "folder": folders}
            amount = " and ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in amounts.items() if n)
            named = f" ({', '.join(map(self.shown, names[:_NAMED]))}{', …' * (len(names) > _NAMED)})"
            counts.append(f"{amount} {words}{named * (reason not in ('ignored', 'closed'))}")
        way = ". To look in one, give it as path" * bool(self.skipped["ignored"] or self.skipped["link"])
        loose = ["[No file fits the glob exactly. These are the near ones]"] * self._is_loose
        return loose + [f"[Not {done}: {'; '.join(counts)}{way}]"] * bool(counts)


class _Matcher:
    """Finds an expression in files, and shows each match with the lines around it."""

    def __init__(self, host: Host, expression: Expression, context: int) -> None:
        self._host = host
        self._expression = expression
        self._compiled = expression.compile()
        self._context = context
        self._deadline = time.monotonic() + _SECONDS_IN_ALL

    def in_files(self, scope: _Scope) -> Iterator[str]:
        pending = dict.fromkeys(scope.tree.candidates(scope.files))
        for path, file in self._host.files.open_each([scope.folder + name for name in pending]):
            name = path.removeprefix(scope.folder)
            try:
                yield from self._in_file(scope, name, file)
            except TimeoutError:
                if time.monotonic() > self._deadline:
                    scope.skipped["late"] += pending
                    return
                scope.skipped["slow"].append(name)
                if len(scope.skipped["slow"]) >= _MAX_TOO_SLOW:
                    raise ToolError("The pattern is too slow to match. Try a simpler one.") from None
            del pending[name]
        scope.skipped["unreadable"] += pending

    def _in_file(self, scope: _Scope, name: str, file: IO[bytes]) -> Iterator[str]:
        binary, first = is_binary(head := file.read(HEAD)), 1
        notebook = notebook_in(name, head + file.read(MAX_CHANGED)) if is_notebook(name) else None
        if in_cells := notebook and [*self._shown(scope.shown(name), notebook.shown(), 1)]:
            yield from in_cells  # as `read` shows them. Its JSON is searched only if they have no match
            return
        size = min(os.fstat(file.fileno()).st_size + HEAD, _CHUNK)  # a read sets aside as much as it asks for
        with as_text(file, keep_returns="\\r" in self._expression.source) as text:
            while chunk := text.read(size) + text.readline(_CHUNK):
                if not binary:
                    yield from self._shown(scope.shown(name), chunk, first)
                    first += chunk.count("\n")
                    continue
                if next(self._matches(chunk), None):
                    yield f"{scope.shown(name)}: a binary file that matches"
                elif text.read(1):
                    scope.skipped["binary"].append(name)
                return

    def _shown(self, name: str, text: str, first: int) -> Iterator[str]:
        """Each match with the lines around it, none of them twice. `first` is the number of the text's first line."""
        lines: list[str] = []
        index = position = unshown = 0
        owed: list[str] = []

        def around(start: int, stop: int) -> list[str]:
            return [f"{name}-{first + at}-{_excerpt(lines[at], 0)}" for at in range(start, min(stop, len(lines)))]

        for match in self._matches(text):
            lines = lines or text.removesuffix("\n").split("\n")
            index, position = index + text.count("\n", position, match.start()), match.start()
            if owed:
                yield "\n".join(owed + around(unshown, min(unshown + self._context, index)))
                unshown = min(unshown + self._context, index)
            column, last = position - text.rfind("\n", 0, position) - 1, index + match[0].count("\n", 0, -1)
            owed = around(max(index - self._context, unshown), index)
            for at in range(index, min(last + 1, index + _MAX_SPANNED)):
                owed.append(f"{name}:{first + at}:{_excerpt(lines[at], column if at == index else 0)}")
            unshown = last + 1
        if owed:
            yield "\n".join(owed + around(unshown, unshown + self._context))

    def _matches(self, text: str) -> Iterator[Any]:
        """The first match in each line."""
        position = 0
        while position < len(text):
            self._host.sleep(0)
            if time.monotonic() > self._deadline:
                raise TimeoutError
            end = len(text) if self._expression.spans_lines else _past_line(text, position + _WINDOW)
            match = self._search(text, position, end)
            if match is None or (match.start() == end and text[end - 1] == "\n"):
                position = end
                continue
            start, position = text.rfind("\n", 0, match.start()) + 1, _past_line(text, match.start())
            if self._expression.spans_lines:
                position = max(position, _past_line(text, max(match.end() - 1, 0)))
            elif "\n" in match[0]:
                match = self._search(text, start, position - 1)
            if match:
                yield match

    def _search(self, text: str, start: int, end: int) -> Any:
        return self._compiled.search(text, start, end, timeout=_SECONDS_A_WINDOW)


def _past_line(text: str, position: int) -> int:
    return text.find("\n", position) + 1 or len(text)


def _excerpt(line: str, column: int) -> str:
    """A line, or of a long one the part around a column, which says where it starts so that `read` can go there."""
    if len(line) <= _LINE_SHOWN:
        return line
    start = max(column - _LINE_SHOWN // 5, 0)
    before = f"[from column {start + 1}] …" * bool(start)
    return before + line[start : start + _LINE_SHOWN] + "…" * (start + _LINE_SHOWN < len(line))


def _listing(items: Iterable[str], limit: int) -> str:
    found: list[str] = []
    room = MAX_READ
    for item in items:
        if len(found) == limit:
            return "\n".join([*found, f"[There are more than {limit}. Narrow the search, or raise limit]"])
        if (room := room - len(item) - 1) < 0 and found:
            return "\n".join([*found, f"[There are more than these {len(found)}. Narrow the search]"])
        found.append(item)
    return "\n".join(found)
