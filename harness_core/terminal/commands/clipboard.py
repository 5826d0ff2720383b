"""`/copy`."""

import os
import shutil
import subprocess
from base64 import b64encode
from contextlib import suppress

from harness_core.display.safe import printable
from harness_core.sandbox import process
from harness_core.terminal.chat import Chat
from hookspecs import AssistantMessage
from hookspecs.programs import trusted_environment

_COPIERS = {
    "HOME": ["pbcopy"],
    "WAYLAND_DISPLAY": ["wl-copy"],
    "DISPLAY": ["xclip", "-selection", "clipboard"],
}
"""Each by the variable without which it has no clipboard to reach."""


def copy(chat: Chat, args: str) -> None:
    messages = chat.harness.sessions.get(chat.session_id).messages if chat.has_begun else ()
    answers = [one.text for one in messages if isinstance(one, AssistantMessage) and one.text]
    if not answers:
        chat.page.note("There is no answer to copy yet.")
        return
    content = printable(answers[-1]).encode()
    if "SSH_CONNECTION" not in os.environ and _copy_here(content):
        chat.page.note("Copied the last answer.", "success")
    else:
        chat.screen.write(f"\x1b]52;c;{b64encode(content).decode()}\x07")
        chat.page.note("Asked your terminal to copy the last answer. Some need that to be allowed.", "success")


def _copy_here(content: bytes) -> bool:
    env = trusted_environment()
    for variable, command in _COPIERS.items():
        if variable in os.environ and shutil.which(command[0], path=env["PATH"]):
            quiet = subprocess.DEVNULL  # some stay behind to serve the clipboard, and would hold a pipe open
            copier = process.start(command, cwd="/", env=env, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
            with suppress(subprocess.TimeoutExpired):
                copier.communicate(content, 2)
            process.kill(copier)
            if copier.returncode == 0:
                return True
    return False
