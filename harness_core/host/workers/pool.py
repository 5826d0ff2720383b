"""What all the workers of one harness share: the fork server, and the bound on their number."""

from collections.abc import Callable
from typing import Any

from harness_core.host.call_context import CallContext
from harness_core.host.ctx_services import Services
from harness_core.host.features import FeatureHooks
from harness_core.host.loaded_plugin import Runtime
from harness_core.host.workers.fork_server import ForkServerClient
from harness_core.host.workers.limit import WorkerLimit
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.worker.registration import Registration

_TOOL_WORKERS = 16
"""Of the plugins without hooks, a turn is expected to call at most this many."""


class WorkerPool:
    """`most` gives the number of workers that all sessions together may have."""

    def __init__(
        self, registry: PluginRegistry, services: Services, features: FeatureHooks, most: Callable[[], int]
    ) -> None:
        self._registry = registry
        self._services = services
        self._features = features
        self._fork_server = ForkServerClient()
        self.limit = WorkerLimit(most)

    def expect(self, plugins: list[Plugin]) -> int:
        """How many workers a turn with these will start. If a hook is sure to need it, the fork server starts now."""
        registrations = (self._registry.registrations.get(plugin, None) for plugin in plugins)
        if hooked := sum(bool(each and each.hooks) for each in registrations):
            self._fork_server.warm()
        return min(len(plugins), hooked + _TOOL_WORKERS)

    def load(
        self, plugin: Plugin, settings: dict[str, Any], hook_timeout: float, context: CallContext
    ) -> tuple[Runtime, Registration]:
        # Only here, so that the fork server is already starting while these load.
        from harness_core.host.workers.confinement import Confiner
        from harness_core.host.workers.runtime import WorkerRuntime

        needs = self._registry, Confiner(self._registry, self._features), self._services, self._fork_server, self.limit
        runtime = WorkerRuntime(plugin, settings, hook_timeout, *needs)
        return runtime, runtime.join(context)

    def close(self) -> None:
        self._fork_server.close()
