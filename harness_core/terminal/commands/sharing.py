"""`/copy` and `/export`."""

import os
import shutil
import subprocess
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from harness_core.display.safe import printable
from harness_core.errors import Conflict
from harness_core.sandbox import process
from harness_core.terminal.chat import Chat
from harness_core.terminal.dialogs import MenuItem
from hookspecs import AssistantMessage

_COPIERS = {
    "HOME": ["pbcopy"],
    "WAYLAND_DISPLAY": ["wl-copy"],
    "DISPLAY": ["xclip", "-selection", "clipboard"],
}
"""Each by the variable without which it has no clipboard to reach."""
_FORMATS = [MenuItem("markdown", "Markdown"), MenuItem("html", "HTML", "one file, which loads nothing")]


def copy(chat: Chat, args: str) -> None:
    messages = chat.sessions.get(chat.session_id).messages if chat.has_begun else ()
    if not (answers := [one.text for one in messages if isinstance(one, AssistantMessage) and one.text]):
        return chat.page.note("There is no answer to copy yet.")
    content = printable(answers[-1]).encode()
    if "SSH_CONNECTION" not in os.environ and _copy_here(content):
        return chat.page.note("Copied the last answer.", "success")
    chat.screen.write(f"\x1b]52;c;{b64encode(content).decode()}\x07")
    return chat.page.note("Asked your terminal to copy the last answer. Some need that to be allowed.", "success")


def _copy_here(content: bytes) -> bool:
    for variable, command in _COPIERS.items():
        if variable in os.environ and shutil.which(command[0]):
            quiet = subprocess.DEVNULL  # some stay behind to serve the clipboard, and would hold a pipe open
            copier = process.start(command, cwd="/", env=None, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
            with suppress(subprocess.TimeoutExpired):
                copier.communicate(content, 2)
            process.kill(copier)
            if copier.returncode == 0:
                return True
    return False


def export(chat: Chat, args: str) -> None:
    if not chat.has_begun:
        return chat.page.note("There is nothing to export yet.")
    path, format = None, {"md": "markdown", "markdown": "markdown", "html": "html"}.get(args.lower())
    if args and not format:
        path = Path(args).expanduser()
        format = "html" if path.suffix.lower() in (".html", ".htm") else "markdown"
    if (format := format or chat.choose("Export as", _FORMATS)) is None:
        return None
    exported = chat.sessions.export(chat.session_id, format)
    path = path / exported.name if path and path.is_dir() else path or Path(exported.name)
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(exported.text)
    except FileExistsError:
        raise Conflict(f"{path} is already there.", "Give another name: /export FILE") from None
    return chat.page.note(f"Wrote {path.absolute()}", "success")
