"""Plugins that run inside the host: the harness's own, and the application's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from harness_core.errors import PluginError, UsageError
from harness_core.plugins.plugin import Description, Plugin, fallback_id, plugin_id
from harness_core.plugins.reading.manifest import ENTRY_POINT_GROUP, MANIFEST, Manifest, with_manifest
from harness_core.storage.text import read_toml
from harness_core.worker.contract import carrier_of
from hookspecs import RegisterTool, hookimpl

DISTRIBUTION = "harness-host"


class _OwnManifest(Manifest, frozen=True):
    """The keys that only the harness's own plugins may use."""

    required: str | None = None
    enabled: bool = True


def own_plugin(id: str, folder: Path, objects: Callable[[], Sequence[object]], version: str = "") -> Plugin:
    manifest = read_toml(folder / MANIFEST, _OwnManifest, PluginError)
    description = with_manifest(Description(id, version=version), manifest)
    return Plugin(
        description, "builtin", folder, objects=objects, required=manifest.required, on_by_default=manifest.enabled
    )


def builtin_plugins() -> Iterator[Plugin]:
    """The entry points of this distribution, and of no other."""
    from importlib_metadata import distribution

    for point in distribution(DISTRIBUTION).entry_points.select(group=ENTRY_POINT_GROUP):
        spec = find_spec(point.module)
        assert spec and spec.origin
        yield own_plugin(point.name, Path(spec.origin).parent, _importer(point.module))


def application_plugins(plugins: Mapping[str, object] | Iterable[object]) -> Iterator[Plugin]:
    """Modules or objects with hooks, each under the id given for it, or else its own name."""
    named = plugins.items() if isinstance(plugins, Mapping) else ((_name(plugin), plugin) for plugin in plugins)
    for name, plugin in named:
        if isinstance(plugin, str | Path):
            raise UsageError(
                f"plugins= takes modules and objects with hooks, not {plugin!r}.",
                "For a folder, use harness.plugins.install(), or sessions.run(plugins=[FOLDER]).",
            )
        id, plugin = plugin_id(name), carrier_of(plugin, {})
        yield Plugin(Description(id, id), "application", objects=[plugin].copy, on_by_default=True)


def tools_plugin(id: str, functions: Sequence[Callable[..., Any]]) -> Plugin:
    """The application's functions as tools. One may carry the options for `register` as its `tool_options`."""

    @hookimpl
    def register_tools(register: RegisterTool) -> None:
        for function in functions:
            register(function, **getattr(function, "tool_options", {}))

    objects = [SimpleNamespace(register_tools=register_tools)]
    return Plugin(Description(id), "application", objects=objects.copy, on_by_default=True)


def _importer(module: str) -> Callable[[], Sequence[object]]:
    return lambda: [import_module(module)]


def _name(plugin: object) -> str:
    return fallback_id(
        plugin.__name__ if isinstance(plugin, ModuleType | FunctionType | type) else type(plugin).__name__
    )
