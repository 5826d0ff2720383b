"""Text from a model, a tool or a plugin never reaches a terminal as control sequences."""

import os
import re
import unicodedata

import msgspec

from harness_core.hidden_text import spelt_out

_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_UNSAFE_IN_JSON = rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]"
"""Those of them that JSON leaves raw, in UTF-8."""
_BLANK = "\u115f\u1160\u2800\u3164\uffa0"


def printable(text: str) -> str:
    """The text with controls and direction overrides spelt out. Newlines and tabs stay."""
    return re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def revealed(text: str) -> str:
    """With hidden text spelt out too. It takes a whole text, since a piece of one may hold part of an emoji."""
    return text if text.isascii() and text.isprintable() else printable(spelt_out(text))


def one_line(text: str) -> str:
    return revealed(" ".join(text.split()))


def json_line(value: object) -> bytes:
    """One line of JSON, with an escape for whatever a terminal would obey, or a reader take for the line's end."""
    line = msgspec.json.encode(value, enc_hook=os.fspath)
    if not line.isascii():
        line = re.sub(_UNSAFE_IN_JSON, lambda match: b"\\u%04x" % ord(match[0].decode()), line)
    return line + b"\n"


def escape_invisible(text: str) -> str:
    """For what a person must judge: controls, and all else that is invisible or draws over its neighbours."""
    text = text.replace("\t", "    ")
    if text.isascii() and text.isprintable():
        return text
    return "".join(each if _is_visible(each) else ascii(each)[1:-1] for each in text)


def _is_visible(character: str) -> bool:
    return character.isprintable() and character not in _BLANK and unicodedata.category(character) not in ("Mn", "Me")
