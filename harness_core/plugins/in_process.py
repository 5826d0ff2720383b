"""The plugins that run inside the host: the harness's own, and the application's."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import msgspec

from harness_core.errors import PluginError, StorageError, UsageError
from harness_core.plugins.manifest import ENTRY_POINT_GROUP, MANIFEST, Manifest, with_manifest
from harness_core.plugins.plugin import Contribution, Description, Permissions, Plugin, fallback_id, plugin_id
from harness_core.storage.document import Document, Versioned, save
from harness_core.storage.files import Stamp, is_settled, stamp
from harness_core.storage.text import read_toml
from harness_core.worker.contract import carrier_of
from hookspecs import RegisterTool, hookimpl

DISTRIBUTION = "harness-host"

type Objects = Callable[[], Sequence[object]]


class _OwnManifest(Manifest, frozen=True):
    """The keys that only the harness's own plugins may use."""

    required: str | None = None
    enabled: bool = True
    agents: tuple[str, ...] = ()
    """The files in its `agents/`. They are named so that start-up lists no folder."""


class _Own(Versioned):
    """Finding and parsing these would be a twentieth of a short command. It holds while the `stamps` do."""

    stamps: dict[str, Stamp | None] = {}
    entry_points: dict[str, tuple[str, str]] = {}
    """The id and the module, by folder."""
    manifests: dict[str, _OwnManifest] = {}
    """By folder."""


def own_plugins(state_dir: Path, features: Mapping[Path, Objects]) -> Iterator[Plugin]:
    """The entry points of this distribution and of no other, and then the features in these folders."""
    cache = Document(state_dir / "cache/own-plugins.json", _Own, cache=True)
    own, folders = cache.read(), list(map(str, features))
    is_current = __file__ in own.stamps and list(own.manifests) == [*own.entry_points, *folders]
    if not is_current or any(stamp(path) != known for path, known in own.stamps.items()):
        started, own = time.time_ns(), _read_own(folders)
        if all(each and is_settled(each[-1], started) for each in own.stamps.values()):
            with suppress(StorageError):
                save(cache.path, own, durable=False)
    for folder, (id, module) in own.entry_points.items():
        yield _own_plugin(id, Path(folder), own.manifests[folder], partial(lambda name: [import_module(name)], module))
    for path, objects in features.items():
        yield _own_plugin(path.name.replace("_", "-"), path, own.manifests[str(path)], objects)


def _read_own(features: list[str]) -> _Own:
    from importlib.util import find_spec

    from importlib_metadata import Distribution, distribution

    from hookspecs.programs import trusted_modules

    places = list(filter(os.path.isdir, trusted_modules()))  # any other would be tried as a zip file
    ours = next(iter(Distribution.discover(name=DISTRIBUTION, path=places)), None) or distribution(DISTRIBUTION)
    points = {}
    for point in ours.entry_points.select(group=ENTRY_POINT_GROUP):
        spec = find_spec(point.module)
        assert spec and spec.origin
        points[os.path.dirname(spec.origin)] = point.name, point.module
    files = {folder: Path(folder, MANIFEST) for folder in (*points, *features)}
    manifests = {folder: read_toml(file, _OwnManifest, PluginError) for folder, file in files.items()}
    watched = __file__, ours.locate_file(""), *files.values()  # an install changes the folder of the distributions
    return _Own(stamps={str(path): stamp(str(path)) for path in watched}, entry_points=points, manifests=manifests)


def _own_plugin(id: str, folder: Path, manifest: _OwnManifest, objects: Objects) -> Plugin:
    agents = tuple(Contribution("agent", name.removesuffix(".md"), f"agents/{name}") for name in manifest.agents)
    description = with_manifest(Description(id, contributions=agents), manifest)
    return Plugin(
        description, "builtin", folder, objects=objects, required=manifest.required, on_by_default=manifest.enabled
    )


def application_plugins(plugins: Mapping[str, object] | Iterable[object]) -> Iterator[Plugin]:
    """Modules or objects with hooks, each under the id given for it, or else its own name.

    One may carry its `[permissions]` table as `harness_permissions`.
    """
    named = plugins.items() if isinstance(plugins, Mapping) else ((_name(plugin), plugin) for plugin in plugins)
    for name, plugin in named:
        if isinstance(plugin, str | Path):
            raise UsageError(
                f"plugins= takes modules and objects with hooks, not {plugin!r}.",
                "For a folder, use harness.plugins.install(), or sessions.run(plugins=[FOLDER]).",
            )
        id, plugin = plugin_id(name), carrier_of(plugin, {})
        try:
            permissions = msgspec.convert(getattr(plugin, "harness_permissions", {}), Permissions)
        except msgspec.ValidationError as error:
            raise UsageError(f"The harness_permissions of {id} are wrong: {error}.") from error
        about = Description(id, id, permissions=permissions)
        yield Plugin(about, "application", objects=[plugin].copy, on_by_default=True)


def tools_plugin(id: str, functions: Sequence[Callable[..., Any]]) -> Plugin:
    """The application's functions as tools. One may carry the options for `register` as its `tool_options`."""

    @hookimpl
    def register_tools(register: RegisterTool) -> None:
        for function in functions:
            register(function, **getattr(function, "tool_options", {}))

    objects = [SimpleNamespace(register_tools=register_tools)]
    return Plugin(Description(id), "application", objects=objects.copy, on_by_default=True)


def _name(plugin: object) -> str:
    return fallback_id(
        plugin.__name__ if isinstance(plugin, ModuleType | FunctionType | type) else type(plugin).__name__
    )
