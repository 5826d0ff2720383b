"""Events, for the plugins that are trusted and attached everywhere: at least once, and in order for each."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import msgspec

from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, Interrupted, PluginError, StorageError
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.loaded_plugin import LoadedPlugin, Unavailable
from harness_core.host.outbox import Queue, QueuedEvent
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.plugin import Plugin
from harness_core.storage.document import load
from harness_core.storage.files import locked, storing
from harness_core.storage.forks import in_each_process
from harness_core.worker.contract import hook_types
from harness_core.worker.registration import Registration
from hookspecs import Caller, Event

Audience = dict[str, Registration | None]
"""What each plugin registered. One for which that is not known yet may be listening for anything."""


class EventBus:
    """Stores the event of each write for the plugins that listen, and wakes a deliverer for each of them."""

    def __init__(self, host: PluginHost, application: Iterable[Plugin] = ()) -> None:
        self.outbox = host.outbox
        self._host = host
        self._application = list(application)
        self._found: dict[str, Plugin] = {}
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._deliverers: dict[str, EventDeliverer] = {}
        self._locked: list[tuple[Caller, dict[str, Plugin]]] = []
        self._lock = threading.Lock()
        self._finding = threading.Lock()

    @contextmanager
    def announcing(self, *events: Event, commit_marker: Path, mark: str = "") -> Iterator[None]:
        """Wrap a write that the events tell of. It counts as done once the file `commit_marker` holds `mark`.

        No hook is waited for, so the writer may hold locks, and a hook may write.
        """
        self.outbox.recover()
        audience = self._audience()
        allowed = set(audience)
        for caller, named in self._locked.copy():
            if any(event.caller == caller for event in events):
                audience |= {key: self._host.registry.registrations.get(plugin, None) for key, plugin in named.items()}
                allowed = {*named, *(plugin.key for plugin in self._application if plugin.key in audience)}
        deliveries = [(_queued(event), keys) for event in events if (keys := _listeners(audience, event))]
        try:
            with self.outbox.recording(deliveries, commit_marker, mark) if deliveries else nullcontext():
                yield
        finally:
            with suppress(HarnessError):
                self._wake(allowed.intersection(self.outbox.plugins()) if allowed else ())

    @contextmanager
    def locked_to(self, plugins: Iterable[Plugin], caller: Caller) -> Iterator[None]:
        """In a turn under a lock file its plugins hear of that caller's writes, and other listeners are not woken.

        The lock file's word ends with the turn, so the turn waits for the deliveries that rest on it alone.
        """
        named = {each.key: each for each in plugins if each.hash and each.origin in ("installed", "folder")}
        self._locked.append((caller, named))
        try:
            yield
            with suppress(HarnessError):
                eligibility = self._host.registry.eligibility(Caller())
                self.wait(key for key, plugin in named.items() if eligibility.obstacle(plugin.replace(vouched=False)))
        finally:
            self._locked.remove((caller, named))

    def retry(self, key: str) -> None:
        """Deliver a plugin's parked and waiting events, for one hook limit at most."""
        self.outbox.recover()
        self.outbox.queue(key).unpark()
        self._wake([key])
        self._finish([key])

    def forget(self, key: str) -> None:
        import shutil

        self.outbox.recover()
        self._finish([key], patient=False)
        shutil.rmtree(self.outbox.queue(key).folder, ignore_errors=True)

    def wait(self, only: Iterable[str] | None = None) -> bool:
        """Wait for the deliveries that are under way, for one hook limit at most. True if they are done.

        A hook that calls this does not wait for itself.
        """
        keys = None if only is None else set(only)
        deadline = None
        while busy := [
            each
            for key, each in self._running()
            if (keys is None or key in keys)
            and not each.idle.is_set()
            and each.thread is not threading.current_thread()
        ]:
            deadline = deadline or time.monotonic() + self._host.hook_timeout()
            if not busy[0].idle.wait(deadline - time.monotonic()):
                return False
        return True

    def erase(self, is_about: Callable[[bytes], bool], rewrite: Callable[[str], str]) -> None:
        """Drop the undelivered events about something, rewrite the pages in the others, and empty plugins' logs.

        Deliveries that are under way come first, so that a plugin hears of a deletion, and logs nothing afterwards.
        """
        self.outbox.recover()
        self.wait()
        self.outbox.erase(is_about, rewrite)
        self._host.registry.drop_texts()

    def close(self) -> None:
        self._finish(None)

    def _finish(self, keys: list[str] | None, *, patient: bool = True) -> None:
        """A delivery that takes up the whole wait has timed out, or every later command would wait for it again."""
        handled = {key: deliverer.handled for key, deliverer in self._running()}
        expired = False
        try:
            expired = patient and not self.wait(keys)
        finally:
            with self._lock:
                ending = {
                    key: self._deliverers.pop(key) for key in list(self._deliverers) if keys is None or key in keys
                }
            for key, deliverer in ending.items():
                deliverer.stop(blame=expired and handled.get(key) == deliverer.handled)
            for deliverer in ending.values():
                deliverer.close()

    def _running(self) -> list[tuple[str, EventDeliverer]]:
        with self._lock:
            return list(self._deliverers.items())

    def _audience(self) -> Audience:
        """By what was trusted, with no look at an installed plugin's files: a `changed` one has its events held."""
        host = self._host
        eligibility = host.registry.eligibility(Caller())
        attached = eligibility.attachments.everywhere
        trusted = {key: record.hash for key, record in eligibility.trust.trusted.items() if attached.get(key)}
        for plugin in (*host.registry.catalog.loose(), *host.registry.catalog.managed()):
            if plugin.hash and eligibility.is_on(plugin) and eligibility.trust.state(plugin) == "trusted":
                trusted[plugin.key] = plugin.hash
        audience: Audience = {key: host.registry.registrations.of_hash(key, hash) for key, hash in trusted.items()}
        for plugin in filter(eligibility.is_on, self._application):
            audience[plugin.key] = None
            with suppress(HarnessError):
                audience[plugin.key] = host.known_registration(plugin)
        return audience

    def _wake(self, keys: Iterable[str]) -> None:
        for key in keys:
            if (queue := self.outbox.queue(key)).has_waiting():
                with self._lock:
                    if key not in self._deliverers:
                        self._deliverers[key] = EventDeliverer(self._host, queue, partial(self._find, key))
                    self._deliverers[key].wake()

    def _find(self, key: str) -> Plugin | None:
        plugin = self._read(key)
        for _, named in reversed(self._locked.copy()):
            if plugin and key in named and named[key].hash == plugin.hash:
                return plugin.replace(vouched=True, untrusts=named[key].untrusts, pinned=named[key].pinned)
        return plugin

    def _read(self, key: str) -> Plugin | None:
        catalog = self._host.registry.catalog
        if (known := self._found.get(key)) and (plugin := catalog.again(known)).key == key and not plugin.error:
            return plugin
        with self._finding:
            if known or key not in self._found:
                self._found = catalog.discover()
            return self._found.get(key)


def _hook(event: Event) -> str:
    return event.name.replace(".", "_")


def _queued(event: Event) -> QueuedEvent:
    return QueuedEvent(hook=_hook(event), event=msgspec.to_builtins(event))


def _listeners(audience: Audience, event: Event) -> list[str]:
    hook = _hook(event)
    return [key for key, known in audience.items() if known is None or any(info.hook == hook for info in known.hooks)]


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
        self.thread: threading.Thread | None = None

    def wake(self) -> None:
        with self._lock:
            self._woken = True
            if self.idle.is_set():
                self.idle.clear()
                self.thread = threading.Thread(target=self._run, name="events", daemon=True)
                self.thread.start()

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
                with locked(self._queue.folder, wait=False):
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
