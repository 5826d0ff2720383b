"""Filling in a prompt's or a skill's arguments and variables. Nothing in the text is ever run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness_core.errors import UsageError
from harness_core.host.context import CallContext
from harness_core.plugins.plugin import Dialect, Plugin
from harness_core.storage.roots import Roots
from harness_core.storage.walk import repository_of

MAX_EXPANDED = 8 << 20

_PLACEHOLDER = re.compile(
    r"""(?P<escape>\\)?\$(?:
        ARGUMENTS\[(?P<index>\d{1,3})\]
        | (?P<all>ARGUMENTS\b | @ | \{(?:ARGUMENTS|@)\})
        | (?P<number>\d{1,3})(?!\d)
        | \{(?P<braced>\d{1,3})(?::-(?P<default>[^{}\n]*))?\}
        | \{@:(?P<start>\d{1,3})(?::(?P<length>\d{1,3}))?\}
        | \{(?P<variable>\w+)\}
        | (?P<name>[A-Za-z_]\w*)
    )""",
    re.VERBOSE,
)
_WORD = re.compile(r"""(?:"([^"]*)"|'([^']*)')(?!\S)|(\S+)""")


def places_of(plugin: Plugin, file: Path, roots: Roots, context: CallContext) -> dict[str, str]:
    """What the variables of a `Dialect` can stand for."""
    project = context.project and (repository_of(context.project) or context.project)
    return {
        "root": str(plugin.path),
        "data": str(roots.plugin_data(plugin.key)),
        "project": str(project or ""),
        "folder": str(file.parent),
        "session": context.session_id or "",
    }


def expand(
    body: str, dialect: Dialect, places: Mapping[str, str], args: str | None = None, names: Sequence[str] = ()
) -> str:
    """One pass, so that an argument stays text. What nothing answers to, such as `$5` in a price, stays as written.

    `names` name the arguments in order. Arguments that the text has no place for are added at its end.
    """
    words = ["".join(groups) for groups in _WORD.findall(args or "")]
    used, size = False, len(body)

    def fill(match: re.Match[str]) -> str:
        nonlocal used, size
        place = dialect.variables.get(match["variable"] or "")
        value = places[place] if place else None if args is None else _argument(match, args, words, dialect, names)
        if value is None or match["escape"]:
            return match[0] if value is None and not (match["number"] and args is not None) else match[0].lstrip("\\")
        used, size = used or not place, size + len(value)
        if size > MAX_EXPANDED:
            raise UsageError(f"With its arguments, the text would be longer than {MAX_EXPANDED:,} characters.")
        return value

    text = _PLACEHOLDER.sub(fill, body).strip()
    return f"{text}\n\n{args}" if args and not used else text


def _argument(match: re.Match[str], args: str, words: list[str], dialect: Dialect, names: Sequence[str]) -> str | None:
    if match["all"]:
        return args
    if match["start"]:
        rest = words[max(int(match["start"]) - 1, 0) :]
        return " ".join(rest[: int(match["length"])] if match["length"] else rest)
    if (name := match["name"] or match["variable"]) is not None:
        return "".join(words[names.index(name) :][:1]) if name in names else None
    number = match["number"] or match["braced"]
    index = int(number) - dialect.first_argument if number else int(match["index"])
    return words[index] if 0 <= index < len(words) else match["default"]
