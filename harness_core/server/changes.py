"""Which of a host's caches have gone stale. The files tell, so it does not matter who changed them."""

import threading
from collections.abc import Callable

from harness_core.storage.files import Stamp, stamp
from harness_core.storage.roots import Roots

_WHAT_IS_ON = ("plugins", "skills", "commands", "prompt", "apps", "models")

_IN_DATA = {
    "config/settings.toml": _WHAT_IS_ON,
    "config/plugin-attachments.json": _WHAT_IS_ON,
    "plugins": _WHAT_IS_ON,
    "config/profiles": ("prompt",),
    "config/AGENTS.md": ("prompt",),
    "config/SYSTEM.md": ("prompt",),
    "registry/skills": ("plugins", "skills", "commands", "prompt"),
    "registry/prompts": ("plugins", "skills", "commands"),
    "registry/rules": ("plugins", "skills", "prompt"),
    "wiki/.history/log.jsonl": ("memory", "wiki", "prompt"),
    "inbox": ("inbox",),
    "runs": ("history",),
    "sessions": ("sessions",),
}
_IN_STATE = {
    "plugin-trust.json": _WHAT_IS_ON,
    "installed": _WHAT_IS_ON,
    "extensions": _WHAT_IS_ON,
    "plugin-grants.json": ("plugins",),
    "plugin-pauses.json": ("plugins",),
    "approvals.json": ("approvals",),
    "running": ("sessions", "history"),
    "connections.json": ("apps", "plugins"),
    "broker.json": ("secrets",),
    "accounts/accounts.json": ("accounts", "models"),
    "accounts/audit.jsonl": ("accounts",),
    "marketplaces.json": ("marketplaces",),
    "marketplaces": ("marketplaces",),
}
_UNSEEN = {"plugins.configure": "plugins", "apps.login": "apps"} | {
    f"sessions.{name}": "sessions" for name in ("forget", "rewind", "undoRewind", "rename")
}
"""Methods that may change none of those files."""

_READS = (".list", ".get", ".show", ".search", ".preview", ".events")
"""Looking would take longer than these methods do."""


class ChangeNotifier:
    """Tells a host which topics have changed. A topic is a group of methods, whose results may now differ."""

    def __init__(self, roots: Roots, tell: Callable[[str], None]) -> None:
        places = ((roots.data, _IN_DATA), (roots.state, _IN_STATE))
        self._topics = {str(root / path): topics for root, paths in places for path, topics in paths.items()}
        self._seen = self._look()
        self._tell = tell
        self._lock = threading.Lock()

    def check(self, after: str = "") -> None:
        """Tell of each topic that has changed since the last look. `after` is a method that has just run."""
        if after.endswith(_READS):
            return
        with self._lock:
            before, self._seen = self._seen, self._look()
            stale = {_UNSEEN[after]} if after in _UNSEEN else set()
            if before != self._seen:
                stale.update(*(self._topics[path] for path in before if before[path] != self._seen[path]))
            for topic in sorted(stale):
                self._tell(topic)

    def _look(self) -> dict[str, Stamp | None]:
        return {path: _stamp_if_readable(path) for path in self._topics}


def _stamp_if_readable(path: str) -> Stamp | None:
    try:
        return stamp(path)
    except OSError:
        return None
