"""Text and JSON that a command is given in a file, on standard input or as an argument."""

import os
import stat
import sys
import threading
from typing import Any

import click
import msgspec

from harness_core.command_kit.output import warn
from harness_core.errors import UsageError
from harness_core.storage.text import parse_json
from hookspecs.text import decoded

MAX_SIZE = 64 << 20
_MAX_PIPED = 16 << 20


def read_text(file: str, limit: int = MAX_SIZE) -> str:
    """What a file holds, where `-` is standard input."""
    shown = _shown(file)
    try:
        with click.open_file(file, "rb") as opened:
            content: bytes = opened.read(limit + 1)
        if len(content) > limit:
            raise UsageError(f"{shown} is larger than {limit >> 20} MiB.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{shown} is not UTF-8.") from error


def text_or_stdin(argument: str) -> str:
    """An argument, where `-` is standard input."""
    return read_text("-") if argument == "-" else argument.encode().decode()


def prompt_from(given: str | None) -> str:
    """The argument, and then what is piped in."""
    prompt = "\n\n".join(filter(None, (None if given == "-" else given, _piped(asked_for=given == "-"))))
    if not prompt.strip():
        raise UsageError("The prompt is empty.", "Give a PROMPT, or pipe one in.")
    return prompt


def _piped(*, asked_for: bool) -> str:
    """A slow producer is waited for, since a turn on half its input would be a wrong one."""
    if stat.S_ISCHR(os.fstat(0).st_mode) and not asked_for:
        return ""
    notice = threading.Timer(0.75, warn, ["Waiting for standard input to end. If none is meant, add: < /dev/null"])
    if not os.isatty(0):
        notice.start()
    try:
        data = sys.stdin.buffer.read(_MAX_PIPED + 1)
    finally:
        notice.cancel()
    if len(data) > _MAX_PIPED:
        raise UsageError(f"Standard input is larger than {_MAX_PIPED >> 20} MiB.", "Name the file in the prompt.")
    if b"\0" in data:
        raise UsageError("Standard input is not UTF-8 text.")
    return decoded(data, "replace").strip("\n")


def read_secret(prompt: str) -> str:
    """Typed unseen, or piped in. As an argument, other users and the shell's history would see it."""
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, default="", show_default=False, err=True))
    return read_text("-", 1 << 20).rstrip("\r\n")


def read_object(file: str, limit: int = MAX_SIZE) -> dict[str, Any]:
    return parse_object(read_text(file, limit), _shown(file))


def parse_object(text: str, shown: str = "The argument") -> dict[str, Any]:
    try:
        return parse_json(text, dict[str, Any])
    except RecursionError as error:
        raise UsageError(f"{shown} nests too deeply.") from error
    except msgspec.DecodeError as error:
        raise UsageError(f"{shown} is not a JSON object: {error}.") from error


def _shown(file: str) -> str:
    return "Standard input" if file == "-" else file
