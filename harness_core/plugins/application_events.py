"""`application-events.json`: the events that an application has added to the contract.

They are kept on the device so that the `harness` command, too, can tell a hook for one from a misspelling.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness_core.errors import UsageError
from harness_core.storage.document import Document, Versioned
from harness_core.worker.contract import is_built_in
from hookspecs.markers import PROJECT


class _Declared(Versioned):
    hooks: list[str] = []


class ApplicationEvents:
    """The hooks for the events that applications have declared on this device."""

    def __init__(self, state_dir: Path) -> None:
        self.document = Document(state_dir / "application-events.json", _Declared)

    def hooks(self) -> list[str]:
        return self.document.read().hooks

    def declare(self, specs: Iterable[object]) -> None:
        """Each is an event's name, or a module or class whose functions are marked with `@hookspec`."""
        hooks = {_hook(name) for spec in specs for name in _names(spec)}
        if hooks and not hooks.issubset(self.hooks()):
            with self.document.edit() as declared:
                declared.hooks = sorted(hooks.union(declared.hooks))


def _names(spec: object) -> Iterator[str]:
    if isinstance(spec, str):
        yield spec
    elif hasattr(spec, f"{PROJECT}_spec"):
        yield getattr(spec, "__name__", "")
    elif names := [name for name in dir(spec) if hasattr(getattr(spec, name), f"{PROJECT}_spec")]:
        yield from names
    else:
        raise UsageError(f"{spec!r} is not an event's name, and has no function marked with @hookspec.")


def _hook(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_.]{1,63}", name):
        raise UsageError(f"{name[:100]!r} is not an event's name. Write it like order.shipped.")
    if is_built_in(hook := name.replace(".", "_")):
        raise UsageError(f"{name} is one of the harness's own hooks.")
    return hook
