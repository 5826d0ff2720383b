"""Characters that a model reads and a person cannot see.

They are the controls other than white space, and Unicode's default ignorable code points. A few of those are part of
an emoji or of a script's spelling. They stay where they can do that job, and only as many as it takes.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import msgspec

_CONTROLS = "\x00-\x08\x0e-\x1f\x7f-\x9f"
_IGNORABLE = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f"
    "\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_RUN = f"[{_CONTROLS}{_IGNORABLE}][{_CONTROLS}{_IGNORABLE}]*"  # `re` seeks this faster than the same with a plus

_EMOJI = "[©®‼⁉™\u2139\u2194-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
_HAN = "[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003347f]"
_JOINING = (
    "[\u0590-\u0dff\u0f00-\u109f\u1700-\u1cff\u2d30-\u2d7f\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc"
    "\U00010a00-\U00011fff\U0001e900-\U0001e95f]"
)
"""Arabic, the scripts of India and the others in which a joiner changes how letters are drawn."""
_UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u1950-\u1aaf\ua980-\ua9df]"
"""Thai, Khmer and the others that put no space between words."""
_FLAGS = "|".join("".join(chr(0xE0000 + ord(each)) for each in f"gb{land}\x7f") for land in ("eng", "sct", "wls"))

_NEEDED = (
    # How a run starts; what must be before it; what must be after it.
    ("[\ufe0e\ufe0f]?\u200d", _EMOJI, _EMOJI),
    ("[\ufe0e\ufe0f]", _EMOJI, ""),
    ("[\ufe0e\ufe0f]", "[#*0-9]", "\u20e3"),
    (_FLAGS, "\U0001f3f4", ""),
    ("\u200d\u200c\u200d|[\u200c\u200d]", _JOINING, ""),
    ("[\u200c\u200d]", "", _JOINING),
    ("[\u200b\u2060]", _UNSPACED, ""),
    ("[\u200b\u2060]", "", _UNSPACED),
    ("[\ufe00-\ufe02\U000e0100-\U000e011f]", _HAN, ""),
    ("[\ufe00\ufe01]", "[\u1000-\u109f\u2200-\u2aff\u3001\u3002\ua840-\ua877\uaa60-\uaa7f\uff01-\uff1f]", ""),
    ("[\u180b-\u180d\u180f]?\u180e|[\u180b-\u180f]\u200d?", "[\u1800-\u18aa]", ""),  # Mongolian
    ("\u034f", "", "[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]"),  # it keeps two accents in their order
    ("\u1160", "[\u1100-\u115e]", ""),  # a Korean syllable that lacks a part
    ("\u115f", "", "[\u1161-\u11a7]"),
)
_DIRECTIONS = "[\u061c\u200e\u200f\u202a-\u202c\u2066-\u2069]{1,2}"
"""They are needed in a line that has right-to-left letters. The two overrides are not among them."""


def runs(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each run of hidden characters. A byte order mark may open the text."""
    line_end, right_to_left = -1, False
    for run in _pattern(_RUN).finditer(text):
        start, end = run.span()
        if start == 0 and text[0] == "\ufeff":
            start += 1
        elif marks := _pattern(_DIRECTIONS).match(text, start):
            if start > line_end:
                line_end = len(text) if (found := text.find("\n", start)) < 0 else found
                letters = set(text[text.rfind("\n", 0, start) + 1 : line_end])
                right_to_left = any(map(_is_right_to_left, letters))
            start = marks.end() if right_to_left else start
        else:
            start += _needed(text[start : min(end, start + 6)], text[start - 1 : start], text[end : end + 1])
        if start < end:
            yield start, end


def visible(text: str) -> str:
    """The text without its hidden characters."""
    return _replaced(text, lambda run: "")


def spelt_out(text: str) -> str:
    """The text with an escape, such as `\\u200b`, for each hidden character."""
    return _replaced(text, lambda run: ascii(run)[1:-1])


def escaped_in_json(encoded: str) -> str:
    """JSON that means the same, with an escape for each hidden character."""
    return _replaced(encoded, lambda run: "".join(f"\\u{unit}" for unit in _utf16(run)))


def visible_json(value: Any) -> Any:
    """JSON data without the hidden characters in its keys and strings."""
    encoded = msgspec.json.encode(value)
    may_hide = not encoded.isascii() or any(sign in encoded for sign in (b"\\u", b"\\b", b"\x7f"))
    return _visible_json(value) if may_hide else value


def removal_notice(where: object, text: str = "") -> str:
    """What the person is told. With the `text` that had hidden characters, it gives the line of the first."""
    first = next(runs(text), None)
    line = f" (first on line {text.count('\n', 0, first[0]) + 1})" if first else ""
    return f"Hidden text in {where}{line} is kept from the model."


def _visible_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {_visible_json(key): _visible_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_visible_json, value))
    return visible(value) if isinstance(value, str) else value


def _replaced(text: str, replacement: Callable[[str], str]) -> str:
    if text.isascii() and not _pattern(f"[{_CONTROLS}]").search(text):
        return text
    parts, done = list[str](), 0
    for start, end in runs(text):
        parts += text[done:start], replacement(text[start:end])
        done = end
    return "".join((*parts, text[done:]))


def _needed(run: str, before: str, after: str) -> int:
    """How many characters at the start of a run its neighbours need."""
    if not (before + after).isascii():
        for start, left, right in _NEEDED:
            if (match := _pattern(start).match(run)) and _pattern(left).match(before) and _pattern(right).match(after):
                return match.end()
    return 0


def _utf16(text: str) -> list[str]:
    return text.encode("utf-16-be").hex(" ", 2).split()


def _is_right_to_left(character: str) -> bool:
    return character.isalpha() and unicodedata.bidirectional(character) in ("R", "AL")


_pattern: Callable[[str], re.Pattern[str]] = cache(re.compile)
"""Most text needs none of the patterns, so none is compiled at start-up."""
