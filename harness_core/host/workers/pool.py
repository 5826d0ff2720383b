"""What all the workers of one harness share: the fork server, the bound on their number, and a watch on their trust."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from harness_core.host.call_context import CallContext
from harness_core.host.ctx_services import Services
from harness_core.host.features import FeatureHooks
from harness_core.host.loaded_plugin import Runtime
from harness_core.host.workers.fork_server import ForkServerClient
from harness_core.host.workers.limit import WorkerLimit
from harness_core.host.workers.slot import Slot
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.storage.forks import in_each_process
from harness_core.worker.registration import Registration

_TOOL_WORKERS = 16
"""Of the plugins without hooks, a turn is expected to call at most this many."""
WATCH_SECONDS = 0.5


class WorkerPool:
    """Gives each plugin in a session its worker. `most` gives the number that all sessions may have together."""

    def __init__(
        self, registry: PluginRegistry, services: Services, features: FeatureHooks, most: Callable[[], int]
    ) -> None:
        self._registry = registry
        self._services = services
        self._features = features
        self._watchdog = _Watchdog()
        self.fork_server = ForkServerClient()
        self.limit = WorkerLimit(most)

    def expect(self, plugins: list[Plugin]) -> int:
        """How many workers a turn with these will start. If a hook is sure to need it, the fork server starts now."""
        registrations = (self._registry.registrations.get(plugin, None) for plugin in plugins)
        if hooked := sum(bool(each and each.hooks) for each in registrations):
            self.fork_server.warm()
        return min(len(plugins), hooked + _TOOL_WORKERS)

    def load(
        self, plugin: Plugin, settings: dict[str, Any], hook_timeout: float, context: CallContext
    ) -> tuple[Runtime, Registration]:
        """A worker starts now only if what the plugin registers is not yet known."""
        # Only here, so that the fork server is already starting while these load.
        from harness_core.host.workers.confinement import Confiner
        from harness_core.host.workers.process import WorkerProcess
        from harness_core.host.workers.runtime import WorkerRuntime

        registry, slot = self._registry, context.resources.keep(("worker", plugin.id), Slot, Slot.vacate)
        shared = registry, Confiner(registry, self._features), self._services, self.fork_server
        start = partial(WorkerProcess, *shared, plugin, settings, hook_timeout, context)
        runtime = WorkerRuntime(plugin, settings, slot, self.limit, start)
        self._watchdog.watch(slot)
        if (registration := registry.registrations.get(plugin, settings)) is None:
            began = time.perf_counter()
            registration = runtime.started(context, hook_timeout).registration
            registry.health.called(plugin.key, "load", time.perf_counter() - began)
            assert registration
        if (worker := slot.worker) and worker.runs(plugin, settings):
            worker.turn = context
            registration = registration.replace(tools=(*registration.tools, *worker.late_tools))
        return runtime, registration

    def close(self) -> None:
        self._watchdog.close()
        self.fork_server.close()


class _Watchdog:
    """Ends the workers that have lost their trust or a permission. Its thread runs while a session has a slot."""

    def __init__(self) -> None:
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._slots = WeakSet[Slot]()
        self._thread: threading.Thread | None = None
        self._changed = threading.Condition()

    def watch(self, slot: Slot) -> None:
        with self._changed:
            self._slots.add(slot)
            if self._thread is None:
                (thread := threading.Thread(target=self._run, name="worker watchdog", daemon=True)).start()
                self._thread = thread

    def close(self) -> None:
        with self._changed:
            thread, self._thread = self._thread, None
            self._changed.notify()
        if thread:
            thread.join()

    def _run(self) -> None:
        while self._sweep():
            pass

    def _sweep(self) -> bool:
        with self._changed:
            if self._changed.wait_for(lambda: self._thread is not threading.current_thread(), WATCH_SECONDS):
                return False
            if not (slots := list(self._slots)):
                self._thread = None
        for slot in slots:
            if worker := slot.worker:
                worker.end_if_disallowed()
        return bool(slots)
