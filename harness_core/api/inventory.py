"""All that a caller's prompt is made of, by the plugin that it comes from."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Literal

from harness_core.agent.prompt.sections import Launch
from harness_core.models.tokens import tokens, tokens_as_json
from hookspecs.frozen import Frozen

if TYPE_CHECKING:
    from harness_core.agent.preview import Preview
    from harness_core.agent.prompt.system import ContextFile

ItemKind = Literal["section", "toolGroup", "tool", "skill", "rule"]
Claims = Mapping[tuple[ItemKind, str], str]
"""Who claims something that no plugin registered: an id, by the item's kind and name."""

_NOBODY = (None, "application")


class InventoryItem(Frozen, frozen=True):
    """One part of a prompt. `tokens`, which count towards its `section`'s, are null if only running it could tell."""

    kind: ItemKind
    name: str
    plugin_id: str | None
    tokens: int | None
    section: str | None = None
    files: tuple[str, ...] = ()


class Holding(Frozen, frozen=True):
    id: str
    items: list[InventoryItem]


class Inventory(Frozen, frozen=True):
    """The parts of a prompt. `tokens` is the sum of the sections and the tools."""

    plugins: list[Holding]
    unattributed: list[InventoryItem]
    tokens: int
    notices: list[str]


def inventory(preview: Preview, launch: Launch, claims: Claims) -> Inventory:
    context = preview.prompt(launch)
    owned: dict[str | None, list[InventoryItem]] = {}
    for item in _items(preview, launch, context):
        owner = claims.get((item.kind, item.name)) if item.plugin_id in _NOBODY else item.plugin_id
        owned.setdefault(owner, []).append(item.replace(plugin_id=owner))
    whole = sum(item.tokens or 0 for items in owned.values() for item in items if item.section is None)
    plugins = [Holding(id, owned[id]) for id in sorted(filter(None, owned))]
    return Inventory(plugins, owned.get(None, []), whole, context.notices)


def _items(preview: Preview, launch: Launch, context: ContextFile) -> Iterator[InventoryItem]:
    sent = {section.id for section in context.sections}
    for section in context.sections:
        yield InventoryItem("section", section.id, section.plugin_id, section.tokens, files=tuple(section.files))
    for group in launch.tool_groups:
        if notes := group.rendered(preview.active.tools):
            yield InventoryItem("toolGroup", group.id, None, tokens(notes) if "tools" in sent else 0, "tools")
    for tool in context.tools:
        owner = preview.active.tools[tool.name][0].plugin.id
        yield InventoryItem("tool", tool.name, owner, tokens_as_json(tool))
    for kind in ("skill", "rule"):
        for entry in preview.library.all(kind):
            size = tokens(entry.listing) if f"{kind}s" in sent else 0
            yield InventoryItem(kind, entry.name, entry.plugin.id, size, f"{kind}s", (str(entry.path),))
