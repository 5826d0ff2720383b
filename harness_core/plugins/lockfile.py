"""`harness.lock`, which pins a set of plugins. It grants nothing by lying somewhere."""

import sys
from pathlib import Path
from shlex import quote
from typing import Any

import msgspec
from blake3 import blake3

from harness_core.errors import NotFound, Stopped, StorageError
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.powers import powers_beyond
from harness_core.plugins.records import Digest, NpmPins, Pin, SourceRef, record_or_blank
from harness_core.plugins.settings import pinnable
from harness_core.plugins.sources import Progress
from harness_core.storage.document import FORMAT_VERSION
from harness_core.storage.files import write_atomic
from harness_core.storage.text import read_toml
from hookspecs.frozen import Frozen

ANY_PLATFORM = "any"
_WITH_SETTINGS = 2
"""The format version of a file that pins settings, npm packages or powers. Any other is at version 1."""

_HEAD = "# Written by `harness plugins lock`. To install these plugins, run: harness plugins sync\n"


class Locked(Frozen, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One plugin's entry in a lock file."""

    version: str = ""
    hashes: dict[str, Digest] = {}
    """The plugin's hash on each platform where it has been locked."""
    source: SourceRef | None = None
    files: str = ""
    """The hash of a workspace's own files. It has `packages` in the place of a source."""
    packages: tuple[SourceRef, ...] = ()
    dependencies: tuple[Pin, ...] = ()
    settings: dict[str, Any] | None = None
    """All but its secrets. One that is not named has its default. None, as in format version 1, pins nothing."""
    npm: NpmPins = {}
    powers: tuple[str, ...] | None = None
    """What it was given when it was locked. None stands for what format version 1 could give."""

    @property
    def hash(self) -> str | None:
        return self.hashes.get(ANY_PLATFORM) or self.hashes.get(platform_tag())

    @property
    def identity(self) -> str:
        """Stands for what is to be installed, on whatever platform."""
        return blake3(msgspec.json.encode(self.replace(hashes={}, settings=None, powers=None))).hexdigest()

    def is_met_by(self, plugin: Plugin) -> bool:
        """On a platform with no hash of its own, the files must be as `sync` left them after checking each digest."""
        if plugin.error or plugin.hash is None:
            return False
        if self.hash:
            return plugin.hash == self.hash
        record = record_or_blank(plugin)
        return (record.locked, record.hash) == (self.identity, plugin.hash)

    def pins(self, plugin: Plugin) -> dict[str, Any]:
        return {} if self.settings is None else dict.fromkeys(pinnable(plugin)) | self.settings


class _Lock(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    plugins: dict[str, Locked] = {}


def read(path: Path) -> dict[str, Locked]:
    if not path.is_file():
        raise NotFound(f"There is no lock file {path}.", "To write one, run: harness plugins lock")
    table = read_toml(path, dict[str, Any], StorageError, limit=16 << 20)
    if isinstance(version := table.get("version"), int) and version not in (FORMAT_VERSION, _WITH_SETTINGS):
        known = f"this harness reads versions {FORMAT_VERSION} and {_WITH_SETTINGS}"
        raise StorageError(f"{path} has format version {version}, and {known}.", "Upgrade the harness.")
    try:
        return msgspec.convert(table, _Lock).plugins
    except msgspec.ValidationError as error:
        raise StorageError(f"Cannot read {path}: {error}.") from error


def write(path: Path, plugins: dict[str, Locked]) -> None:
    import tomlkit

    def laid_out(value: object) -> object:
        if isinstance(value, dict):
            return {key: laid_out(item) for key, item in value.items()}
        if not isinstance(value, tuple):
            return value
        if all(isinstance(item, str) for item in value):
            return tomlkit.item(list(value)).multiline(len(value) > 1)
        return list(map(laid_out, value))

    is_plain = all(each.settings is None and each.powers is None and not each.npm for each in plugins.values())
    version = FORMAT_VERSION if is_plain else _WITH_SETTINGS
    content = laid_out(msgspec.to_builtins(_Lock(version, dict(sorted(plugins.items())))))
    assert isinstance(content, dict)
    write_atomic(path, (_HEAD + tomlkit.dumps(content)).encode())
    path.chmod(0o644)


def platform_tag() -> str:
    """All that decides which of a version's wheels is installed."""
    import platform

    runtime = "".join(platform.libc_ver()) or platform.mac_ver()[0].partition(".")[0]
    return "-".join(filter(None, (sys.implementation.cache_tag, sys.platform, platform.machine(), runtime)))


def locked_plugins(path: Path, found: dict[str, Plugin], progress: Progress) -> dict[str, Plugin]:
    """The plugins that a lock file names, or `Stopped` unless each is in `found` exactly as it was locked."""
    plugins = {}
    for id, entry in read(path).items():
        if id not in found or not entry.is_met_by(found[id]):
            fault = "is not as it was locked" if id in found else "is not installed"
            raise Stopped(f"The turn did not start: {id} {fault}.", f"Run: harness plugins sync {quote(str(path))}")
        if more := powers_beyond(entry.powers, found[id].description):
            fault = f"{id} would get more than when it was locked: {', '.join(more)[:500]}"
            fix = f"Review it, then run: harness plugins lock {quote(str(path))}"
            raise Stopped(f"The turn did not start: {fault}.", fix)
        if entry.settings is None and pinnable(found[id]):
            progress(f"The lock file does not pin the settings of {id}. To pin them, run: harness plugins lock")
        pins = entry.pins(found[id]) | found[id].pinned
        plugins[id] = found[id].replace(pinned=pins, locked_without_powers=entry.powers is None)
    return plugins
