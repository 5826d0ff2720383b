"""Readable names for the application's ids."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Protocol

from harness_core.errors import log_current
from harness_core.storage.document import Document, Versioned
from hookspecs.frozen import Frozen

NameKind = Literal["agent", "actor", "project"]


class Directory(Protocol):
    def name(self, kind: NameKind, id: str) -> str | None:
        """What people call it. With None, or if this raises, the id is written."""


class _Project(Frozen, frozen=True):
    id: str
    name: str


class _Projects(Versioned):
    projects: list[_Project] = []


class Names:
    """What `directory.set` was given, then the application's directory or, without one, `projects.json`."""

    def __init__(self, data_root: Path, directory: Directory | None) -> None:
        self._projects = Document(data_root / "projects.json", _Projects, ours=False)
        self._directory = directory
        self._given: dict[NameKind, dict[str, str]] = {}

    def set(self, kind: NameKind, names: Mapping[str, str]) -> None:
        self._given[kind] = dict(names)

    def name(self, kind: NameKind, id: str) -> str | None:
        """On one line, since it is written into prompts and logs."""
        try:
            name = self._given.get(kind, {}).get(id) or self._look_up(kind, id)
            return " ".join((name or "").split())[:200] or None
        except Exception:
            log_current(f"The directory failed on the {kind} {id}")
            return None

    def _look_up(self, kind: NameKind, id: str) -> str | None:
        if self._directory is not None:
            return self._directory.name(kind, id)
        projects = self._projects.read().projects if kind == "project" else ()
        return next((project.name for project in projects if project.id == id), None)
