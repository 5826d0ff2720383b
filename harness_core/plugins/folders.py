"""Folders of skills, prompts and rules that are no packages. Each place is shown and switched as one plugin."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

from harness_core.errors import UsageError
from harness_core.plugins.plugin import CLAUDE_DIALECT, Contribution, Description, Kind, Plugin
from harness_core.storage.names import is_conflict_copy
from harness_core.storage.roots import Roots, StrPath
from harness_core.storage.walk import is_folder

PLACES = ("project-skills", "project-claude", "yours", "home-skills", "builtins")
"""The ids of the places, by precedence: the earlier wins a name. Other plugins come last."""
PROJECT, CLAUDE, YOURS, HOME, BUILTINS = PLACES

MAX_DEPTH = 6
MAX_FOLDERS = 2000

FolderNames = Mapping[Kind, str]
"""The folder that holds each kind."""

_SKILLS: FolderNames = {"skill": "skills"}
_ALL: FolderNames = {"skill": "skills", "prompt": "prompts", "rule": "rules"}
_CLAUDES: FolderNames = {"skill": "skills", "prompt": "commands", "agent": "agents"}
_OWN = Path(__file__).parents[1] / "features/skills/builtins"


def boundary_of(plugin: Plugin) -> Path | None:
    """The folder that a plugin's links may not leave. The person's and the application's own may lead anywhere."""
    return None if plugin.id in (YOURS, HOME, BUILTINS) else plugin.path


class Folders:
    """The places that hold loose skills, prompts and rules. Calling it gives a plugin for each."""

    def __init__(self, roots: Roots, builtins: StrPath | Iterable[StrPath]) -> None:
        self._registry = roots.data / "registry"
        given = [builtins] if isinstance(builtins, str | os.PathLike) else builtins
        self._given = [Path(folder).expanduser().resolve() for folder in given]
        for folder in self._given:
            if not folder.is_dir():
                raise UsageError(f"{folder} is not a folder. Built-ins are a folder with skills/, prompts/ or rules/.")
        self._builtins: Plugin | None = None

    def __call__(self, project: list[Path]) -> Iterator[Plugin]:
        """`project` runs from the top of a repository down to the working folder."""
        yield from _of_project(project)
        yield _Search(self._registry).noting_strays().plugin(YOURS, "Yours", [self._registry], _ALL)
        if os.path.isdir(f"{(home := os.path.expanduser('~/.agents'))}/skills"):
            yield _Search(Path(home)).plugin(HOME, "Skills shared with other tools", [Path(home)], _SKILLS)
        if self._given or self._builtins is None:  # an application's may change while it runs, and ours do not
            folders = [*self._given, _OWN]
            self._builtins = _Search(folders[0]).plugin(BUILTINS, "Built in", folders, _ALL)
        yield self._builtins


def _of_project(folders: list[Path]) -> Iterator[Plugin]:
    """Repositories often have one skill in both places, by a link or a copy. It is used once."""
    taken = set()

    def holding(name: str, names: FolderNames) -> list[Path]:
        tops = (top for top in reversed(folders) if os.path.isdir(f"{top}/{name}"))
        places = (top / name for top in tops if top != Path(os.path.expanduser("~")))
        return [place for place in places if any(os.path.isdir(f"{place}/{inner}") for inner in names.values())]

    if places := holding(".agents", _SKILLS):
        plugin = _Search(folders[0], confined=True).plugin(PROJECT, "This project's skills", places, _SKILLS)
        taken = {item.name for item in plugin.description.contributions}
        yield plugin
    if places := holding(".claude", _CLAUDES):
        plugin = _Search(folders[0], confined=True).plugin(CLAUDE, "This project's .claude", places, _CLAUDES)
        items = tuple(item for item in plugin.description.contributions if _is_wanted(item, taken))
        yield plugin.replace(description=plugin.description.replace(contributions=items, dialect=CLAUDE_DIALECT))


def _is_wanted(item: Contribution, skills: Collection[str]) -> bool:
    return item.name not in skills if item.kind == "skill" else item.name.lower() != "readme"


