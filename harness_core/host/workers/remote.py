"""Running a third-party plugin, in a worker that is started when needed and killed when it misbehaves."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from harness_core.errors import PluginError
from harness_core.host.occasion import Occasion
from harness_core.host.runtime import Crash, PluginCall, wrong_result
from harness_core.host.sandbox.confinement import confinement_of
from harness_core.host.workers.link import Link
from harness_core.host.workers.serving import serving
from harness_core.plugins.plugin import Plugin
from harness_core.ports.redaction import Redactor
from harness_core.worker import wire
from harness_core.worker.registration import Registration
from hookspecs import Chunk, ModelError, ToolError

if TYPE_CHECKING:
    from harness_core.host.plugin_host import PluginHost

MAX_REGISTRATION = 4 << 20


class Unavailable(PluginError):
    """The plugin may not run now, through no fault of this call."""


class _Seat:
    """A plugin's place in a session. It holds at most one worker, which serves one thread at a time."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.link: Link | None = None
        self.loaded: object = None
        self.registration = Registration()

    @contextmanager
    def taken(self, occasion: Occasion, limit: float) -> Iterator[None]:
        """The wait is bounded, since two plugins that delegate may each be waiting for the other's worker."""
        deadline = occasion.clock.now() + limit
        while not self._lock.acquire(timeout=0.1):
            occasion.interrupt.check()
            if occasion.clock.now() > deadline:
                raise Unavailable(f"was busy with another call for {limit:g} s")
        try:
            yield
        finally:
            self._lock.release()

    def vacate(self) -> None:
        link, self.link = self.link, None
        if link:
            link.close()


class _Watch:
    """Ends a wait at the time limit, on an interrupt, or when the plugin is no longer trusted."""

    def __init__(self, occasion: Occasion, limit: float, check_trust: Callable[[], None]) -> None:
        self._occasion = occasion
        self._limit = limit
        self._check_trust = check_trust
        self.restart()

    def restart(self) -> None:
        self._deadline = self._occasion.clock.now() + self._limit

    def __call__(self) -> None:
        self._occasion.interrupt.check()
        self._check_trust()
        if self._occasion.clock.now() > self._deadline:
            raise PluginError(f"timed out after {self._limit:g} s and was killed")


