"""`/diff` and `/rewind`."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group

from harness_core.display.amounts import counted
from harness_core.display.safe import escape_invisible, one_line
from harness_core.errors import UsageError
from harness_core.features.checkpoints.results import Conflicts, FileDiff, Rewound
from harness_core.terminal import calls
from harness_core.terminal.chat import Chat, Command, TerminalPart
from harness_core.terminal.commands.sessions import replay
from harness_core.terminal.dialogs import MenuItem
from harness_core.terminal.painter import text

_PRINTED_LINES = 300
_PARTS = {
    "Files and conversation": (True, True),
    "Only the conversation": (False, True),
    "Only the files": (True, False),
}


def show_diff(chat: Chat, args: str) -> None:
    changed = chat.harness.sessions.diff(chat.session_id) if chat.has_begun else None
    if changed and changed.files:
        _show_files(chat, changed.files)
    elif not (changed and changed.not_covered):
        chat.page.note("The agent has changed no file in this session.")
    for limit in changed.not_covered if changed else ():
        chat.page.note(limit)


def rewind(chat: Chat, args: str) -> None:
    if args.lower() == "undo":
        _undo(chat)
    elif args:
        raise UsageError("/rewind takes nothing, or the word undo.")
    elif turn := choose_turn(chat, "Go back to just before"):
        _rewind_to(chat, turn.run_id)


def choose_turn(chat: Chat, title: str, *first: MenuItem) -> Any:
    """One of the session's turns, which are offered the latest first, or None."""
    if not (turns := chat.harness.sessions.turns(chat.session_id) if chat.has_begun else []):
        chat.page.note("This session has no turn yet.")
        return None
    options = [
        MenuItem(turn, one_line(turn.prompt[:200]), counted(turn.files, "file") if turn.files else "")
        for turn in reversed(turns)
    ]
    return chat.choose(title, [*first, *options])


def _rewind_to(chat: Chat, run_id: str) -> None:
    with chat.busy("Comparing"):
        preview = chat.harness.sessions.rewind(chat.session_id, run_id, preview=True)
    _show_files(chat, preview.files)
    for limit in preview.not_covered:
        chat.page.note(limit)
    has_files = preview.files or preview.conflicts
    options = [MenuItem(parts, label) for label, parts in _PARTS.items() if has_files or not parts[0]]
    if (parts := chat.choose("What goes back?", options)) is None:
        return
    files, conversation = parts
    if (conflicts := _about_conflicts(chat, preview.conflicts if files else [])) is None:
        return
    with chat.busy("Rewinding"):
        done = chat.harness.sessions.rewind(
            chat.session_id, run_id, files=files, conversation=conversation, conflicts=conflicts
        )
    chat.page.note(f"Rewound {_extent(done)}. /rewind undo brings that back.", "success")
    if conversation:
        chat.status.tokens = chat.harness.sessions.get(chat.session_id).context_tokens
        chat.status.widgets.clear()  # such as a task list of the turns that are gone
        chat.screen.give_back([done.prompt])


def _undo(chat: Chat) -> None:
    preview = chat.harness.sessions.undo_rewind(chat.session_id, preview=True)
    if conflicts := _about_conflicts(chat, preview.conflicts):
        done = chat.harness.sessions.undo_rewind(chat.session_id, conflicts=conflicts)
        if done.turns:
            replay(chat, chat.harness.sessions.get(chat.session_id))
        chat.page.note(f"Brought back {_extent(done)}.", "success")


def _about_conflicts(chat: Chat, paths: Sequence[str]) -> Conflicts | None:
    if not paths:
        return "stop"
    chat.page.note(f"Both you and the agent changed {', '.join(map(escape_invisible, paths))}.", "warning")
    options = [
        MenuItem(None, "Stop", "nothing changes"),
        MenuItem("keep", "Keep them as they are", "the other files go back"),
        MenuItem("overwrite", "Overwrite them", "your changes to them go too"),
    ]
    choice: Conflicts | None = chat.choose("What about those files?", options)
    return choice


def _show_files(chat: Chat, files: Sequence[FileDiff]) -> None:
    """A short diff is printed. A long one opens a file to a page."""
    if sum(file.diff.count("\n") for file in files) <= _PRINTED_LINES:
        for file in files:
            chat.page.show(_file(file))
    else:
        chat.screen.ask(chat.page.viewer("File", len(files), lambda index: _file(files[index])))


def _file(file: FileDiff) -> Group:
    lines = file.diff.removesuffix("\n").split("\n")
    start = next((index for index, line in enumerate(lines) if line.startswith("@@")), None)
    head = text(("title", escape_invisible(file.path)), ("muted", f"  {file.status}"))
    if start is None:  # a binary file, a link or a mode
        said = (line for line in lines if not line.startswith(("--- ", "+++ ")))
        return Group(head, *(text(("muted", escape_invisible(line))) for line in said))
    return Group(head, calls.diff(lines[start:]))


def _extent(rewound: Rewound) -> str:
    return f"{counted(len(rewound.files), 'file')} and {counted(len(rewound.turns), 'turn')}"


part = TerminalPart(
    [
        Command("diff", show_diff, "See what the agent has changed in this session"),
        Command("rewind", rewind, "Take files and conversation back to a turn, or: undo", alias="undo"),
    ]
)
