"""Tool calls: in a few lines, in full, and as a person must see them to approve."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rich.console import Group, RenderableType

from harness_core.display.safe import escape_invisible, one_line
from harness_core.storage.text import as_text
from harness_core.terminal.painter import Hanging, text
from hookspecs.diffs import differences

_RESULT_LINES, _DIFF_LINES, _LONGEST_LINE = 4, 16, 300
_LONGEST_SIGN = 20
_QUIET = ("read", "ls", "find", "grep", "skill")
"""Tools whose result is only counted, until it is expanded."""
_FILE_TEXT = ("content", "old", "new", "edits")
_SIGNS = {"+": "added", "-": "removed", "@": "accent"}


class CallView(NamedTuple):
    """A tool call and its result. One that `was_shown` has been printed in full, for its approval.

    `diff` is what the approval said that it would change.
    """

    name: str
    args: Mapping[str, Any]
    result: str = ""
    is_error: bool = False
    was_shown: bool = False
    seconds: float = 0
    diff: str | None = None

    @property
    def subject(self) -> str:
        first = next((self.args[key] for key in ("command", "pattern", "path") if key in self.args), None)
        values = self.args.values() if first is None else [first]
        return one_line(" ".join(as_text(value)[:_LONGEST_LINE] for value in values)[:_LONGEST_LINE])


def compact(call: CallView) -> RenderableType:
    if (change := _change(call.name, call.args, call.diff)) and not call.is_error:
        added, removed = (sum(line[0] == sign for line in change[1]) for sign in "+-")
        # Without a diff, nothing here knows what a `write` replaced.
        size = f"wrote {_lines(added)}" if call.name == "write" and not call.diff else f"+{added} -{removed}"
        lines = [] if call.was_shown else change[1]
        shown = [*diff(line[:_LONGEST_LINE] for line in lines[:_DIFF_LINES]), *_more(len(lines) - _DIFF_LINES)]
        return Group(_head(call, size), *_indented(shown))
    lines = call.result.strip("\n").splitlines()
    if call.name in _QUIET and not call.is_error:
        return _head(call, _lines(len(lines)))
    at_end = call.name == "bash"
    kept, more = lines[-_RESULT_LINES:] if at_end else lines[:_RESULT_LINES], _more(len(lines) - _RESULT_LINES)
    shown = [text(("muted", line[:_LONGEST_LINE] + "…" * (len(line) > _LONGEST_LINE))) for line in kept]
    took = f"{call.seconds:.0f} s" if call.seconds >= 2 else ""
    return Group(_head(call, took), *_indented([*more, *shown] if at_end else [*shown, *more]))


def expanded(call: CallView) -> RenderableType:
    body = [*arguments(call.name, call.args, call.diff), text(), text(call.result.rstrip("\n"))]
    return Group(_head(call, ""), *_indented(body))


def arguments(name: str, args: Mapping[str, Any], hunks: str | None = None) -> Iterator[RenderableType]:
    """Every argument, whole, with all that is invisible spelt out, and a new line told from a wrapped one."""
    covered, lines = _change(name, args, hunks) or ((), [])
    for key, value in args.items():
        if key not in covered:
            sign = "$ " if (name, key) == ("bash", "command") else f"{escape_invisible(key)}: "
            if len(sign) > _LONGEST_SIGN:
                yield text(("muted", sign))
                sign = "  "
            for number, line in enumerate(as_text(value).split("\n")):
                yield Hanging("muted", "↵ ".rjust(len(sign)) if number else sign, text(escape_invisible(line)))
    yield from diff(map(escape_invisible, lines))


def diff(lines: Iterable[str]) -> Iterator[RenderableType]:
    for line in lines:
        role = _SIGNS.get(line[:1], "")
        if line.startswith(("@@", "--- a/", "--- /", "+++ b/", "+++ /", "===")):
            yield text((role, line))
        else:
            yield Hanging(role, f"{line[:1] or ' '} ", text((role, line[1:])))


def _change(name: str, args: Mapping[str, Any], hunks: str | None) -> tuple[tuple[str, ...], list[str]] | None:
    """The arguments that say what is written to a file, and the same as the lines of a diff."""
    if hunks:
        return _FILE_TEXT if name in ("write", "edit") else (), hunks.removesuffix("\n").split("\n")
    old, new, content = (args.get(key) for key in ("old", "new", "content"))
    if name == "write" and isinstance(content, str):
        return ("content",), [f"+{line}" for line in content.removesuffix("\n").split("\n")]
    if name != "edit" or not isinstance(old, str) or not isinstance(new, str):
        return None
    before, after = old.split("\n"), new.split("\n") if new else []
    if before[-1:] == after[-1:] == [""]:
        del before[-1], after[-1]
    lines, at = [], 0
    for start, end, new_start, new_end in differences(before, after):
        lines += [f" {line}" for line in before[at:start]] + [f"-{line}" for line in before[start:end]]
        lines += [f"+{line}" for line in after[new_start:new_end]]
        at = end
    return ("old", "new"), lines + [f" {line}" for line in before[at:]]


def _head(call: CallView, note: str) -> RenderableType:
    role, sign = ("error", "✗ ") if call.is_error else ("success", "✓ ")
    return Hanging(role, sign, text(("title", one_line(call.name[:100])), f" {call.subject}", ("muted", f"  {note}")))


def _lines(count: int) -> str:
    return f"{count:,} line{'s' * (count != 1)}"


def _more(hidden: int) -> list[RenderableType]:
    return [text(("muted", f"… {hidden:,} more line{'s' * (hidden > 1)} (ctrl-o)"))] if hidden > 0 else []


def _indented(lines: list[RenderableType]) -> list[RenderableType]:
    return [Hanging("muted", "  │ ", Group(*lines), "  │ ")] if lines else []
