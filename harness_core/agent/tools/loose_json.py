"""Reading JSON as models get it wrong."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

import msgspec

from harness_core.storage.text import is_too_deep

_STRING = re.compile(r'(?s)"(?:[^"\\]|\\.)*+"')
_MAX_AS_PYTHON = 100_000


def parse(text: str) -> Any:
    """The value, or None. A text that was cut short is never completed."""
    text = re.sub(r"\A```\w*|```\Z|\A\{\}(?=\{)", "", text.strip()).strip()  # some gateways stream `{}` first
    for read in (_as_json, _as_python):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError, msgspec.MsgspecError):
            value = read(text)
            value = _as_json(value) if isinstance(value, str) else value  # encoded twice
            if not is_too_deep({"value": value}):
                return msgspec.json.decode(json.dumps(value))  # refuses NaN and lone surrogates
    return None


def _as_json(text: str) -> Any:
    """Takes raw control characters and stray backslashes in a string, and a comma before a closing bracket."""
    pieces, end = [], 0
    while (start := text.find('"', end)) >= 0 and (string := _STRING.match(text, start)):
        pieces += [_without_last_commas(text[end:start]), _with_escapes(string[0])]
        end = string.end()
    return json.loads("".join([*pieces, _without_last_commas(text[end:])]), strict=False, object_pairs_hook=_unique)


def _without_last_commas(text: str) -> str:
    return re.sub(r",\s*+([}\]])", r"\1", text)


def _with_escapes(string: str) -> str:
    r"""`\d` is a backslash and a `d`. But in a string that has that, `\b` or `\\` could mean two things."""
    escapes = set(re.findall(r"\\(u[0-9a-fA-F]{4}|.)", string, re.DOTALL)) - {'"'}
    if escapes and not any(len(one) > 1 or one in "\\/bfnrt'" for one in escapes):
        return re.sub(r'\\(?!")', r"\\\\", string)
    return string


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if any(result[key] != value for key, value in pairs):
        raise ValueError("a name has two values")
    return result


def _as_python(text: str) -> Any:
    if len(text) > _MAX_AS_PYTHON or not re.match(r"[\[{\s]+'", text):
        raise ValueError("not Python")
    with warnings.catch_warnings(action="error"):  # of an escape that means nothing
        return ast.literal_eval(text)
