"""Events, for the plugins that are trusted and attached everywhere: at least once, and in order for each."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from harness_core.errors import HarnessError
from harness_core.host.events.outbox import PendingWrite, QueuedEvent
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.eligibility import Eligibility
from harness_core.plugins.plugin import Plugin
from harness_core.storage.forks import in_each_process
from harness_core.worker.registration import Registration
from hookspecs import Caller, Event

if TYPE_CHECKING:
    from harness_core.host.events.deliverer import EventDeliverer

Audience = dict[str, Registration | None]
"""What each plugin registered. One for which that is not known yet may be listening for anything."""


class EventBus:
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
    def announcing(
        self, *events: Event, commit_marker: Path = Path(), witness: Path | None = None, mark: str = ""
    ) -> Iterator[None]:
        """Wrap a write that the events tell of. It counts as done once the file `witness` exists and holds `mark`.

        No hook is waited for, so the writer may hold locks, and a hook may write.
        """
        self.outbox.recover()
        audience = self._audience()
        allowed = set(audience)
        for caller, named in self._locked.copy():
            if any(event.caller == caller for event in events):
                audience |= {id: self._host.registrations.get(plugin, None) for id, plugin in named.items()}
                allowed = {*named, *(plugin.id for plugin in self._application if plugin.id in audience)}
        letters = [(_letter(event), ids) for event in events if (ids := _listeners(audience, event))]
        intent = PendingWrite(witness=os.fsencode(witness or commit_marker), mark=mark, letters=letters)
        try:
            with self.outbox.recording(intent) if letters else nullcontext():
                yield
        finally:
            with suppress(HarnessError):
                self._wake(allowed.intersection(self.outbox.plugins()) if allowed else ())

    @contextmanager
    def locked_to(self, plugins: Iterable[Plugin], caller: Caller) -> Iterator[None]:
        """In a turn under a lock file its plugins hear of that caller's writes, and other listeners are not woken.

        The lock file's word ends with the turn, so the turn waits for the deliveries that rest on it alone.
        """
        named = {each.id: each for each in plugins if each.hash and each.origin in ("installed", "folder")}
        self._locked.append((caller, named))
        try:
            yield
            with suppress(HarnessError):
                eligibility = Eligibility(self._host.registry, Caller())
                self.wait(id for id, plugin in named.items() if eligibility.obstacle(plugin.replace(vouched=False)))
        finally:
            self._locked.remove((caller, named))

    def retry(self, plugin_id: str) -> None:
        """Deliver a plugin's parked and waiting events, for one hook limit at most."""
        self.outbox.recover()
        self.outbox.queue(plugin_id).unpark()
        self._wake([plugin_id])
        self._finish([plugin_id])

    def forget(self, plugin_id: str) -> None:
        import shutil

        self.outbox.recover()
        self._finish([plugin_id], patient=False)
        shutil.rmtree(self.outbox.queue(plugin_id).folder, ignore_errors=True)

    def wait(self, plugin_ids: Iterable[str] | None = None) -> bool:
        """Wait for the deliveries that are under way, for one hook limit at most. True if they are done.

        A hook that calls this does not wait for itself.
        """
        ids = None if plugin_ids is None else set(plugin_ids)
        deadline = None
        while busy := [
            each
            for id, each in self._running()
            if (ids is None or id in ids) and not each.idle.is_set() and each.thread is not threading.current_thread()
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
        self._host.health.drop_texts()
        self._host.registry.breaker.drop_texts()

    def close(self) -> None:
        self._finish(None)

    def _finish(self, ids: list[str] | None, *, patient: bool = True) -> None:
        """A delivery that takes up the whole wait has timed out, or every later command would wait for it again."""
        handled = {id: deliverer.handled for id, deliverer in self._running()}
        expired = False
        try:
            expired = patient and not self.wait(ids)
        finally:
            with self._lock:
                ending = {id: self._deliverers.pop(id) for id in list(self._deliverers) if ids is None or id in ids}
            for id, deliverer in ending.items():
                deliverer.stop(blame=expired and handled.get(id) == deliverer.handled)
            for deliverer in ending.values():
                deliverer.close()

    def _running(self) -> list[tuple[str, EventDeliverer]]:
        with self._lock:
            return list(self._deliverers.items())

    def _audience(self) -> Audience:
        """By what was trusted, with no look at an installed plugin's files: a `changed` one has its events held."""
        host = self._host
        eligibility = Eligibility(host.registry, Caller())
        attached = eligibility.attachments.everywhere
        trusted = {id: record.hash for id, record in eligibility.trust.trusted.items() if attached.get(id)}
        for plugin in host.registry.catalog.loose():
            if plugin.hash and eligibility.is_on(plugin) and eligibility.trust.state(plugin) == "trusted":
                trusted[plugin.id] = plugin.hash
        audience: Audience = {id: host.registrations.of_hash(id, hash) for id, hash in trusted.items()}
        for plugin in filter(eligibility.is_on, self._application):
            audience[plugin.id] = None
            with suppress(HarnessError):
                audience[plugin.id] = host.known_registration(plugin)
        return audience

    def _wake(self, ids: Iterable[str]) -> None:
        for id in ids:
            if (queue := self.outbox.queue(id)).has_waiting():
                from harness_core.host.events.deliverer import EventDeliverer

                with self._lock:
                    if id not in self._deliverers:
                        self._deliverers[id] = EventDeliverer(self._host, queue, partial(self._find, id))
                    self._deliverers[id].wake()

    def _find(self, id: str) -> Plugin | None:
        plugin = self._read(id)
        for _, named in reversed(self._locked.copy()):
            if plugin and id in named and named[id].hash == plugin.hash:
                return plugin.replace(vouched=True, untrusts=named[id].untrusts)
        return plugin

    def _read(self, id: str) -> Plugin | None:
        catalog = self._host.registry.catalog
        if (known := self._found.get(id)) and (plugin := catalog.again(known)).id == id and not plugin.error:
            return plugin
        with self._finding:
            if known or id not in self._found:
                self._found = catalog.discover()
            return self._found.get(id)


def _hook(event: Event) -> str:
    return event.name.replace(".", "_")


def _letter(event: Event) -> QueuedEvent:
    return QueuedEvent(hook=_hook(event), event=msgspec.to_builtins(event))


def _listeners(audience: Audience, event: Event) -> list[str]:
    hook = _hook(event)
    return [id for id, known in audience.items() if known is None or any(info.hook == hook for info in known.hooks)]
