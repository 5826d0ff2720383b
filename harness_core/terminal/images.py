"""Images that the person drags in or pastes. Each is a word in the input, and goes with a message that has it."""

import os
import shlex
import subprocess
from contextlib import suppress
from urllib.parse import unquote

from harness_core.display.safe import one_line
from harness_core.errors import UsageError
from harness_core.sandbox import process
from hookspecs import Image, ToolError
from hookspecs.images import is_image, shown_image
from hookspecs.programs import trusted_python

_LONGEST_PASTE = 10_000
_LARGEST_FILE = 100 << 20
_CLIPBOARD_TIMEOUT = 5
"""Seconds. The screen waits meanwhile, and the program that owns the clipboard may be stuck."""
_GRAB = """
import sys
from PIL import Image, ImageGrab

try:
    found = ImageGrab.grabclipboard()
except (NotImplementedError, OSError) as error:
    sys.exit(error)
if isinstance(found, Image.Image):
    found.save(sys.stdout.buffer, "PNG")
"""
"""Pillow runs what it finds on PATH, so it gets a process with the trusted one."""


class PastedImages:
    """The images of one terminal, by the word that stands for each."""

    def __init__(self) -> None:
        self._by_word: dict[str, Image] = {}

    def named_in(self, text: str) -> list[Image]:
        return [self._by_word[word] for word in sorted((one for one in self._by_word if one in text), key=text.index)]

    def from_paste(self, text: str) -> str | None:
        """The words for a paste that is only the paths of images, as a terminal gives the files that are dragged in.

        They are read at once, since a screenshot's file may soon be gone.
        """
        if len(text) > _LONGEST_PASTE:
            return None
        readings = [[text.strip()]]
        with suppress(ValueError):
            readings.append(shlex.split(text))
        for words in readings:
            paths = [os.path.expanduser(unquote(one[7:]) if one.startswith("file://") else one) for one in words]
            if paths and all(map(_is_image_file, paths)):
                return "".join(self._add(path, _content(path)) for path in paths)
        return None

    def from_clipboard(self) -> str:
        command, env = trusted_python("-c", _GRAB)
        with process.start(command, cwd="/", env=env) as grabbing:
            try:
                content, complaint = grabbing.communicate(timeout=_CLIPBOARD_TIMEOUT)
            except subprocess.TimeoutExpired:
                raise UsageError("The clipboard did not answer.") from None
            finally:
                process.kill(grabbing)
        if grabbing.returncode:
            raise UsageError(f"Cannot read the clipboard: {complaint.decode(errors='replace').strip()}.")
        if not content:
            raise UsageError("The clipboard holds no image.")
        return self._add("clipboard", content)

    def _add(self, name: str, content: bytes) -> str:
        try:
            [image] = shown_image(name, content).images
        except ToolError as error:
            raise UsageError(str(error)) from error
        self._by_word[word := f"[image #{len(self._by_word) + 1}: {one_line(name)}]"] = image
        return f"{word} "


def _is_image_file(path: str) -> bool:
    return os.path.isabs(path) and os.path.isfile(path) and is_image(_content(path, 16))


def _content(path: str, most: int = _LARGEST_FILE) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(most)
    return b""
