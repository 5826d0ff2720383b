"""`!command`."""

import re
import time
from functools import partial

from harness_core.host.command_output import without_controls
from harness_core.terminal.chat import Chat
from harness_core.terminal.painter import quoted, text
from harness_core.terminal.status import as_last_written

_KEY = "!"


def run(chat: Chat, line: str) -> None:
    """The model is told of it with the next message, unless the line starts with two marks."""
    is_private, status = line.startswith("!!"), chat.status
    command = line.removeprefix("!").removeprefix("!").strip()
    chat.page.prompt(line)
    chat.screen.release()
    status.calls[_KEY], started = f"$ {command}", time.monotonic()
    try:
        with chat.interruptible("Running") as cancel:
            result = chat.harness.shell.run(
                command,
                session_id=None if is_private else chat.session_id,
                caller=chat.caller,
                on_output=partial(_show, chat),
                cancel=cancel,
            )
    finally:
        status.end_call(_KEY)
    chat.has_begun |= not is_private
    lines = as_last_written(result.output.lstrip("\n"))
    if result.is_cut:
        lines.insert(0, "…")
    if lines:
        chat.page.show(quoted(text("\n".join(lines))))
    if cancel.cancelled:
        chat.page.note("Interrupted.", "warning")
    elif result.status:
        chat.page.note(f"Exit status {result.status}.", "error")
    elif re.fullmatch(r"cd( [^;&|\n]*)?", command):
        chat.page.note("Each command has a shell of its own, so the working folder stays as it was.", "warning")
    elif not lines:
        chat.page.note("Done, with no output.")
    chat.screen.notify_after(started, "the command has ended")


def _show(chat: Chat, piece: str) -> None:
    chat.status.add_output(_KEY, without_controls(piece[-4000:]))
    chat.screen.refresh()
