"""`harness.lock`: the sources, exact versions and hashes of a set of plugins. By lying somewhere it grants nothing."""

import sys
from pathlib import Path

import msgspec
from blake3 import blake3

from harness_core.errors import NotFound, StorageError
from harness_core.plugins.installing.record import Pin, record_of
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.sources.job import Digest, Source
from harness_core.storage.document import FORMAT_VERSION, check_version
from harness_core.storage.files import write_atomic
from harness_core.storage.text import read_toml
from hookspecs.frozen import Frozen

LOCK_FILE = "harness.lock"
ANY_PLATFORM = "any"

_HEAD = "# Written by `harness plugins lock`. To install these plugins, run: harness plugins sync\n"


class Locked(Frozen, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    version: str = ""
    hashes: dict[str, Digest] = {}
    """The plugin's hash on each platform where it has been locked."""
    source: Source | None = None
    files: str = ""
    """The hash of a workspace's own files. It has `packages` in the place of a source."""
    packages: tuple[Source, ...] = ()
    dependencies: tuple[Pin, ...] = ()

    @property
    def hash(self) -> str | None:
        return self.hashes.get(ANY_PLATFORM) or self.hashes.get(platform())

    @property
    def identity(self) -> str:
        """Stands for what is to be installed, on whatever platform."""
        return blake3(msgspec.json.encode(self.replace(hashes={}))).hexdigest()

    def is_met_by(self, plugin: Plugin) -> bool:
        """On a platform with no hash of its own, the files must be as `sync` left them after checking each digest."""
        if plugin.hash is None or self.hash:
            return plugin.hash is not None and plugin.hash == self.hash
        record = record_of(plugin)
        return (record.locked, record.hash) == (self.identity, plugin.hash)


class _Lock(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    plugins: dict[str, Locked] = {}


class _Version(msgspec.Struct):
    version: int


def read(path: Path) -> dict[str, Locked]:
    if not path.is_file():
        raise NotFound(f"There is no lock file {path}.", "To write one, run: harness plugins lock")
    try:
        lock = read_toml(path, _Lock, StorageError, limit=16 << 20)
    except StorageError:
        check_version(read_toml(path, _Version, StorageError, limit=16 << 20).version, path)
        raise
    check_version(lock.version, path)
    return lock.plugins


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

    content = laid_out(msgspec.to_builtins(_Lock(FORMAT_VERSION, dict(sorted(plugins.items())))))
    assert isinstance(content, dict)
    write_atomic(path, (_HEAD + tomlkit.dumps(content)).encode())
    path.chmod(0o644)


def platform() -> str:
    """All that decides which of a version's wheels is installed."""
    import platform as system

    runtime = "".join(system.libc_ver()) or system.mac_ver()[0].partition(".")[0]
    return "-".join(filter(None, (sys.implementation.cache_tag, sys.platform, system.machine(), runtime)))
