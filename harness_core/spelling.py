"""Telling which name someone meant."""

import re
from collections.abc import Iterable
from itertools import zip_longest


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The one of `known` that `name` may be a slip for."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, list(known), 1, likeness)), None)


def slip_for(name: str, known: Iterable[str], *, or_plural: bool = False) -> str | None:
    """The one of `known` that `name` is surely meant to be: it has the same letters, or one more, fewer or wrong.

    Related names are as close as that, so a word's first letter, a digit or a plural makes another name.
    """

    def is_slip(typed: str, meant: str) -> bool:
        if sorted(re.sub("[_-]", "", typed)) == sorted(re.sub("[_-]", "", meant)):
            return True
        at = next(at for at, pair in enumerate(zip_longest(typed, meant)) if pair[0] != pair[1])
        shorter, longer = sorted((typed[at:], meant[at:]), key=len)
        is_one_letter = longer[0].isalpha() and longer[1:] in (shorter, shorter[1:])
        is_plural = not or_plural and longer[1:] == shorter and re.match("s(?![a-z])", longer)
        return is_one_letter and meant[:at][-1:].isalpha() and not is_plural and len(meant) > 3

    return next((each for each in known if is_slip(name.lower(), each.lower())), None)
