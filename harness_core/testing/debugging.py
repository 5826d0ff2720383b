"""`pytest --harness-in-process`: a plugin runs from its source in the test's own process, unconfined.

There a debugger can stop it, and coverage can see it. To the gate and to `ctx` it is still a stranger's.
"""

import sys
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from harness_core.host.call_context import CallContext
from harness_core.host.features import core_hookimpl
from harness_core.host.in_process import InProcessRuntime
from harness_core.host.loaded_plugin import PluginCall, Runtime
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins import tree
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.records import record_of
from harness_core.worker.contract import carrier_of, resolve
from harness_core.worker.registration import Registration


class InProcessPlugins:
    """The feature that gives third-party plugins a runtime in the host, in place of a worker."""

    def __init__(self, host: PluginHost, add_path: Callable[[Path], object]) -> None:
        self._host = host
        self._add_path = add_path
        self._runtimes: dict[tuple[str | None, str], InProcessRuntime] = {}
        self._folders: set[str] = set()
        self._earlier = set(sys.modules)

    @core_hookimpl
    def plugin_runtime(self, plugin: Plugin, settings: dict[str, Any]) -> tuple[Runtime, Registration] | None:
        """Other tools' plugins keep their workers, since the Python in them is only our adapter."""
        if plugin.description.entry_arguments or not plugin.description.entries or plugin.origin == "loose":
            return None
        if (key := (plugin.hash, repr(settings))) not in self._runtimes:
            self._runtimes[key] = self._host.in_process.new_runtime(plugin, settings, lambda: self._imported(plugin))
            self._host.registry.note_registration(plugin, settings, self._runtimes[key].registration)
        return _Copying(self._runtimes[key]), self._runtimes[key].registration

    @core_hookimpl
    def harness_closing(self) -> None:
        """The next harness imports them afresh, as a new worker would."""
        for name in sys.modules.keys() - self._earlier:
            if str(getattr(sys.modules[name], "__file__", "")).startswith(tuple(self._folders)):
                del sys.modules[name]

    def _imported(self, plugin: Plugin) -> list[object]:
        assert plugin.path
        origin, about = record_of(plugin).source, plugin.description
        source = Path(origin.address) if origin and Path(origin.address).is_dir() else plugin.path
        for path in about.import_paths:
            dependencies = plugin.dependencies if path.startswith(tree.DEPENDENCIES) else None
            self._add_path(dependencies / Path(path).relative_to(tree.DEPENDENCIES) if dependencies else source / path)
            self._folders.update(str(source / path / entry.split(":")[0].split(".")[0]) for entry in about.entries)
        return [carrier_of(resolve(entry), {}) for entry in about.entries]


class _Copying:
    """A runtime that gives the plugin its own copy of each argument, as a worker does."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def invoke(self, invocation: PluginCall, context: CallContext) -> Any:
        return self._runtime.invoke(invocation.replace(args=deepcopy(invocation.args)), context)
