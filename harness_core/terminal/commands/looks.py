"""`/context`, `/help` and `/theme`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rich.table import Table

from harness_core.display.amounts import counted
from harness_core.display.safe import one_line
from harness_core.plugins.results import InventoryItem
from harness_core.terminal.chat import Chat
from harness_core.terminal.dialogs import MenuItem
from harness_core.terminal.painter import text

_KEYS = {
    "enter": "Send; during a turn, steer it",
    "ctrl-j": "New line; also alt-enter, or \\ and enter",
    "esc": "Interrupt the turn, and take back what is queued",
    "shift-tab": "The next mode: ask, auto, plan",
    "tab": "Complete a /command or an @file; during a turn, queue",
    "ctrl-v": "Paste an image; or drag one in",
    "!command": "Run it in your shell; with !! the model is not told",
    "↑ ↓ ctrl-r": "Earlier prompts",
    "ctrl-o": "Expand the tool calls",
    "ctrl-g": "Write in your editor",
    "ctrl-d": "Leave",
}


def brought(chat: Chat) -> dict[str, str]:
    """What each command of a plugin, prompt and skill does, by its name."""
    views = chat.harness.commands.list(**chat.who, plugins=chat.options["plugins"], locked=chat.options.get("locked"))
    return {view.name: f"{view.argument_hint} {view.description}".strip() for view in views}


def show_help(chat: Chat, own: Mapping[str, str]) -> None:
    others = {name: about for name, about in brought(chat).items() if name not in own}
    table = Table.grid(padding=(0, 2))
    table.add_column(max_width=30, overflow="fold")
    for title, sign, rows in (("Keys", "", _KEYS), ("Commands", "/", own), ("From plugins", "/", others)):
        if rows:
            table.add_row(text(("title", f"\n{title}" if table.rows else title)))
        for name, about in rows.items():
            table.add_row(text(("accent", f"  {sign}{one_line(name)}")), text(one_line(about[:200])))
    chat.page.show(table)


def show_context(chat: Chat, args: str) -> None:
    found, status = chat.harness.plugins.inventory(**chat.who), chat.status
    holdings = {holding.id: holding.items for holding in found.plugins} | {"unattributed": found.unattributed}
    every = [item for items in holdings.values() for item in items]
    rows = [(id, sum(_own(item, every) for item in items), _parts(items)) for id, items in holdings.items() if items]
    rows.sort(key=lambda row: -row[1])
    if status.tokens > found.tokens:
        rows.append(("conversation", status.tokens - found.tokens, ""))
    most, room = max((row[1] for row in rows), default=0) or 1, max(min(chat.screen.width - 56, 30), 6)
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "left", "right", "left"):
        table.add_column(justify=justify)
    for id, tokens, parts in rows:
        bar = "━" * round(room * tokens / most) or ("╸" if tokens else "")
        table.add_row(text(f"  {id}"), text(("accent", bar)), text(f"{tokens:,}"), text(("muted", parts)))
    total = f"About {max(found.tokens, status.tokens):,} tokens" + (f" of {status.window:,}" if status.window else "")
    chat.page.show(text(("title", total)), table)
    for notice in found.notices:
        chat.page.note(notice, "warning")


def _own(item: InventoryItem, every: Sequence[InventoryItem]) -> int:
    """A section's tokens include those of the skills or rules in it, which count for their own plugins."""
    inside = sum(other.tokens or 0 for other in every if other.section == item.name) if item.kind == "section" else 0
    return max((item.tokens or 0) - inside, 0)


def _parts(items: Sequence[InventoryItem]) -> str:
    parts = [counted(number, kind) for kind, number in Counter(item.kind for item in items).items()]
    if any(item.tokens is None for item in items):
        parts.append("some of unknown size")
    return ", ".join(parts)


def apply_theme(chat: Chat) -> None:
    if theme := chat.harness.themes.get(**chat.who):
        chat.page.restyle(theme.styles)


def choose_theme(chat: Chat, name: str) -> None:
    themes = chat.harness.themes
    if not name:
        options = [MenuItem(one.id, one.name, f"from {one.plugin_id}") for one in themes.list(**chat.who)]
        name = chat.choose("Themes", [MenuItem("default", "default", "your terminal's own colours"), *options])
    if name:
        theme = themes.use(None if name == "default" else name, **chat.who)
        chat.page.restyle(theme.styles if theme else {})
        chat.page.note(f"The theme is {theme.name if theme else name}.", "success")
