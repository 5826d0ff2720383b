"""Reading one JSON object a line, within limits."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import msgspec

from harness_core.storage.text import MAX_DEPTH, is_too_deep

MAX_LINE = 64 << 20

_BLOCK = 1 << 16
_TOO_DEEP = f"The line nests more than {MAX_DEPTH} deep."
_HEAD = re.compile(rb'\s*\{\s*(?:"(?:v|jsonrpc)"\s*:[^,]{1,9},\s*)?"id"\s*:\s*(-?\d{1,18}|"[ !#-\[\]-~]*")\s*,')


class Line(NamedTuple):
    message: dict[str, Any]
    size: int


class BadLine(NamedTuple):
    """`id` is there if the line started with one, so that whoever waits on it can be told."""

    problem: str
    id: str | int | None = None


def take_standard_streams() -> tuple[IO[bytes], int]:
    """Private copies of standard input and output. Whatever else prints, a child too, now reaches standard error."""
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    os.set_blocking(source, True)
    os.set_blocking(sink, True)
    return open(source, "rb", buffering=_BLOCK), sink


def read_lines(source: IO[bytes]) -> Iterator[Line | BadLine]:
    """Until the input ends or breaks. Blank lines are skipped."""
    with suppress(OSError):
        while line := source.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE and not line.endswith(b"\n"):
                yield _bad(f"The line is longer than {MAX_LINE >> 20} MiB.", line)
                while line and not line.endswith(b"\n"):
                    line = source.readline(_BLOCK)
            elif (line := line.removeprefix(BOM_UTF8)) and not line.isspace():
                yield parse(line)


def parse(line: bytes) -> Line | BadLine:
    try:
        message = msgspec.json.decode(line, type=dict[str, Any])
    except RecursionError:
        return _bad(_TOO_DEEP, line)
    except (msgspec.DecodeError, UnicodeError) as error:
        return _bad(f"The line is not a JSON object in UTF-8: {error}.", line)
    may_be_deep = len(line) > 2 * MAX_DEPTH
    return _bad(_TOO_DEEP, line) if may_be_deep and is_too_deep(message) else Line(message, len(line))


def _bad(problem: str, line: bytes) -> BadLine:
    head = _HEAD.match(line[:300])
    return BadLine(problem, (head[1][1:-1].decode() if head[1].startswith(b'"') else int(head[1])) if head else None)
