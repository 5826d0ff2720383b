"""`/help`."""

from rich.table import Table

from harness_core.display.safe import one_line
from harness_core.terminal.chat import Chat
from harness_core.terminal.painter import text

_KEYS = {
    "enter": "Send; during a turn, steer it",
    "ctrl-j": "New line; also alt-enter, or \\ and enter",
    "esc": "Interrupt the turn, and take back what is queued",
    "tab": "Complete a /command or an @file; during a turn, queue",
    "ctrl-v": "Paste an image; or drag one in",
    "!command": "Run it in your shell; with !! the model is not told",
    "↑ ↓ ctrl-r": "Earlier prompts",
    "ctrl-o": "Expand the tool calls",
    "ctrl-g": "Write in your editor",
    "ctrl-d": "Leave",
}


def show_help(chat: Chat, args: str) -> None:
    keys = _KEYS | {name: about for part in chat.parts for name, about in part.keys.items()}
    own = {name: command.about for name, command in sorted(chat.commands.items())}
    others = chat.plugin_commands()
    table = Table.grid(padding=(0, 2))
    table.add_column(max_width=30, overflow="fold")
    for title, sign, rows in (
        ("Keys", "", keys),
        ("Commands", "/", own),
        ("From plugins", "/", others),
    ):
        if rows:
            table.add_row(text(("title", f"\n{title}" if table.rows else title)))
        for name, about in rows.items():
            table.add_row(text(("accent", f"  {sign}{one_line(name)}")), text(one_line(about[:200])))
    chat.page.show(table)
