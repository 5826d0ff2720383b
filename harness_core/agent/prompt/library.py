"""The skills, prompts and rules that reach one caller."""

import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from harness_core.agent.prompt.reading import read_within, stays_in
from harness_core.errors import StorageError
from harness_core.hidden_text import removal_notice, visible, visible_json
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext
from harness_core.plugins.folders import CLAUDE, PLACES, boundary_of
from harness_core.plugins.plugin import Contribution, Kind, Plugin, inert_keys
from harness_core.storage import frontmatter
from harness_core.storage.document import Document, Versioned, save
from harness_core.storage.files import Stamp, is_settled, stamp
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

MAX_DESCRIPTION = 1536
SKILL_HEADING = "[The skill "
_PERSON_ONLY = "disable-model-invocation"
_NARROW_TOOLS = ("tools", "allowed-tools", "disallowedTools")
_OTHER_KINDS: tuple[Kind, ...] = ("prompt", "rule", "agent")


class Header(Frozen, frozen=True, omit_defaults=True):
    """With an `error` the file is left out. `problems` leave it usable. Only a rule's `text` is kept."""

    description: str = ""
    alias: str = ""
    argument_hint: str = ""
    for_model: bool = True
    for_person: bool = True
    text: str = ""
    problems: tuple[str, ...] = ()
    error: str | None = None
    notice: str | None = None
    """That the file has hidden text."""


class _Cache(Versioned):
    installation: Stamp | None = None
    headers: dict[str, tuple[Stamp, Header]] = {}


class Headers:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "cache/headers.json"
        stored = Document(self._path, _Cache, cache=True).read()
        self._cache = stored if stored.installation == stamp(__file__) else _Cache(stamp(__file__))
        self._unsaved = False

    def of(self, plugin: Plugin, item: Contribution, path: Path, read: Callable[[], str]) -> Header:
        try:
            current, known = stamp(path), self._cache.headers.get(key := str(path))
            if known and known[0] == current:
                return known[1]
            looked, header = time.time_ns(), _header(item, path, read(), _runs_hooks(plugin, item, path))
        except (StorageError, OSError) as error:
            return Header(error=str(error))
        if current and is_settled(current[3], looked) and key.isprintable():
            self._cache.headers[key], self._unsaved = (current, header), True
        return header

    def save(self) -> None:
        if self._unsaved:
            self._unsaved = False
            self._cache.headers = {path: known for path, known in self._cache.headers.items() if os.path.exists(path)}
            with suppress(StorageError):
                save(self._path, self._cache, durable=False)


def _parsed(written: str) -> tuple[frontmatter.Markdown, bool]:
    """A file without its hidden text, and whether it had any. Escapes in front matter can make more of it."""
    file = frontmatter.parse(text := visible(written))
    meta = visible_json(file.meta)
    return file.replace(meta=meta), (text, meta) != (written, file.meta)


def _header(item: Contribution, path: Path, text: str, runs_hooks: bool) -> Header:
    file, hides = _parsed(text)
    notice = removal_notice(path, text) if hides else None
    body = file.body.strip()
    described = " ".join(filter(None, (file.text("description"), file.text("when_to_use"))))
    if not body and not (described and item.kind == "skill"):
        return Header(error="It has no text.", notice=notice)
    if item.kind == "agent" and (doubt := _doubt_of_tools(file)):
        return Header(error=f"Its tools are not known, since {doubt}.", notice=notice)
    problems = [f"It is read without its settings: {file.problem}."] if file.problem else []
    if doubt := _doubt_of_model(file):
        problems.append(f"It is kept from the model, since {doubt}.")
    if item.kind == "skill":
        problems += _skill_problems(item.name, file, described)
    if ignored := inert_keys(file, item.kind) + ["hooks"] * bool(file.meta.get("hooks") and not runs_hooks):
        problems.append(f"These are inert here: {', '.join(ignored)}.")
    if item.kind == "rule" and (paths := file.words("paths") or file.words("globs")):
        body = f"This applies to the files {', '.join(paths)}.\n{body}"
    return Header(
        (described or _opening(file.body))[:MAX_DESCRIPTION],
        file.text("name"),
        file.text("argument-hint")[:200],
        not (doubt or file.flag(_PERSON_ONLY)),
        file.flag("user-invocable", True),
        body if item.kind == "rule" else "",
        tuple(problems),
        notice=notice,
    )


def _doubt_of_tools(file: frontmatter.Markdown) -> str | None:
    if isinstance(file.get("disallowedTools"), dict):
        return "its disallowedTools is not a list"
    return next(filter(None, map(file.doubt, _NARROW_TOOLS)), None)


def _doubt_of_model(file: frontmatter.Markdown) -> str | None:
    """Why it is not clear whether the model may use the file."""
    if file.get(_PERSON_ONLY) and file.flag(_PERSON_ONLY, True) != file.flag(_PERSON_ONLY, False):
        return f"its {_PERSON_ONLY} is neither true nor false"
    return file.doubt(_PERSON_ONLY)


def _runs_hooks(plugin: Plugin, item: Contribution, path: Path) -> bool:
    """Whether a plugin that can be trusted runs the hooks in this file's front matter."""
    if plugin.id == CLAUDE:
        return os.path.realpath(path) == str(path)
    handlers = plugin.description.entry_arguments.get("handlers", ())
    return any(handler.get("scope") == f"{item.kind}:{item.name}" for handler in handlers)


