"""One `policy.toml`: its format, and what it says of a plugin."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

from harness_core.errors import HarnessError, Refused, StorageError
from harness_core.plugins import lockfile
from harness_core.plugins.lockfile import Locked
from harness_core.plugins.plugin import Plugin, plugin_id
from harness_core.plugins.powers import powers_beyond
from harness_core.plugins.records import record_of
from harness_core.plugins.sources.patterns import place_of, source_matches, source_pattern
from harness_core.storage.document import FORMAT_VERSION, check_version
from harness_core.storage.files import CachedFile, storing
from harness_core.storage.text import read_toml
from hookspecs.frozen import Frozen

_MAY_BE_REQUIRED = ("builtin", "library", "installed", "folder")


class _Written(Frozen, frozen=True, forbid_unknown_fields=True):
    version: int = FORMAT_VERSION
    required: tuple[str, ...] = ()
    sources: tuple[str, ...] | None = None
    """None is any."""
    revoked: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    lock: str | None = None
    settings: dict[str, dict[str, Any]] = {}


class PolicyFile(_Written, frozen=True, kw_only=True):
    """What is written, in plain form, with the entries of its lock file."""

    path: Path
    locked: dict[str, Locked] = {}
    damage: str = ""
    """Why it cannot be read. It then allows nothing."""

    @property
    def whom_to_ask(self) -> str:
        return f"Ask whoever keeps {self.path}."

    def summary(self) -> list[str]:
        said = {
            "it requires": self.required,
            "it allows the sources": ("none",) if self.sources == () else self.sources,
            "it revokes": [hash[:12] for hash in self.revoked],
            "it denies": self.deny,
            "it forbids": self.forbid,
            "it trusts the plugins of": [self.lock] if self.lock else (),
            "it pins": [f"{id}.{name}" for id, values in self.settings.items() for name in values],
        }
        return [f"{what} {', '.join(items)}" for what, items in said.items() if items]

    def fix_for(self, id: str, otherwise: str) -> str:
        return f"harness plugins sync {quote(str(self.lock))}" if id in self.locked else otherwise

    def applied(self, plugin: Plugin) -> Plugin:
        id, path, managed = plugin.id, str(self.path), plugin.managed
        entry = self.locked.get(id)
        is_locked = entry is not None and plugin.origin != "run" and entry.is_met_by(plugin)
        refusal, pins = self.ban(plugin), {}
        fix = f"harness plugins {'update' if plugin.origin == 'installed' else 'show'} {id}"
        if entry and is_locked and not powers_beyond(entry.powers, plugin.description):  # or the person must trust it
            managed = managed.replace(trusted_by=path)
            plugin = plugin.replace(locked_without_powers=entry.powers is None)
        if id in self.required:
            if plugin.origin not in _MAY_BE_REQUIRED:
                refusal = f"hidden by another plugin with its id, which the policy {path} does not accept"
            elif entry and not is_locked:
                refusal = refusal or f"not the version that the policy {path} names"
            pins = (entry.pins(plugin) if entry and is_locked else {}) | self.settings.get(id, {})
            managed = managed.replace(required_by=path, pinned_by=managed.pinned_by | dict.fromkeys(pins, path))
        if refusal:
            managed = managed.replace(refusal=refusal, fix="harness doctor" if self.damage else self.fix_for(id, fix))
        return plugin.replace(managed=managed, pinned=plugin.pinned | pins)

    def ban(self, plugin: Plugin) -> str:
        """Why a plugin may neither be installed nor run, if it may not."""
        if not plugin.third_party or (self.sources is None and not self.revoked and not self.damage):
            return ""
        if self.damage:
            return f"held back, since the policy {self.path} is damaged"
        try:
            record = record_of(plugin)
        except StorageError:
            return f"of unknown origin, which the policy {self.path} does not allow"
        parts = [part for part in (record.source, *record.packages) if part]
        hashes = [plugin.hash or "", *(hash for part in parts for hash in (part.files, *part.sha256))]
        if any(hash.startswith(self.revoked) for hash in hashes):
            return f"revoked by the policy {self.path}"
        if self.sources is None:
            return ""
        if plugin.origin == "installed" and (record.source is None or plugin.hash not in (None, record.hash)):
            return f"not as its source gave it, which the policy {self.path} does not allow"
        lies_in = [] if plugin.origin == "installed" else [str(plugin.path)]
        for address in (*lies_in, *(part.pinned for part in parts)):
            if not self._allows(address):
                return f"from {place_of(address)}, which is not among the sources of the policy {self.path}"
        return ""

    def check_source(self, address: str) -> None:
        if not self._allows(address):
            raise Refused(
                f"{place_of(address)} is not among the sources of the policy {self.path}.",
                f"It allows: {', '.join(self.sources or ()) or 'none'}",
            )

    def _allows(self, address: str) -> bool:
        return self.sources is None or any(source_matches(address, pattern) for pattern in self.sources)


class PolicyReader:
    """Reads a policy and its lock file again when either has changed."""

    def __init__(self, path: Path, check_rule: Callable[[str], object]) -> None:
        self._path = path
        self._policy = CachedFile(path, partial(_load, path, check_rule))
        self._locks: dict[str, CachedFile[dict[str, Locked]]] = {}

    def read(self) -> PolicyFile:
        try:
            with storing(self._path):
                if (lock := (file := self._policy.read()).lock) is None:
                    return file
                cached = self._locks.setdefault(lock, CachedFile(Path(lock), partial(lockfile.read, Path(lock))))
                return file.replace(locked=cached.read())
        except HarnessError as error:
            return PolicyFile(path=self._path, damage=error.message)


def _load(path: Path, check_rule: Callable[[str], object]) -> PolicyFile:
    """Whatever would silently do nothing, such as a misspelt key, is an error."""
    written = read_toml(path, _Written, StorageError, "it")
    check_version(written.version, path)
    if not path.read_bytes().strip():  # as a copy or a download that failed leaves it
        raise StorageError("It is empty. A policy that is meant to restrict nothing says: version = 1")
    required = tuple(plugin_id(name.strip()) for name in written.required)
    settings = {plugin_id(name.strip()): values for name, values in written.settings.items()}
    for id in settings.keys() - set(required):
        raise StorageError(f"It pins settings of {id}, which it does not require.")
    for rule in written.deny:
        check_rule(rule)
    if written.lock is not None and (not written.lock.strip() or not written.lock.isprintable()):
        raise StorageError("Its lock must be the path of a lock file.")
    return PolicyFile(
        path=path,
        required=required,
        sources=written.sources and tuple(source_pattern(each, path.parent) for each in written.sources),
        revoked=_words("revoked", written.revoked, r"[0-9a-f]{8,64}", "a hash, or its first 8 digits or more"),
        deny=tuple(rule.strip() for rule in written.deny),
        forbid=_words("forbid", written.forbid, "auto|plan|unconfined", "auto, plan or unconfined"),
        lock=written.lock and os.path.normpath(path.parent / written.lock.strip()),
        settings=settings,
    )


def _words(key: str, given: tuple[str, ...], form: str, meant: str) -> tuple[str, ...]:
    words = tuple(word.strip().lower() for word in given)
    for word in words:
        if not re.fullmatch(form, word):
            raise StorageError(f"In {key}, {word[:100]!r} is not {meant}.")
    return words
