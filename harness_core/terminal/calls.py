"""Tool calls: in a few lines, in full, and as a person must see them to approve."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rich.console import Group, RenderableType

from harness_core.display.amounts import counted
from harness_core.display.safe import escape_invisible, one_line
from harness_core.storage.text import as_text
from harness_core.terminal.painter import Diff, Hanging, quoted, text
from hookspecs.diffs import differences

_RESULT_LINES, _DIFF_LINES, _LONGEST_LINE = 4, 16, 300
_LONGEST_SIGN = 20
_QUIET = ("read", "ls", "find", "grep", "skill")
"""Tools whose result is only counted, until it is expanded."""
_FILE_TEXT = ("content", "old", "new", "edits")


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
        if self.name == "update_tasks":  # its result is the same list, made readable
            return ""
        first = next((self.args[key] for key in ("command", "pattern", "path") if key in self.args), None)
        values = self.args.values() if first is None else [first]
        return one_line(" ".join(as_text(value)[:_LONGEST_LINE] for value in values)[:_LONGEST_LINE])


class _Change(NamedTuple):
    """What a call writes to a file, as the lines of a diff, and the arguments that those stand for."""

    lines: list[str]
    arguments: tuple[str, ...]


def compact(call: CallView) -> RenderableType:
    if not call.is_error and (change := _change(call.name, call.args, call.diff)):
        return _compact_change(call, change.lines)
    lines = call.result.strip("\n").splitlines()
    if call.name in _QUIET and not call.is_error:
        return _block(call, counted(len(lines), "line"), [])
    more = _more(len(lines) - _RESULT_LINES)
    if call.name == "bash":
        body = [*more, *map(_result_line, lines[-_RESULT_LINES:])]
    else:
        body = [*map(_result_line, lines[:_RESULT_LINES]), *more]
    return _block(call, f"{call.seconds:.0f} s" if call.seconds >= 2 else "", body)


def expanded(call: CallView) -> RenderableType:
    return _block(call, "", [*arguments(call.name, call.args, call.diff), text(), text(call.result.rstrip("\n"))])


def arguments(name: str, args: Mapping[str, Any], hunks: str | None = None) -> Iterator[RenderableType]:
    """Every argument, whole, with all that is invisible spelt out, and a new line told from a wrapped one."""
    change = _change(name, args, hunks) or _Change([], ())
    for key, value in args.items():
        if key not in change.arguments:
            sign = "$ " if (name, key) == ("bash", "command") else f"{escape_invisible(key)}: "
            if len(sign) > _LONGEST_SIGN:
                yield text(("muted", sign))
                sign = "  "
            for number, line in enumerate(as_text(value).split("\n")):
                yield Hanging("muted", "↵ ".rjust(len(sign)) if number else sign, text(escape_invisible(line)))
    yield diff(change.lines)


def diff(lines: list[str]) -> Diff:
    """For a person to judge, with all that is invisible spelt out."""
    return Diff(list(map(escape_invisible, lines)))


def _change(name: str, args: Mapping[str, Any], hunks: str | None) -> _Change | None:
    if hunks:
        return _Change(hunks.removesuffix("\n").split("\n"), _FILE_TEXT if name in ("write", "edit") else ())
    match name, args:
        case "write", {"content": str(content)}:
            return _Change([f"+{line}" for line in content.removesuffix("\n").split("\n")], ("content",))
        case "edit", {"old": str(old), "new": str(new)}:
            return _Change(list(_compared(old, new)), ("old", "new"))
    return None


def _compared(old: str, new: str) -> Iterator[str]:
    before, after = old.split("\n"), new.split("\n") if new else []
    if before[-1:] == after[-1:] == [""]:
        del before[-1], after[-1]
    at = 0
    for start, end, new_start, new_end in differences(before, after):
        yield from (f" {line}" for line in before[at:start])
        yield from (f"-{line}" for line in before[start:end])
        yield from (f"+{line}" for line in after[new_start:new_end])
        at = end
    yield from (f" {line}" for line in before[at:])


def _compact_change(call: CallView, lines: list[str]) -> RenderableType:
    added, removed = (sum(line[0] == sign for line in lines) for sign in "+-")
    is_blind = call.name == "write" and not call.diff  # nothing here knows what it replaced
    size = f"wrote {counted(added, 'line')}" if is_blind else f"+{added} -{removed}"
    if call.was_shown:
        return _block(call, size, [])
    start = Diff([line[:_LONGEST_LINE] for line in lines[:_DIFF_LINES]])
    return _block(call, size, [start, *_more(len(lines) - _DIFF_LINES)])


def _block(call: CallView, note: str, body: list[RenderableType]) -> RenderableType:
    role, sign = ("error", "✗ ") if call.is_error else ("success", "✓ ")
    head = text(("title", one_line(call.name[:100])), f" {call.subject}", ("muted", f"  {note}"))
    return Group(Hanging(role, sign, head), quoted(*body))


def _result_line(line: str) -> RenderableType:
    return text(("muted", f"{line[:_LONGEST_LINE]}…" if len(line) > _LONGEST_LINE else line))


def _more(hidden: int) -> list[RenderableType]:
    return [text(("muted", f"… {counted(hidden, 'more line')} (ctrl-o)"))] if hidden > 0 else []