def _skill_problems(name: str, file: frontmatter.Markdown, described: str) -> list[str]:
    faults = {
        f"It is known by its folder's name, not as {file.text('name')[:100]!r}.": file.text("name") not in ("", name),
        "It has no description, so its first paragraph is used.": not described,
        f"Its description is cut at {MAX_DESCRIPTION} characters.": len(described) > MAX_DESCRIPTION,
    }
    return [message for message, holds in faults.items() if holds]


def _opening(body: str) -> str:
    """The first paragraph that is no heading, or else the first heading."""
    prose = re.sub(r"^#.*", "", body, flags=re.MULTILINE).strip() or body.strip().lstrip("#")
    return " ".join(prose.partition("\n\n")[0].split())


File = tuple[Plugin, Contribution, Path]


class LibraryEntry(msgspec.Struct, frozen=True):
    name: str
    """What it is called by: its own name or, when another has that, `PLUGIN:NAME`."""
    plugin: Plugin
    item: Contribution
    path: Path
    header: Header

    @property
    def id(self) -> str:
        return self.item.id(self.plugin.id)

    @property
    def listing(self) -> str:
        """All that the prompt holds of it."""
        if self.item.kind == "rule":
            return f"## {self.name}\n{self.header.text}"
        return f"- {self.name}: {self.header.description}" if self.header.for_model else ""


def entries(files: Iterable[File], roots: Roots) -> list[LibraryEntry]:
    """Files of one kind, strongest first, those that cannot be used included."""
    headers, taken, found = Headers(roots.state), set(), []
    for plugin, item, path in sorted(files, key=_strength):
        header = headers.of(plugin, item, path, partial(read_within, path, boundary_of(plugin), roots))
        if (name := _word(item.name)).lower() in taken:
            name = f"{plugin.id}:{name}"
        if name.lower() in taken and not header.error:
            header = header.replace(error=f"Another {item.kind} of {plugin.id} has that name.")
        if not header.error:
            taken.add(name.lower())
        found.append(LibraryEntry(name, plugin, item, path, header))
    headers.save()
    return found


class Library:
    def __init__(
        self, active: ActivePlugins, roots: Roots, context: CallContext, notify: Callable[[str], None]
    ) -> None:
        self._active = active
        self._roots = roots
        self._context = context
        self._notify = notify
        self._usable: dict[Kind, list[LibraryEntry]] = {}

    def all(self, kind: Kind) -> list[LibraryEntry]:
        if kind not in self._usable:
            found = entries(self._active.files(kind), self._roots)
            for entry in found:
                if entry.header.notice:
                    self._notify(entry.header.notice)
                if entry.header.error:
                    self._notify(f"The {kind} {entry.id} is left out. {entry.header.error}")
            self._usable[kind] = [entry for entry in found if not entry.header.error]
        return self._usable[kind]

    def find(self, kind: Kind, name: str) -> LibraryEntry | None:
        """By its name, or else as `PLUGIN:NAME`, `KIND:NAME` or the name in its front matter, in any letter case."""
        name, usable = name.lower(), self.all(kind)
        for entry in usable:
            if entry.name.lower() == name:
                return entry
        for entry in usable:
            others = f"{entry.plugin.id}:{_word(entry.item.name)}", f"{kind}:{entry.name}", entry.header.alias
            if name in map(str.lower, filter(None, others)):
                return entry
        return None

    def holds(self, real: str) -> bool:
        """Whether a resolved path is in the folder of one of the skills."""
        return any(
            stays_in(real, entry.path.parent) and stays_in(real, boundary_of(entry.plugin))
            for entry in self.all("skill")
        )

    def instructs(self, real: str) -> bool:
        """Whether a resolved path is a skill's file, a prompt, a rule or an agent."""
        others = (path for kind in _OTHER_KINDS for _, _, path in self._active.files(kind))
        return self.holds(real) or (real.lower().endswith(".md") and real in map(os.path.realpath, others))

    def page(self, entry: LibraryEntry) -> frontmatter.Markdown:
        return _parsed(read_within(entry.path, boundary_of(entry.plugin), self._roots))[0]

    def file(self, skill: LibraryEntry, path: Path) -> str:
        """One of a skill's other files."""
        written = read_within(path, boundary_of(skill.plugin), self._roots)
        if (text := visible(written)) != written:
            self._notify(removal_notice(path, written))
        return text

    def filled(self, entry: LibraryEntry, args: str | None) -> tuple[str, dict[str, str]]:
        """The text of a file that is used, and its inline commands, each by its placeholder in that text."""
        from harness_core.agent.prompt.template import Template, places_of

        file = self.page(entry)
        settings = next(each.settings for each in self._active.plugins if each.plugin.id == entry.plugin.id)
        places = places_of(entry.plugin, entry.path, self._roots, self._context, settings)
        template = Template(entry.plugin.description.dialect, places, args, file.words("arguments"))
        text = template.expand(file.body)
        if entry.item.kind == "skill":
            text = f"{SKILL_HEADING}{entry.name}. Its paths start at {visible(str(entry.path.parent))}]\n\n{text}"
        return text, template.commands(file.body)


def _strength(file: File) -> tuple[int, str, str]:
    id = file[0].id
    return PLACES.index(id) if id in PLACES else len(PLACES), id, file[1].name


def _word(name: str) -> str:
    """A file's name as one word after a slash: `git/sync` is `git:sync`."""
    return re.sub(r"\s+", "-", visible(name).replace("/", ":"))
