"""Bringing one plugin its stored events, in a thread of its own."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, Interrupted, PluginError, StorageError
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.loaded_plugin import LoadedPlugin, Revoked, Unavailable
from harness_core.host.outbox import Queue, QueuedEvent
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.plugin import Plugin
from harness_core.storage.document import load
from harness_core.storage.files import locked, storing
from harness_core.worker.contract import hook_types
from hookspecs import Caller, Event


class EventDeliverer:
    """The thread that works through one plugin's queue. `find` gives the plugin as its files are now, if any."""

    def __init__(self, host: PluginHost, queue: Queue, find: Callable[[], Plugin | None]) -> None:
        self._host = host
        self._queue = queue
        self._find = find
        self._resources = SessionResources()
        self._cancel = CancelToken()
        self._lock = threading.Lock()
        self._woken = False
        self.idle = threading.Event()
        self.idle.set()
        self.handled = 0
        self._thread: threading.Thread | None = None

    @property
    def can_be_awaited(self) -> bool:
        """Whether it is at work, in another thread than the caller's."""
        return not self.idle.is_set() and self._thread is not threading.current_thread()

    def wake(self) -> None:
        with self._lock:
            self._woken = True
            if self.idle.is_set():
                self.idle.clear()
                self._thread = threading.Thread(target=self._run, name="events", daemon=True)
                self._thread.start()

    def stop(self, *, blame: bool) -> None:
        """End the delivery that is under way. With `blame` it has timed out; otherwise it waits for another process."""
        self._cancel.cancel(PluginError("timed out and was killed") if blame else None)

    def close(self) -> None:
        self.idle.wait(1)  # an application's own hook cannot be cut short
        self._resources.close()

    def _run(self) -> None:
        try:
            while self._is_due():
                with suppress(HarnessError):  # what is not delivered stays in the queue
                    self._drain()
                self._host.registry.health.flush()
        except BaseException:
            self.idle.set()
            raise

    def _is_due(self) -> bool:
        with self._lock:
            woken, self._woken = self._woken, False
            if not woken:
                self.idle.set()
            return woken

    def _drain(self) -> None:
        """One process at a time delivers to a plugin. While another does, this one waits for the queue to empty."""
        while self._queue.has_waiting() and self._runnable():
            try:
                with suppress(Revoked), locked(self._queue.folder, wait=False):
                    if not all(map(self._deliver, self._queue.waiting())):
                        return
            except BlockingIOError:
                self._cancel.sleep(0.05)

    def _runnable(self) -> Plugin | None:
        plugin = self._find()
        locked_in = [plugin.key] if plugin and plugin.vouched and plugin.origin != "loose" else []
        eligibility = self._host.registry.eligibility(Caller(), chosen=locked_in)
        return plugin if plugin and eligibility.is_on(plugin) and not eligibility.obstacle(plugin) else None

    def _deliver(self, path: Path) -> bool:
        """False if the plugin may not run now, so that this event and the later ones are held."""
        self._cancel.check()
        if (plugin := self._runnable()) is None:
            return False
        try:
            queued = load(path, QueuedEvent)
            event: Event = msgspec.convert(queued.event, hook_types(queued.hook)["event"])
        except (StorageError, msgspec.ValidationError, AttributeError, KeyError) as error:
            self._queue.park(path, f"This harness cannot read the event: {error}")
            return True
        loaded = self._host.activate(plugin, CallContext(self._resources, event.caller, cancel=self._cancel))
        if plugin.third_party and not plugin.description.entries:  # so that no more events are kept for it
            self._host.registry.registrations.put(plugin, {}, loaded.registration)
        if failure := _call(loaded, queued.hook, event):
            self._queue.park(path, failure)
        else:
            with storing(path):
                path.unlink(missing_ok=True)
        self.handled += 1
        return True


def _call(loaded: LoadedPlugin, hook: str, event: Event) -> str | None:
    """Why the event must be parked, if one of the plugin's functions for it failed."""
    failure = None
    for info in (info for info in loaded.registration.hooks if info.hook == hook):
        try:
            loaded.call_hook(info, {"event": event})
        except Unavailable, Interrupted:
            raise
        except HarnessError as error:
            failure = failure or str(error)
    return failure