class _Search:
    """A bounded walk that says what it passes over."""

    def __init__(self, top: Path, *, confined: bool = False) -> None:
        self._top = top
        self._confined = confined
        self._problems: list[str] = []

    def noting_strays(self) -> Self:
        """Name the folders at the top that are not searched, such as Claude Code's `commands/`."""
        _, _, inner = next(self._walk(str(self._top)), ("", [], []))
        for entry in inner:
            if (name := entry.name.lower()) not in _ALL.values() or not os.path.isdir(f"{self._top}/{name}"):
                self._problems.append(f"{entry.path} is not used: only skills/, prompts/ and rules/ are read.")
        return self

    def plugin(self, id: str, title: str, folders: list[Path], names: FolderNames) -> Plugin:
        found: dict[tuple[Kind, str], Contribution] = {}
        for kind, start in ((kind, f"{folder}/{name}") for folder in folders for kind, name in names.items()):
            for name, path in self._skills(start) if kind == "skill" else self._texts(start):
                item = Contribution(kind, name, path.removeprefix(f"{self._top}/"))
                if not path.isprintable():
                    self._problems.append(f"{path!a} is not used: its name is not plain text.")
                elif (first := found.setdefault((kind, name), item)) is not item:
                    self._problems.append(f"{path} is not used: {first.path} has the same name.")
        description = Description(id, title, contributions=tuple(found.values()), problems=tuple(self._problems))
        return Plugin(description, "library", self._top, objects=tuple, on_by_default=True)

    def _skills(self, start: str) -> Iterator[tuple[str, str]]:
        for folder, files, inner in self._walk(start):
            if name := next((name for name in files if name.lower() == "skill.md"), None):
                if folder != start:
                    inner.clear()
                    yield os.path.basename(folder), f"{folder}/{name}"
                else:
                    self._problems.append(f"{folder}/{name} is not used: a skill needs a folder of its own.")
            elif not inner and files and folder != start:
                self._problems.append(f"{folder} is not a skill: it has no SKILL.md.")
            elif folder == start:
                loose = [name for name in files if name.lower().endswith(".md") and name.lower() != "readme.md"]
                self._problems += [f"{folder}/{name} is not a skill: move it to NAME/SKILL.md." for name in loose]

    def _texts(self, start: str) -> Iterator[tuple[str, str]]:
        for folder, files, _ in self._walk(start):
            for path in (f"{folder}/{name}" for name in files):
                if path.lower().endswith(".md"):
                    yield path[len(start) + 1 : -3], path
                else:
                    self._problems.append(f"{path} is not used: its name does not end in .md.")

    def _walk(self, start: str) -> Iterator[tuple[str, list[str], list[os.DirEntry[str]]]]:
        """Each folder, nearest first, with its files' names and the folders in it, which the caller may clear."""
        pending = deque([(start, 0)] if os.path.isdir(start) and self._may_follow(start) else [])
        for _ in range(MAX_FOLDERS):
            if not pending:
                return
            folder, depth = pending.popleft()
            try:
                with os.scandir(folder) as listing:
                    entries = [entry for entry in listing if entry.name[0] != "." and entry.name != "node_modules"]
            except OSError as error:
                self._problems.append(f"Cannot read {folder}: {error.strerror}.")
                continue
            entries.sort(key=lambda entry: entry.name)
            copies = [entry for entry in entries if is_conflict_copy(entry.name)]
            self._problems += [f"{entry.path} is not used: it is a sync tool's conflict copy." for entry in copies]
            entries = [entry for entry in entries if entry not in copies]
            inner = [entry for entry in entries if is_folder(entry)]
            yield folder, [entry.name for entry in entries if not is_folder(entry)], inner
            if inner and depth == MAX_DEPTH:
                self._problems.append(f"{folder} is not searched further: it is {MAX_DEPTH} folders deep.")
            else:
                pending += [(e.path, depth + 1) for e in inner if not e.is_symlink() or self._may_follow(e.path)]
        if pending:
            self._problems.append(f"Only {MAX_FOLDERS} folders of {start} are searched.")

    def _may_follow(self, path: str) -> bool:
        if not self._confined or Path(os.path.realpath(path)).is_relative_to(self._top):
            return True
        self._problems.append(f"{path} is not read: it is a link that leaves {self._top}.")
        return False
