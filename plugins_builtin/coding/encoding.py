"""Telling text from other data, and reading it in its encoding."""

import codecs
import io
from typing import IO

MAX_CHANGED = 64 << 20
"""Bytes of a file that `write` and `edit` will hold in memory."""
HEAD = 8192
"""Bytes that tell what kind of file it is."""

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's mark, with which it starts
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def encoding_of(head: bytes) -> tuple[bytes, str]:
    """The byte order mark, if there is one, and the encoding."""
    return next(((mark, name) for mark, name in _MARKS.items() if head.startswith(mark)), (b"", "utf-8"))


def is_binary(head: bytes) -> bool:
    """Source code may hold a stray NUL, so one alone does not decide."""
    mark, encoding = encoding_of(head)
    text = head[len(mark) : HEAD].decode(encoding, "replace")
    return "\0" in text and (text.count("\0") + text.count("\ufffd")) * 20 > len(text)


def as_text(file: IO[bytes], *, keep_returns: bool = False) -> io.TextIOWrapper:
    """A file from its start, as the model sees it."""
    file.seek(0)
    mark, encoding = encoding_of(file.read(4))
    file.seek(len(mark))
    return io.TextIOWrapper(file, encoding, "replace", "" if keep_returns else None)
