"""Events, for the plugins that are trusted and attached everywhere: at least once, and in order for each."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from harness_core.errors import HarnessError
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.plugin import Plugin
from harness_core.storage.forks import in_each_process
from harness_core.worker.registration import Registration
from hookspecs import Caller, Event

if TYPE_CHECKING:
    from harness_core.host.event_delivery import EventDeliverer
    from harness_core.host.outbox import Outbox

type Audience = dict[str, Registration | None]
"""What each plugin registered. One for which that is not known yet may be listening for anything."""


class EventBus:
    """Stores the event of each write for the plugins that listen, and wakes a deliverer for each of them."""

    def __init__(self, host: PluginHost, application: Iterable[Plugin] = ()) -> None:
        self._host = host
        self._application = list(application)
        self._found: dict[str, Plugin] = {}
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._deliverers: dict[str, EventDeliverer] = {}
        self._locked: list[tuple[Caller, dict[str, Plugin]]] = []
        self._lock = threading.Lock()
        self._finding = threading.Lock()

    @cached_property
    def _outbox(self) -> Outbox:
        from harness_core.host.outbox import Outbox

        return Outbox(self._host.registry.roots)

    @contextmanager
    def announcing(self, *events: Event, commit_marker: Path, mark: str = "") -> Iterator[None]:
        """Wrap a write that the events tell of. It counts as done once the file `commit_marker` holds `mark`.

        No hook is waited for, so the writer may hold locks, and a hook may write.
        """
        audience, to_wake = self._audience_of(events)
        heard = [(event, keys) for event in events if (keys := _listeners(audience, event))]
        if not (heard or os.path.exists(self._host.registry.roots.state / "outbox")):
            yield  # no plugin has ever listened
            return
        self._outbox.recover()
        try:
            with self._outbox.recording(heard, commit_marker, mark) if heard else nullcontext():
                yield
        finally:
            with suppress(HarnessError):
                self._wake(to_wake.intersection(self._outbox.plugins()))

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
        self._outbox.recover()
        self._outbox.queue(key).unpark()
        self._wake([key])
        self._finish([key])

    def forget(self, key: str) -> None:
        self._outbox.recover()
        self._finish([key], patient=False)
        self._outbox.queue(key).delete()

    def wait(self, only: Iterable[str] | None = None) -> bool:
        """Wait for the deliveries that are under way, for one hook limit at most. True if they are done.

        A hook that calls this does not wait for itself.
        """
        keys, deadline = None if only is None else set(only), None
        while busy := [each for key, each in self._running() if (keys is None or key in keys) and each.can_be_awaited]:
            deadline = deadline or time.monotonic() + self._host.hook_timeout()
            if not busy[0].idle.wait(deadline - time.monotonic()):
                return False
        return True

    def erase(self, is_about: Callable[[bytes], bool], rewrite: Callable[[str], str]) -> None:
        """Drop the undelivered events about something, rewrite the pages in the others, and empty plugins' logs.

        Deliveries that are under way come first, so that a plugin hears of a deletion, and logs nothing afterwards.
        """
        self._outbox.recover()
        self.wait()
        self._outbox.erase(is_about, rewrite)
        self._host.registry.drop_texts()

    def close(self) -> None:
        self._finish(None)

    def _finish(self, keys: list[str] | None, *, patient: bool = True) -> None:
        """Wait for deliveries, and end them. One that takes the whole wait has timed out, so no later command waits."""
        handled = {key: deliverer.handled for key, deliverer in self._running()}
        expired = False
        try:
            expired = patient and not self.wait(keys)
        finally:
            with self._lock:
                ended = self._deliverers.keys() & (self._deliverers if keys is None else keys)
                ending = {key: self._deliverers.pop(key) for key in ended}
            for key, deliverer in ending.items():
                deliverer.stop(blame=expired and handled.get(key) == deliverer.handled)
            for deliverer in ending.values():
                deliverer.close()

    def _running(self) -> list[tuple[str, EventDeliverer]]:
        with self._lock:
            return list(self._deliverers.items())

    def _audience_of(self, events: Iterable[Event]) -> tuple[Audience, set[str]]:
        """Whom these are stored for, and the keys of those that may be woken."""
        audience = self._audience()
        to_wake = set(audience)
        for caller, named in self._locked.copy():
            if any(event.caller == caller for event in events):
                audience |= {key: self._host.registry.registrations.get(plugin, None) for key, plugin in named.items()}
                to_wake = {*named, *(plugin.key for plugin in self._application if plugin.key in audience)}
        return audience, to_wake

    def _audience(self) -> Audience:
        """Who listens, by what was trusted. No installed files are read: a `changed` plugin has its events held."""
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
            if (queue := self._outbox.queue(key)).has_waiting():
                from harness_core.host.event_delivery import EventDeliverer

                with self._lock:
                    if key not in self._deliverers:
                        self._deliverers[key] = EventDeliverer(self._host, queue, partial(self._find, key))
                    self._deliverers[key].wake()

    def _find(self, key: str) -> Plugin | None:
        """The plugin as its files are now, with a lock file's word for it while a turn under one lasts."""
        plugin = self._read(key)
        for _, named in reversed(self._locked.copy()):
            if plugin and key in named and named[key].hash == plugin.hash:
                return plugin.replace(vouched=True, untrusts=named[key].untrusts, pinned=named[key].pinned)
        return plugin

    def _read(self, key: str) -> Plugin | None:
        catalog, known = self._host.registry.catalog, self._found.get(key)
        plugin = catalog.again(known) if known else None
        if plugin and plugin.key == key and not plugin.error:
            return plugin
        with self._finding:
            if known or key not in self._found:
                self._found = catalog.discover()
            return self._found.get(key)


def _listeners(audience: Audience, event: Event) -> list[str]:
    hook = event.name.replace(".", "_")
    return [key for key, known in audience.items() if known is None or any(info.hook == hook for info in known.hooks)]
