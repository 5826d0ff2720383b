"""`/context`."""

from collections import Counter
from collections.abc import Sequence

from rich.table import Table

from harness_core.api.inventory import InventoryItem
from harness_core.display.amounts import counted
from harness_core.terminal.chat import Chat
from harness_core.terminal.painter import text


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
