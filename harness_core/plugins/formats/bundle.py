"""A plugin's folder while it is being read."""

import os
import posixpath
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import PluginError, StorageError
from harness_core.plugins.plugin import Contribution, Description, Kind, McpServer, fallback_id
from harness_core.plugins.tree import steps
from harness_core.storage import frontmatter
from harness_core.storage.text import parse_json
from harness_core.worker import adapters

ENTRY = ".claude-plugin/entry.json"
"""Written at install: what a marketplace says of the plugin, or only its name, where its own files do not give it."""

ADAPTERS = os.path.dirname(adapters.__file__)
"""The import path of the entries that stand in for other tools' code."""

NAME = re.compile(r"\w[\w.-]{0,99}")


class Bundle:
    """A plugin's files, with the contributions, cautions and problems that its format's reader finds in them.

    Only `files`, the ones that are hashed, are ever read.
    """

    def __init__(self, folder: Path, files: Collection[str], name: str = "") -> None:
        self.folder = folder
        self.files = frozenset(files)
        self._name = name or folder.name
        self._sorted = sorted(files)
        self.problems: list[str] = []
        self.cautions: list[str] = []
        self.contributions: dict[tuple[Kind, str], Contribution] = {}
        self.entry = self.json(ENTRY) if ENTRY in self.files else {}
        self._added: set[tuple[Kind, str]] = set()
        self._pages: dict[str, frontmatter.Markdown] = {}

    @property
    def servers(self) -> dict[str, McpServer]:
        return {item.name: item.server for item in self.contributions.values() if item.server}

    def id_for(self, name: object) -> str:
        """The plugin's id: from its marketplace's name for it, or else this one, or else the folder's."""
        return fallback_id(text(self.entry.get("name")) or text(name) or self._name)

    def completed(self, description: Description) -> Description:
        """The description with all that was found."""
        return description.replace(
            contributions=(*description.contributions, *self.contributions.values()),
            cautions=tuple(dict.fromkeys((*description.cautions, *self.cautions))),
            problems=tuple(dict.fromkeys((*self.problems, *description.problems))),
        )

    def read(self, path: str) -> str:
        """`PluginError` is a fault of the file's, which a reader may pass over. The system's own stays an `OSError`."""
        if self._real(path) not in self.files:
            raise PluginError(f"There is no file {path}, or .gitignore hides it.")
        try:
            return frontmatter.read_text(self.folder / path)
        except StorageError as error:
            if isinstance(cause := error.__cause__, OSError) and cause.errno:  # or a guard could lose its hooks
                raise cause from None
            raise PluginError(error.message.replace(f"{self.folder}/", "")) from error

    def json(self, path: str) -> dict[str, Any]:
        try:
            return parse_json(self.read(path), dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            raise PluginError(f"Cannot read {path}: {error}.") from error

    def inside(self, path: object, key: str) -> str | None:
        """A path that a manifest gives under `key`, in plain form. A wrong one is a problem."""
        if not isinstance(path, str) or path.startswith("/") or posixpath.normpath(path).split("/")[0] == "..":
            self.problems.append(f"The {key} path {path!r} is not inside the plugin, so it is not used.")
        elif (plain := posixpath.normpath(path)) in self.files or self.below(plain):
            return plain
        else:
            self.problems.append(f"The {key} path {path} is missing, or .gitignore hides it.")
        return None

    def below(self, folder: str) -> list[str]:
        """The files below a folder, which may be a link, as may the folders directly in it."""
        found = self._starting(folder)
        depth = 0 if folder == "." else folder.count("/") + 1
        links = [path for path in found if path.count("/") == depth and os.path.isdir(f"{self.folder}/{path}")]
        return sorted({*found}.difference(links).union(*map(self._starting, links)))

    def skills_in(self, folder: str) -> Iterator[str]:
        """Each `SKILL.md` at or below a folder. One inside another skill is just a file of that skill."""
        paths = [path for path in self.below(folder) if is_skill(path) and "node_modules" not in path.split("/")]
        homes = set(map(posixpath.dirname, paths))
        return (path for path in paths if homes.isdisjoint(["", *steps(path)][:-2]))

    def add_all_skills(self) -> list[str]:
        """Add the skills wherever they lie, and give their paths."""
        paths = list(self.skills_in("."))
        # Repositories often keep a copy of their skills in a hidden folder for each tool.
        shown = [path for path in paths if not path.startswith(".")] or paths
        self.add_skills(shown)
        if rest := sorted({path.partition("/")[0] + "/" for path in set(paths) - set(shown)}):
            self.problems.append(f"The skills in {', '.join(rest)} are not used. Install such a folder by itself.")
        return shown

    def add_skills(self, paths: Iterable[str]) -> None:
        for path in paths:
            place = posixpath.dirname(path) if is_skill(path) else path.removesuffix(".md")
            names = [posixpath.basename(place), place.replace("/", ":")] if place else []
            self._add_page("skill", path, *names, text(self.entry.get("name")), "skill")

    def add_markdown(self, kind: Kind, place: str) -> None:
        """Add one Markdown file, or those below a folder, where `a/b.md` is named `a:b`."""
        is_file = place in self.files and place.lower().endswith(".md")
        for path in [place] if is_file else self.below(place):
            name = posixpath.basename(path) if is_file else posixpath.relpath(path, place).replace("/", ":")
            if is_page(path):
                self._add_page(kind, path, name[:-3], path[:-3].replace("/", ":"))

    def add_file(self, kind: Kind, path: str, *names: str) -> None:
        """Add a file once, under the first of the names that is free."""
        if (kind, real := self._real(path)) not in self._added:
            self._added.add((kind, real))
            free = (name for name in names if name and (kind, name) not in self.contributions)
            self.add(Contribution(kind, "-".join(next(free, names[-1]).split()), path))

    def add(self, item: Contribution) -> None:
        if (first := self.contributions.setdefault((item.kind, item.name), item)) != item:
            self.problems.append(f"The {item.kind} {item.name} in {item.path} is left out: {first.path} has that name.")

    def markdown(self, path: str) -> frontmatter.Markdown | None:
        """None, and a problem, if the file cannot be read."""
        try:
            if path not in self._pages:
                self._pages[path] = frontmatter.parse(self.read(path))
        except PluginError as error:
            self.problems.append(error.message)
        return self._pages.get(path)

    def _add_page(self, kind: Kind, path: str, *names: str) -> None:
        """A skill or an agent may name itself in its front matter."""
        if page := self.markdown(path):
            if page.problem:
                self.problems.append(f"{path} is used without its settings: {page.problem}.")
            own = page.text("name") if kind in ("skill", "agent") else ""
            self.add_file(kind, path, own if NAME.fullmatch(own) else "", *names)

    def _starting(self, folder: str) -> list[str]:
        if (real := self._real(folder)) == ".":
            return self._sorted if folder == "." else []
        start, end = (bisect_left(self._sorted, real + after) for after in "/0")  # "0" is the character after "/"
        return [folder + path[len(real) :] for path in self._sorted[start:end]]

    def _real(self, path: str) -> str:
        # A link is among the files, whatever it leads to, so most paths need no look at the disk.
        if not any(step in self.files and os.path.islink(f"{self.folder}/{step}") for step in steps(path)):
            return path
        return os.path.relpath(os.path.realpath(self.folder / path), os.path.realpath(self.folder))


def is_skill(path: str) -> bool:
    return posixpath.basename(path).lower() == "skill.md"


def is_page(path: str) -> bool:
    return path.lower().endswith(".md") and posixpath.basename(path).lower() != "readme.md"


def text(value: object) -> str:
    """A manifest's value where text is expected. A version is often written as a number."""
    return str(value).strip() if type(value) in (str, int, float) else ""


def listed(value: Any) -> list[Any]:
    """A manifest's value where one item or a list is expected."""
    return [] if value is None else value if isinstance(value, list) else [value]


def npm_dependencies(package: dict[str, Any]) -> dict[str, str]:
    """What a `package.json` asks npm to fetch, which is not what the package holds already."""
    wanted, bundled = package.get("dependencies"), package.get("bundleDependencies", package.get("bundledDependencies"))
    ranges = wanted.items() if isinstance(wanted, dict) and bundled is not True else ()
    return {name: text(version) or "*" for name, version in ranges if name not in listed(bundled)}


def some(paths: Sequence[str]) -> str:
    """The first few, for a problem."""
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")
