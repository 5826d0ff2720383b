"""Text and JSON from outside: decoding it, and the limits on its size and nesting."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import HarnessError
from harness_core.spelling import with_choices
from harness_core.storage.files import regular


def as_text(value: object) -> str:
    """A text as it is, and any other value as JSON. A whole number has no `.0`, since it may be a port."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode().removesuffix(".0")


def means_off(value: str) -> bool:
    """Of a variable that is a switch."""
    return value.strip().lower() in ("0", "off", "no", "false")


def parse_json[T](text: str, kind: type[T]) -> T:
    """As `msgspec.json.decode`, but a fault is placed by its line, which a person can find, and not by its byte."""
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        said = re.sub(r"\(byte (\d+)\)", lambda at: f"(line {_line_of(text, int(at[1]))})", str(error))
        raise type(error)(said) from None


def _line_of(text: str, byte: int) -> int:
    return text.encode().count(b"\n", 0, byte) + 1


def without_half_pairs(json: bytes) -> bytes:
    """JavaScript writes half a surrogate pair when it has cut a text, and no decoder of ours takes that."""
    return re.sub(_ESCAPES, lambda match: match[1] or b"?", json) if rb"\u" in json else json


_ESCAPES = rb"(\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|\\u[dD][89a-fA-F].."

MAX_DEPTH = 100


def is_too_deep(message: Mapping[str, Any]) -> bool:
    level: list[Any] = [dict(message)]
    for _ in range(MAX_DEPTH):
        values = (value for each in level for value in (each.values() if isinstance(each, dict) else each))
        if not (level := [value for value in values if isinstance(value, dict | list)]):
            return False
    return True


MAX_SIZE = 1 << 20
MAX_DOTS = 20
"""In one key. The parser's time and memory grow with the square of their number: 80 KB would take gigabytes."""

_LONG_KEY = rf"""(?m)(?:^|[\[{{,])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){{{MAX_DOTS + 1}}}"""


def read_toml[T](
    path: Path, kind: type[T], error: type[HarnessError], shown: str | None = None, limit: int = MAX_SIZE
) -> T:
    """Read and check a file. Whatever is wrong with it raises `error`, naming the file as `shown`."""
    import tomllib

    try:
        if path.stat().st_size > limit:
            raise ValueError(f"it is larger than {limit >> 20} MiB")
        with open(path, encoding="utf-8-sig", opener=regular) as file:
            text = file.read()
        if any(line.count(".") > MAX_DOTS for line in text.split("\n")) and re.search(_LONG_KEY, text):
            raise ValueError(f"a key has more than {MAX_DOTS} dots")
        return msgspec.convert(tomllib.loads(text), kind)
    except UnicodeError as cause:
        raise error(f"Cannot read {shown or path}: it is not UTF-8.") from cause
    except msgspec.ValidationError as cause:
        raise error(f"Cannot read {shown or path}: {with_choices(str(cause), msgspec.json.schema(kind))}") from cause
    except (OSError, ValueError, RecursionError) as cause:
        raise error(f"Cannot read {shown or path}: {getattr(cause, 'strerror', None) or cause}.") from cause
