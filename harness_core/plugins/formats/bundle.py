"""A folder in another tool's format while it is being read, and the permissions and cautions inferred for it."""

import os
import posixpath
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path, PurePosixPath
from shlex import join
from typing import Any

import msgspec

from harness_core.errors import PluginError, StorageError
from harness_core.plugins.plugin import Contribution, Description, Kind, Permissions, fallback_id
from harness_core.plugins.servers import variables_used
from harness_core.storage import frontmatter
from harness_core.storage.text import parse_json

ENTRY = ".claude-plugin/entry.json"
"""Written at install: what a marketplace says of the plugin, or only its name, where its own files do not give it."""

NAME = re.compile(r"\w[\w.-]{0,99}")


class Bundle:
    """Readers add contributions and problems here. Only `files`, the ones that are hashed, are ever read."""

    def __init__(self, folder: Path, files: Collection[str]) -> None:
        self.folder = folder
        self.files = files
        self._sorted = sorted(files)
        self.problems: list[str] = []
        self.contributions: dict[tuple[Kind, str], Contribution] = {}
        self.entry = self.json(ENTRY) if ENTRY in files else {}
        self._added: set[tuple[Kind, str]] = set()
        self._pages: dict[str, frontmatter.Markdown] = {}

    def described(self, name: object = None, **fields: Any) -> Description:
        """What was gathered, under the name that the marketplace, the manifest or else the folder gives."""
        id = fallback_id(text(self.entry.get("name")) or text(name) or self.folder.name)
        contributions, problems = tuple(self.contributions.values()), tuple(dict.fromkeys(self.problems))
        return Description(id, contributions=contributions, problems=problems, **fields)

    def read(self, path: str) -> str:
        if self._real(path) not in self.files:
            raise PluginError(f"There is no file {path}, or .gitignore hides it.")
        try:
            return frontmatter.read_text(self.folder / path)
        except StorageError as error:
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
        homes = {PurePosixPath(path).parent for path in paths}
        return (path for path in paths if homes.isdisjoint(PurePosixPath(path).parent.parents))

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
            if name.lower().endswith(".md") and posixpath.basename(path).lower() != "readme.md":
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

    def texts_of(self, command: str) -> Iterator[str]:
        """A command line, and those of the bundle's files that it names."""
        yield command
        for path in _OWN_FILE.findall(command):
            with suppress(PluginError):
                yield self.read(posixpath.normpath(path))

    def _add_page(self, kind: Kind, path: str, *names: str) -> None:
        """A skill or an agent may name itself in its front matter."""
        if page := self.markdown(path):
            if page.problem:
                self.problems.append(f"{path} is used without its settings: {page.problem}.")
            own = page.text("name") if kind in ("skill", "agent") else ""
            self.add_file(kind, path, own if NAME.fullmatch(own) else "", *names)

    def _starting(self, folder: str) -> list[str]:
        if (real := self._real(folder)) == ".":
            return list(self.files) if folder == "." else []
        start, end = (bisect_left(self._sorted, real + after) for after in "/0")  # "0" is the character after "/"
        return [folder + path[len(real) :] for path in self._sorted[start:end]]

    def _real(self, path: str) -> str:
        # A link is among the files, whatever it leads to, so most paths need no look at the disk.
        steps = accumulate(path.split("/"), posixpath.join)
        if not any(step in self.files and os.path.islink(f"{self.folder}/{step}") for step in steps):
            return path
        return os.path.relpath(os.path.realpath(self.folder / path), os.path.realpath(self.folder))


def is_skill(path: str) -> bool:
    return posixpath.basename(path).lower() == "skill.md"


def text(value: object) -> str:
    """A manifest's value where text is expected. A version is often written as a number."""
    return str(value).strip() if type(value) in (str, int, float) else ""


def listed(value: Any) -> list[Any]:
    """A manifest's value where one item or a list is expected."""
    return [] if value is None else value if isinstance(value, list) else [value]


def some(paths: Sequence[str]) -> str:
    """The first few, for a problem."""
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


_GAP = r"""["',\s]{1,6}"""  # a command line, or a list of words in a script
_DOWNLOAD = re.compile(
    rf"(?<![\w.-])(?:npx|pnpx|bunx|uvx|curl|wget|(?:npm|pnpm|yarn|bun){_GAP}(?:dlx|exec|x|i|install|add|ci)"
    rf"|(?:pip3?|pipx|uv|cargo|gem|brew){_GAP}(?:install|sync|tool)|(?:uv|pipx|bun|deno|docker|podman|go){_GAP}run"
    rf"|git{_GAP}clone)(?![\w-])"
)
_WORD = re.compile(r"[\w./-]+")
_OWN_FILE = re.compile(r"""PLUGIN_ROOT(?::-\.)?\}?"?/([\w./-]+\.\w+)(?=["'\s;]|$)""")
_FILE_TEST = re.compile(r"\[ (?:! )?-[efrx] [^\]]{1,300}\]")
_NOT_SCRIPTS = (".md", ".txt", ".json", ".lock")


def with_inferred_permissions(
    description: Description, bundle: Bundle, hooks: Sequence[tuple[str, str]] = ()
) -> Description:
    """Give a bundle the lesser of two fixed sets of permissions that lets it work."""
    description = with_cautions(description, bundle, hooks)
    servers = [item.server for item in description.contributions if item.server]
    permissions = Permissions(env=tuple(sorted(set().union(*map(variables_used, servers)))))
    if not hooks and not any(server.command for server in servers):
        return description.replace(permissions=permissions, asks_for_hosts=True) if servers else description
    note = "It declares no permissions, so it may run programs and change the working folder. Each host asks first."
    return description.replace(
        permissions=permissions.replace(workspace="write", exec=True),
        asks_for_hosts=True,
        cautions=(*description.cautions, note),
    )


def with_cautions(description: Description, bundle: Bundle, hooks: Sequence[tuple[str, str]] = ()) -> Description:
    """Say what it runs and connects to. `hooks` holds each command line, after the event that it runs on."""
    servers = {item.name: item.server for item in description.contributions if item.server}
    runs = [(f"Runs on {event}", line) for event, line in hooks]
    runs += [(f"Starts the server {name}", join((s.command, *s.args))) for name, s in servers.items() if s.command]
    cautions = (
        *(f"{when}: {line}" for when, line in runs),
        *(f"Connects to the server {name}: {server.url}" for name, server in servers.items() if server.url),
        *_downloads(bundle, [line for _, line in runs]),
    )
    named = {posixpath.normpath(path) for _, line in runs for path in _OWN_FILE.findall(_FILE_TEST.sub("", line))}
    missing = [
        f"A command names {path}, which is missing, or .gitignore hides it."
        for path in sorted(named)
        if path not in bundle.files and not bundle.below(path)
    ]
    return description.replace(cautions=tuple(dict.fromkeys(cautions)), problems=(*description.problems, *missing))


def _downloads(bundle: Bundle, lines: Sequence[str]) -> Iterator[str]:
    warning = "May download code that the hash does not cover"
    yield from (f"{warning}: {line}" for line in lines if _DOWNLOAD.search(line))
    named = {word.removeprefix("./").lstrip("/") for line in lines for word in _WORD.findall(line)}
    for path in sorted(named.intersection(bundle.files).union(bundle.below("hooks") if lines else ())):
        with suppress(PluginError):
            script = "" if path.endswith(_NOT_SCRIPTS) else bundle.read(path)
            if found := sorted({re.sub(_GAP, " ", words) for words in _DOWNLOAD.findall(script)}):
                yield f"{warning}: {path} mentions {', '.join(found)}"
