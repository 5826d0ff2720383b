"""Which of a host's caches have gone stale. The files tell, so it does not matter who changed them."""

import threading
from collections import defaultdict
from collections.abc import Callable
from importlib import import_module

from harness_core.api.discovery import in_features
from harness_core.storage.files import Stamp, stamp
from harness_core.storage.roots import Roots

_WHAT_IS_ON = (
    "data/config/settings.toml",
    "data/config/plugin-attachments.json",
    "data/plugins",
    "state/plugin-trust.json",
    "state/installed",
    "state/extensions",
)
"""The files that decide which plugins are on. A change to any of them is the cause "plugins"."""

_CHANGES = {
    "plugins": ("plugins", "commands", "prompt", "models"),
    "data/config/profiles": ("prompt",),
    "data/config/AGENTS.md": ("prompt",),
    "data/config/SYSTEM.md": ("prompt",),
    "data/sessions": ("sessions",),
    "state/running": ("sessions",),
    "state/plugin-grants.json": ("plugins",),
    "state/plugin-pauses.json": ("plugins",),
    "state/approvals.json": ("approvals",),
    "state/accounts/accounts.json": ("accounts", "models"),
    "state/accounts/audit.jsonl": ("accounts",),
    "state/marketplaces.json": ("marketplaces",),
    "state/marketplaces": ("marketplaces",),
    "plugins.configure": ("plugins",),
    "sessions.forget": ("sessions",),
}
"""The topics that each cause makes stale. A cause is a change to a path, or a method that may change no such path.

A feature adds to this with `CHANGES` in its `__init__.py`.
"""

_READS = (".list", ".get", ".show", ".search", ".preview", ".events")
"""Looking would take longer than these methods do."""


class ChangeNotifier:
    """Tells a host which topics have changed. A topic is a group of methods, whose results may now differ."""

    def __init__(self, roots: Roots, tell: Callable[[str], None]) -> None:
        self._topics = _topics_by_cause()
        folders = {"data": roots.data, "state": roots.state}
        parts = ((cause, *cause.split("/", 1)) for cause in self._topics if "/" in cause)
        self._paths = {cause: str(folders[root] / path) for cause, root, path in parts}
        self._seen = self._look()
        self._tell = tell
        self._lock = threading.Lock()

    def check(self, after: str = "") -> None:
        """Tell of each topic that has changed since the last look. `after` is a method that has just run."""
        if after.endswith(_READS):
            return
        with self._lock:
            before, self._seen = self._seen, self._look()
            causes = [after, *(cause for cause in before if before[cause] != self._seen[cause])]
            for topic in sorted({topic for cause in causes for topic in self._topics.get(cause, ())}):
                self._tell(topic)

    def _look(self) -> dict[str, Stamp | None]:
        return {cause: _stamp_if_readable(path) for cause, path in self._paths.items()}


def _topics_by_cause() -> dict[str, set[str]]:
    features = (import_module(f"harness_core.features.{name}") for name in in_features("__init__"))
    found: defaultdict[str, set[str]] = defaultdict(set)
    for changes in (_CHANGES, *(vars(feature).get("CHANGES", {}) for feature in features)):
        for cause, topics in changes.items():
            found[cause].update(topics)
    return dict.fromkeys(_WHAT_IS_ON, found["plugins"]) | found


def _stamp_if_readable(path: str) -> Stamp | None:
    try:
        return stamp(path)
    except OSError:
        return None
