"""`/export`."""

import os
from pathlib import Path

from harness_core.errors import Conflict
from harness_core.features.export.sessions_methods import Format
from harness_core.terminal.chat import Chat, Command, TerminalPart
from harness_core.terminal.dialogs import MenuItem

_NAMED_FORMATS: dict[str, Format] = {"md": "markdown", "markdown": "markdown", "html": "html"}
_FORMATS = [MenuItem("markdown", "Markdown"), MenuItem("html", "HTML", "one file, which loads nothing")]


def export(chat: Chat, args: str) -> None:
    """A text is a format, or else a file or a folder."""
    if not chat.has_begun:
        chat.page.note("There is nothing to export yet.")
    elif args.lower() in _NAMED_FORMATS:
        _save(chat, _NAMED_FORMATS[args.lower()], Path())
    elif args:
        path = Path(os.path.expanduser(args.strip("\"'")))
        _save(chat, "html" if path.suffix.lower() in (".html", ".htm") else "markdown", path)
    elif format := chat.choose("Export as", _FORMATS):
        _save(chat, format, Path())


def _save(chat: Chat, format: Format, path: Path) -> None:
    exported = chat.harness.sessions.export(chat.session_id, format)
    if path.is_dir():
        path /= exported.name
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(exported.text)
    except FileExistsError:
        raise Conflict(f"{path} is already there.", "Give another name: /export FILE") from None
    chat.page.note(f"Wrote {path.absolute()}", "success")


part = TerminalPart([Command("export", export, "Save this session as Markdown or HTML; add a file name")])
