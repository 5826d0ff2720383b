"""Finding the text that an `edit` names, and saying what is there when it is not."""

import re
import unicodedata
from collections.abc import Iterator
from heapq import nlargest
from itertools import islice

from hookspecs import ToolError
from hookspecs.diffs import common_length, common_subsequence
from plugins_builtin.coding.text import Change

_LISTED = 20
_MAX_QUOTED = 4000
_MAX_COMPARED = 100_000
"""Lines in which a near miss is sought."""
_LOOKALIKES = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''''---", "\u200b\u200c\u200d\ufeff")


def occurrences(text: str, old: str) -> Iterator[int]:
    start = text.find(old)
    while start >= 0:
        yield start
        start = text.find(old, start + len(old))


def changes_for(name: str, text: str, old: str, new: str, *, everywhere: bool) -> list[Change]:
    """The changes that put `new` for `old`, each cut down to what differs. `name` is what errors call the text."""
    if not (starts := list(occurrences(text, old))):
        raise ToolError(f"{name} does not hold that text. {nearest(text, old, new)}")
    if not everywhere and len(starts) == 1 and (overlapping := text.find(old, starts[0] + 1)) >= 0:
        starts.append(overlapping)
    if not everywhere and len(starts) > 1:
        lines = ", ".join(map(str, dict.fromkeys(line_of(text, start) for start in starts[:_LISTED])))
        raise ToolError(
            f"{name} holds that text {len(starts)} times, at lines {lines}{' and more' * (len(starts) > _LISTED)}. "
            "Add the text around the one that you mean, or set replace_all."
        )
    head = common_length(old, new)
    tail = common_length(old[head:][::-1], new[head:][::-1])
    middle = new[head : len(new) - tail]
    return [Change(start + head, start + len(old) - tail, middle) for start in starts]


def line_of(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def nearest(text: str, old: str, new: str) -> str:
    """The lines that are most like `old`, and how they differ from it."""
    lines, wanted = text.split("\n", _MAX_COMPARED)[:_MAX_COMPARED], old.strip("\n").split("\n")
    is_done = new.strip() and text.count(new) == 1  # a text that is there many times proves nothing
    done = " It does hold the new text, so the change may be made already." if is_done else ""
    if (first := _most_alike(list(map(_loosely, lines)), list(map(_loosely, wanted)))) is None:
        return f"Nothing in it is close. Read it again.{done}"
    found = lines[first : first + len(wanted)]
    place = f"line {first + 1}" if len(found) == 1 else f"lines {first + 1}-{first + len(found)}"
    differing = ((at, *pair) for at, pair in enumerate(zip(found, wanted, strict=False), first + 1))
    difference = next((_difference(at, has, given) for at, has, given in differing if has != given), "")
    if len(found) == 1 and len(found[0]) > _MAX_QUOTED:
        found = [found[0][max(_alignment(found[0], wanted[0]) - 100, 0) :][: len(wanted[0]) + 200]]
    quoted = "\n".join(found)[:_MAX_QUOTED]
    return f"The nearest is at {place}.{difference}{done} It reads:\n{quoted}"


def _loosely(line: str) -> str:
    """A line without what models get wrong: white space, letter case, and characters that look like others."""
    line = line if line.isascii() else unicodedata.normalize("NFKC", line).translate(_LOOKALIKES)
    return "".join(line.split()).casefold().replace('"', "'")


def _most_alike(lines: list[str], wanted: list[str]) -> int | None:
    """Where the likest run of lines starts. The longest wanted lines say where to look."""
    starts: set[int] = set()
    anchors = sorted((at for at, line in enumerate(wanted) if line), key=lambda at: -len(wanted[at]))[:5]
    for anchor in anchors:
        holding = (at for at, line in enumerate(lines) if wanted[anchor] in line)
        starts.update(max(at - anchor, 0) for at in islice(holding, _LISTED))
    if starts and len(wanted) == 1:
        return min(starts)
    if anchors and not starts:
        sought = wanted[anchors[0]][:200]
        for pieces in (re.findall(r"\w+", sought), [sought[at : at + 3] for at in range(len(sought))]):
            pattern = re.compile("|".join(map(re.escape, sorted(pieces, key=len, reverse=True))))
            shared = [sum(map(len, set(pattern.findall(line, 0, 1000)))) for line in lines]
            starts.update(max(at - anchors[0], 0) for at in nlargest(_LISTED, range(len(lines)), shared.__getitem__))

    def likeness(start: int) -> float:
        found, sought = ("\n".join(run)[:1000] for run in (lines[start : start + len(wanted)], wanted))
        return 2 * len(common_subsequence(found, sought)) / len(found + sought)

    best = max(sorted(starts)[: 2 * _LISTED], key=likeness, default=None)
    return best if best is not None and likeness(best) >= 0.6 else None


def _difference(number: int, has: str, given: str) -> str:
    has = has[_alignment(has, given) :]
    at = common_length(has, given)
    if at == len(given):
        return "" if has[at:].strip() else f" Line {number} ends in white space."
    return f" Line {number} has {_named(has[at : at + 1])} where you have {_named(given[at])}."


def _alignment(has: str, given: str) -> int:
    """Where in a line the given text starts, for one that is only a part of it."""
    if _loosely(has) == _loosely(given):
        return 0
    for skip in range(min(len(given), 4)):  # the slip may be in its first characters
        for end in range(min(len(given), 40), skip + 2, -1):
            if (start := has.find(given[skip:end])) >= 0:
                return max(start - skip, 0)
    return 0


def _named(character: str) -> str:
    names = {"": "nothing more", " ": "a space", "\t": "a tab"}
    code = "" if character.isascii() else f" (U+{ord(character):04X} {unicodedata.name(character, '')})"
    return names.get(character, f"{character!r}{code}")
