"""`inbox.…`: what agents have proposed. Only the person can call these."""

import builtins
from collections.abc import Iterable

from harness_core.api.table import method
from harness_core.errors import NotFound
from harness_core.features.inbox.inbox import Evidence, Inbox, Item, ItemHandler, Kind
from harness_core.host.features import FeatureHooks
from harness_core.storage.damage import skipping_damage
from hookspecs.diffs import unified_lines
from hookspecs.frozen import Frozen


class ItemView(Frozen, frozen=True):
    """An item that waits, for the `reason` given. Only `inbox.show` fills in `diff`."""

    id: str
    kind: Kind
    title: str
    created_at: str
    by: str
    agent_id: str | None
    run_id: str | None
    reason: str
    evidence: Evidence | None
    diff: str | None = None
    user_id: str | None = None


class Accepted(Frozen, frozen=True):
    """An item that was accepted. `target` is the path of the page that was written, or the new plugin's id."""

    id: str
    kind: Kind
    target: str


class InboxMethods:
    """`harness.inbox`: reading, accepting and rejecting proposals."""

    def __init__(self, inbox: Inbox, features: FeatureHooks) -> None:
        self._inbox = inbox
        self._features = features

    @method
    def show(self, id: str, *, user_id: str | None = None) -> ItemView:
        """An item, with a diff of what accepting it would change now."""
        self._check_user(id, user_id)
        item = self._inbox.get(id)
        return _view(item).replace(diff=_diff(self._handler(item.kind).preview(item)))

    @method
    def accept(self, id: str) -> Accepted:
        """Accept an item, and make its change. A plugin must then still be trusted and attached."""
        return self._inbox.accept(id, lambda item: Accepted(id, item.kind, self._handler(item.kind).accept(item)))

    @method
    def reject(self, id: str, *, user_id: str | None = None) -> None:
        """Drop an item."""
        self._check_user(id, user_id)
        self._inbox.reject(id)

    @method
    def list(self, *, user_id: str | None = None) -> builtins.list[ItemView]:
        """The items that wait, oldest first: all, or one user's."""
        return [_view(item) for item in self._inbox.waiting(user_id)]

    def _check_user(self, id: str, user_id: str | None) -> None:
        """Raise unless the item is this user's. Another's, a damaged one and none at all get the same words."""
        if user_id is None:
            return
        with skipping_damage():
            item = self._inbox.find(id)
            if item and item.author.caller.user_id == user_id:
                return
        raise NotFound(f"There is no waiting item {id[:200]!r}.")

    def _handler(self, kind: Kind) -> ItemHandler:
        handler: ItemHandler = self._features.inbox_handler(kind=kind)
        return handler


def _view(item: Item) -> ItemView:
    author = item.author
    return ItemView(
        item.id,
        item.kind,
        item.title,
        item.created_at,
        item.by,
        author.caller.agent_id,
        author.run_id,
        item.reason,
        item.evidence,
        user_id=author.caller.user_id,
    )


def _diff(files: Iterable[tuple[str, str | None, str | None]]) -> str:
    """A unified diff of each file's text before and after. None is no file."""
    lines: list[str] = []
    for path, before, after in files:
        old, new = "/dev/null" if before is None else f"a/{path}", "/dev/null" if after is None else f"b/{path}"
        hunks = unified_lines(_lines(before), _lines(after))
        lines += [f"--- {old}", f"+++ {new}", *hunks] if hunks else [f"=== {path}"]
    return "\n".join(lines)


def _lines(text: str | None) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