class Remote:
    def __init__(self, host: "PluginHost", plugin: Plugin, settings: dict[str, Any]) -> None:
        self._host = host
        self._plugin = plugin
        self._settings = settings
        self._pauses = host.shelf.pauses

    def learn(self, occasion: Occasion) -> Registration:
        """Load the plugin to see what it registers."""
        seat = self._seat(occasion)
        with seat.taken(occasion, self._host.hook_timeout()):
            self._link(seat, occasion)
            return seat.registration

    def invoke(self, invocation: PluginCall, occasion: Occasion) -> Any:
        kind, key, args, returns, timeout, on_chunk = invocation
        seat = self._seat(occasion)
        with seat.taken(occasion, timeout):
            link = self._link(seat, occasion)
            frame = _frame(wire.Call(kind, key, args, occasion.facts()))
            try:
                answer = self._exchange(link, frame, occasion, timeout, on_chunk)
            except PluginError as error:
                if link.closed:
                    self._count(invocation.label, error)
                raise
            finally:
                if not link.closed:
                    self._pauses.worked(self._plugin, invocation.label)
        return _decoded(answer, returns)

    def _seat(self, occasion: Occasion) -> _Seat:
        return occasion.resources.keep(("worker", self._plugin.id), _Seat, _Seat.vacate)

    def _link(self, seat: _Seat, occasion: Occasion) -> Link:
        wanted = self._plugin.hash, self._settings, occasion.cwd, self._host.shelf.grants.effective(self._plugin)
        if seat.link and seat.loaded == wanted and seat.link.is_ready():
            return seat.link
        seat.vacate()
        self._check_trust()
        host, id, key = self._host, self._plugin.id, self._plugin.key
        if reason := self._pauses.reason(self._plugin):
            raise Unavailable(f"is paused: {reason}", f"Run: harness plugins retry {id}")
        load = _frame(self._load_message(occasion))
        seat.link = link = Link(
            host.forker, lambda output: host.health.log(key, output.decode(errors="replace"), occasion.redactor.text)
        )
        try:
            seat.registration, seat.loaded = self._register(link, load, occasion), wanted
        except BaseException as error:
            seat.vacate()
            if isinstance(error, PluginError):
                self._count("load", error)
            raise
        self._pauses.worked(self._plugin, "load")
        host.registered(self._plugin, self._settings, seat.registration)
        return link

    def _load_message(self, occasion: Occasion) -> wire.Load:
        place = confinement_of(self._host.shelf, self._plugin, occasion.cwd)
        occasion.redactor.add_environment(place.environment)
        return wire.Load(
            plugin_id=self._plugin.id,
            version=place.description.version,
            entries=place.description.entries,
            entry_arguments=place.description.entry_arguments,
            import_paths=place.import_paths,
            settings=self._settings,
            data_dir=place.data_dir,
            cwd=str(occasion.cwd or place.data_dir),
            sandbox=place.sandbox,
            environment=place.environment,
        )

    def _register(self, link: Link, load: bytes, occasion: Occasion) -> Registration:
        try:
            answer = self._exchange(link, load, occasion, self._host.hook_timeout())
            if len(answer) > MAX_REGISTRATION:
                raise PluginError(f"registered more than {MAX_REGISTRATION >> 20} MiB")
            return msgspec.json.decode(answer, type=Registration)
        except (ToolError, ModelError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise PluginError(f"could not register: {error}") from error

    def _count(self, what: str, error: PluginError) -> None:
        if not isinstance(error, Unavailable):
            self._pauses.failed(self._plugin, what, error.message[:300])

    def _exchange(
        self,
        link: Link,
        frame: bytes,
        occasion: Occasion,
        timeout: float,
        on_chunk: Callable[[Any], None] | None = None,
    ) -> msgspec.Raw:
        """Send a message and serve the worker until it answers. If this ends any other way, the worker is killed."""
        watch = _Watch(occasion, timeout, self._check_trust)
        try:
            link.send(frame, watch)
            while not isinstance(answer := link.receive(watch), wire.Done | wire.Failed):
                if isinstance(answer, wire.Request):
                    with serving(watch):
                        reply = self._serve(answer, occasion)
                    if link.closed:
                        raise PluginError("died in a nested call")
                    link.send(_frame(reply), watch)
                elif on_chunk:
                    on_chunk(_decoded(answer.value, Chunk))
                    watch.restart()
        except BaseException:
            link.close()
            raise
        if isinstance(answer, wire.Failed):
            raise _raised(answer, occasion.redactor)
        return answer.value

    def _serve(self, request: wire.Request, occasion: Occasion) -> wire.Reply:
        try:
            return wire.Reply(self._host.services.ask(occasion, self._plugin, request.service, request.args))
        except ToolError as error:
            return wire.Reply(error=str(error))

    def _check_trust(self) -> None:
        if self._host.shelf.trust.read().state(self._plugin) != "trusted":
            raise Unavailable("is no longer trusted")


def _frame(message: wire.Load | wire.Call | wire.Reply) -> bytes:
    try:
        return wire.frame(message)
    except (ValueError, RecursionError) as error:
        raise PluginError(f"could not be called: {error}") from error


def _decoded(value: msgspec.Raw, kind: Any) -> Any:
    try:
        return None if kind is object else msgspec.json.decode(value, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise wrong_result(kind) from error


def _raised(failed: wire.Failed, redactor: Redactor) -> Exception:
    message = redactor.text(failed.message)
    if failed.kind == "crash":
        return Crash(message[:2000], redactor.text(failed.trace)[-8000:])
    if failed.kind == "tool":
        return ToolError(message)
    return ModelError(message, failed.kind, failed.retry_after)
