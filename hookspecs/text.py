"""Text from outside, as the host, its workers and its own plugins all read it."""

from typing import Literal


def decoded(content: bytes | bytearray, errors: Literal["strict", "replace"] = "strict") -> str:
    """UTF-8 as people save it: without its byte order mark, and with plain newlines."""
    return plain(content.decode(errors=errors))


def plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def well_formed(text: str) -> str:
    """With `?` for each lone surrogate. Python makes those of bytes in a name or an argument, and no JSON holds one."""
    return text if text.isascii() else text.encode(errors="replace").decode()
