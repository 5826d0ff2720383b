"""Comparing two texts by lines, in time that grows little faster than they do."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MAX_LINES = 10_000
"""In a piece that is compared in full, which takes one bit for each pair of lines."""
_CONTEXT = 3

type Pairs = list[tuple[int, int]]
"""The places, in one text and the other, of lines that are the same."""


class Stretch(NamedTuple):
    """Lines that differ: `before[start:end]` became `after[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


def lines_of(text: str) -> list[str]:
    """With their endings. Unlike `splitlines`, it ends a line only at `\\n`."""
    return io.StringIO(text).readlines()


def common_length(one: Sequence[str], other: Sequence[str]) -> int:
    """Of the start that both have."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def common_subsequence(old: Sequence[str], new: Sequence[str]) -> Pairs:
    """A longest one, by the bit-parallel method of Allison and Dix. difflib can take cubic time.

    A bit of `rows[n]` is clear if its line of `old` lengthens what the lines before it share with `new[:n]`.
    """
    if max(len(old), len(new)) > _MAX_LINES:
        return [(at, at) for at, line in enumerate(old) if line == new[at]] if len(old) == len(new) else []
    places = dict.fromkeys(new, 0)
    for at, line in enumerate(old):
        if line in places:
            places[line] |= 1 << at
    rows = [ones := (1 << len(old)) - 1]
    for line in new:
        matches = rows[-1] & places[line]
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & ones)
    pairs, at, new_at = [], len(old) - 1, len(new) - 1
    while at >= 0 and new_at >= 0:
        if old[at] == new[new_at]:
            pairs.append((at, new_at))
            at, new_at = at - 1, new_at - 1
        elif rows[new_at + 1] >> at & 1:
            at -= 1
        else:
            new_at -= 1
    return pairs[::-1]


def differences(before: list[str], after: list[str]) -> Iterator[Stretch]:
    """A patience diff: lines that each text has once cut both into pieces, which are then compared."""
    for start, end, new_start, new_end in _between(_anchors(before, after), before, after):
        if (old := before[start:end]) != (new := after[new_start:new_end]):
            head = common_length(old, new)
            tail = common_length(old[head:][::-1], new[head:][::-1])
            old, new = old[head : len(old) - tail], new[head : len(new) - tail]
            at, new_at = start + head, new_start + head
            for a, b, c, d in _between(common_subsequence(old, new), old, new):
                yield Stretch(at + a, at + b, new_at + c, new_at + d)


def unified(old: str, new: str) -> str:
    """The hunks of a unified diff."""
    before, after = lines_of(old), lines_of(new)
    hunks: list[list[Stretch]] = []
    for stretch in differences(before, after):
        if not hunks or stretch.start - hunks[-1][-1].end > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(stretch)
    lines = []
    for hunk in hunks:
        lead, trail = min(hunk[0].start, _CONTEXT), min(len(before) - hunk[-1].end, _CONTEXT)
        start, end = hunk[0].start - lead, hunk[-1].end + trail
        lines.append(f"@@ -{_range(start, end)} +{_range(hunk[0].new_start - lead, hunk[-1].new_end + trail)} @@\n")
        for stretch in hunk:
            lines += [f" {line}" for line in before[start : stretch.start]]
            lines += [f"-{line}" for line in before[stretch.start : stretch.end]]
            lines += [f"+{line}" for line in after[stretch.new_start : stretch.new_end]]
            start = stretch.end
        lines += [f" {line}" for line in before[start:end]]
    return "".join(line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines)


def unified_lines(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """The same, from lines without their endings and as such lines."""
    return unified(*("".join(f"{line}\n" for line in lines) for lines in (old, new))).split("\n")[:-1]


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _between(pairs: Pairs, before: list[str], after: list[str]) -> Iterator[Stretch]:
    """What the pairs leave unmatched."""
    start = new_start = 0
    for end, new_end in (*pairs, (len(before), len(after))):
        if start < end or new_start < new_end:
            yield Stretch(start, end, new_start, new_end)
        start, new_start = end + 1, new_end + 1


def _anchors(before: list[str], after: list[str]) -> Pairs:
    """The longest run, in order in both, of lines that each has once."""
    in_before, in_after = Counter(before), Counter(after)
    places = {line: at for at, line in enumerate(after) if in_after[line] == in_before[line] == 1}
    ends: list[int] = []
    links: dict[int, tuple[int, int | None]] = {}
    for at, line in enumerate(before):
        if (place := places.get(line)) is not None:
            length = bisect_left(ends, place)
            links[place] = at, ends[length - 1] if length else None
            ends[length : length + 1] = [place]
    run, place = [], ends[-1] if ends else None
    while place is not None:
        run.append((links[place][0], place))
        place = links[place][1]
    return run[::-1]
