"""Telling which name someone meant."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

_KEYS = "qwertyuiop asdfghjkl zxcvbnm"
_UNKNOWN = (
    r"(?:(?P<is_key>Object contains unknown field)|Invalid enum value) .(?P<name>.*?).(?: - at `\$(?P<place>.*)`)?"
)


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The one of `known` that `name` may be a slip for."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, list(known), 1, likeness)), None)


def with_choices(complaint: str, schema: dict[str, Any]) -> str:
    """msgspec's complaint as a sentence. Of an unknown key or value, it adds what the schema takes in that place."""
    if not (wrong := re.fullmatch(_UNKNOWN, complaint)):
        return f"{complaint}."

    def forms(part: Any) -> list[dict[str, Any]]:
        if not isinstance(part, dict):
            return []
        part = schema["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part
        return [form for each in part["anyOf"] for form in forms(each)] if "anyOf" in part else [part]

    parts = forms(schema)
    for key in re.findall(r"\.([\w-]+)|\[", wrong["place"] or ""):
        inner = (
            part.get("properties", {}).get(key, part.get("items", part.get("additionalProperties"))) for part in parts
        )
        parts = [form for each in inner for form in forms(each)]
    known = [str(name) for part in parts for name in part.get("properties" if wrong["is_key"] else "enum", ())]
    if meant := nearest(wrong["name"][:200], known):
        return f"{complaint}. Did you mean {meant}?"
    return f"{complaint}. Use one of: {', '.join(known)}." if known else f"{complaint}."


def slip_for(name: str, known: Iterable[str], *, or_plural: bool = False) -> str | None:
    """The one of `known` that `name` is surely meant to be. Related names are close too, so few differences count."""
    typed = re.split("[_-]", name.lower())
    spellings = {"".join(typed), "".join(typed[::-1] if len(typed) == 2 else typed)}  # `usd_to_eur` has a twin
    for each in known:
        meant = each.lower()
        if meant.replace("_", "").replace("-", "") in spellings or _is_one_key_off(name.lower(), meant, or_plural):
            return each
    return None


def _is_one_key_off(typed: str, meant: str, or_plural: bool) -> bool:
    """Whether two letters are swapped, or one is missing, added or wrong.

    A word's first letter, a digit or an ending makes another name. In one as short as `edit`, so does a wrong letter,
    unless its key is beside the right one.
    """
    if abs(len(typed) - len(meant)) > 1:
        return False
    at = next(at for at, pair in enumerate(zip_longest(typed, meant)) if pair[0] != pair[1])
    same, given, wanted = typed[:at], typed[at:], meant[at:]
    if wanted[:2].isalpha() and given == wanted[1::-1] + wanted[2:]:
        return True
    if len(meant) < 4 or not same[-1:].isalpha():
        return False
    if given[1:] == wanted:
        is_ending = not wanted[:1].isalpha() and given[0] != same[-1]
        return given[0].isalpha() and (or_plural or not is_ending)
    if given == wanted[1:]:
        return wanted[0].isalpha() and (or_plural or not re.match("s(?![a-z])", wanted))
    keys = given[0] + wanted[0]
    return given[1:] == wanted[1:] and keys.isalpha() and (len(meant) > 4 or keys in _KEYS or keys[::-1] in _KEYS)
