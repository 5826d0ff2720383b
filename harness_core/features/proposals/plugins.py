"""Checking a proposed plugin, and making its folder once the person accepts. Nothing here trusts or attaches."""

import keyword
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import tomlkit

from harness_core.errors import Conflict, UsageError
from harness_core.features.authors import Author
from harness_core.features.inbox.inbox import Inbox, Item
from harness_core.features.proposals import File
from harness_core.plugins.manifest import ENTRY_POINT_GROUP
from harness_core.plugins.plugin import plugin_id
from harness_core.plugins.registry import PluginRegistry
from harness_core.storage.files import staged, write_atomic
from harness_core.storage.roots import Roots
from hookspecs import Context
from hookspecs.frozen import Frozen

MAX_FILES = 64
MAX_SIZE = 512 << 10
MAX_DESCRIPTION = 500

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,63}")
_PATH = re.compile(r"(?:\w[\w.-]{0,63}/){0,5}\w[\w.-]{0,63}", re.ASCII)
_NOT_SOURCE = re.compile(r"\.(?:py[cod]|pth|so|dylib)\Z|(?:\A|/)__pycache__/", re.IGNORECASE)
_RESERVED = {"application", "harness_core", "harness_host", "hookspecs", "msgspec", "pluggy", "src", "workspace"}


class Proposal(Frozen, frozen=True):
    name: str
    description: str
    files: list[File]

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")

    def contents(self) -> dict[str, str]:
        """Every file of the project. The agent's all lie in the package, and `pyproject.toml` is ours."""
        project = {
            "name": self.name,
            "version": "0.1.0",
            "description": self.description,
            "entry-points": {ENTRY_POINT_GROUP: {self.name: self.module}},
        }
        files = {f"{self.module}/{file.path}": file.content for file in self.files}
        return {"pyproject.toml": tomlkit.dumps({"project": project}), **files}


class ProposedPlugins:
    """Puts an agent's plugin in the Inbox, and writes its folder once it is accepted."""

    def __init__(self, roots: Roots, registry: PluginRegistry, inbox: Inbox) -> None:
        self._inbox = inbox
        self._data_root = roots.data
        self._catalog = registry.catalog

    def propose(self, name: str, description: str, files: Sequence[File], ctx: Context) -> str:
        author = Author(ctx.caller, ctx.run_id or "")
        own = [file for file in files if file.path.removeprefix("./").lower() != "pyproject.toml"]
        proposal = _checked(name, description, own)
        self._check_free(proposal.name)
        title, reason = f"{proposal.name}: {proposal.description}", "Only a person can add a plugin."
        item = self._inbox.propose("plugin", title, proposal, author, reason)
        note = " Your pyproject.toml was left out: the harness writes its own." if len(own) < len(files) else ""
        return f"Proposed as {item.id}. Nothing runs until the person accepts, trusts and attaches it.{note}"

    def preview(self, item: Item) -> Iterator[tuple[str, None, str]]:
        proposal = _proposal_in(item)
        return ((f"plugins/{proposal.name}/{path}", None, text) for path, text in proposal.contents().items())

    def accept(self, item: Item) -> str:
        proposal = _proposal_in(item)
        folder = self._data_root / "plugins" / proposal.name
        files = {path: text.encode() for path, text in proposal.contents().items()}
        with staged(folder.parent) as staging:
            if not _holds(folder, files):  # as it does after an attempt that was cut short
                self._check_free(proposal.name)
                for path, content in files.items():
                    write_atomic(staging / proposal.name / path, content)
        return proposal.name

    def _check_free(self, id: str) -> None:
        if id in self._catalog.discover() or os.path.lexists(self._data_root / "plugins" / id):
            raise Conflict(f"There is already a plugin {id}, and a proposal never replaces one. It needs another name.")


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    with suppress(OSError):
        return files == {str(one.relative_to(folder)): one.read_bytes() for one in folder.rglob("*") if one.is_file()}
    return False


def _proposal_in(item: Item) -> Proposal:
    proposal = item.change_as(Proposal)
    return _checked(proposal.name, proposal.description, proposal.files)


def _checked(name: str, description: str, files: Sequence[File]) -> Proposal:
    if not _NAME.fullmatch(name):
        raise UsageError("A plugin's name starts with a letter and has up to 64 letters, digits and hyphens.")
    if len(description) > MAX_DESCRIPTION or not (description := " ".join(description.split())).isprintable():
        raise UsageError(f"The description is plain text of up to {MAX_DESCRIPTION} characters.")
    if len(files) > MAX_FILES or sum(len(file.content.encode()) for file in files) > MAX_SIZE:
        raise UsageError(f"A proposal has at most {MAX_FILES} files, of {MAX_SIZE >> 10} KiB in all.")
    files = sorted((file.replace(path=file.path.removeprefix("./")) for file in files), key=lambda file: file.path)
    proposal = Proposal(plugin_id(name), description, files)
    if (module := proposal.module) in _RESERVED or module in sys.stdlib_module_names or keyword.iskeyword(module):
        raise UsageError(f"The name {name} belongs to Python or the harness. Choose another.")
    _check_paths([file.path for file in files])
    return proposal


def _check_paths(paths: list[str]) -> None:
    folders = {str(parent).lower() for path in paths if _PATH.fullmatch(path) for parent in PurePosixPath(path).parents}
    seen = set()
    for path in paths:
        if not _PATH.fullmatch(path) or _NOT_SOURCE.search(path):
            raise UsageError(
                f"{path[:200]!r} cannot be a plugin's file. A path is relative to the package and at most 6 deep, of"
                " letters, digits, '_', '-' and '.', with no hidden or compiled file."
            )
        if path.lower() in seen or path.lower() in folders:
            raise UsageError(f"The path {path} is given twice, or as both a file and a folder.")
        seen.add(path.lower())
    if "__init__.py" not in paths:
        raise UsageError("The files need an __init__.py at the top, which is the plugin's entry.")
