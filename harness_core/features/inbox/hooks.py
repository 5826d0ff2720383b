"""How the Inbox joins in: it drops the proposals of a session or a user that is forgotten."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from harness_core.agent.forgetting import Forgotten, has_field
from harness_core.host.features import core_hookimpl
from harness_core.storage.roots import Roots

if TYPE_CHECKING:
    from harness_core.features.inbox.inbox import Inbox


class InboxHooks:
    """The Inbox's part in forgetting."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots

    @core_hookimpl
    def forget_runs(self, run_ids: Collection[str]) -> None:
        if run_ids:
            self._inbox().erase(has_field("runId", run_ids))

    @core_hookimpl
    def export_user(self, user_id: str) -> Mapping[str, object]:
        return {"inbox": self._inbox().waiting(user_id)}

    @core_hookimpl
    def forget_users(self, users: Forgotten) -> None:
        self._inbox().erase(users.covers_json)

    def _inbox(self) -> Inbox:
        from harness_core.features.inbox.inbox import Inbox

        return Inbox(self._roots)
