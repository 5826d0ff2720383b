"""Running a third-party plugin, in a worker that is started when needed and killed when it misbehaves."""

import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import msgspec

from harness_core.cancel import CancelToken
from harness_core.errors import PluginError
from harness_core.host.call_context import CallContext
from harness_core.host.ctx_services import Services
from harness_core.host.loaded_plugin import Crash, PluginCall, TimedOut, Unavailable, wrong_result
from harness_core.host.workers.confinement import Confiner
from harness_core.host.workers.connection import SessionConnection, SideChannel, WorkerConnection
from harness_core.host.workers.deadline import Watch, serving
from harness_core.host.workers.fork_server import ForkServerClient
from harness_core.plugins.plugin import Permissions, Plugin
from harness_core.plugins.refusals import Refusals, RefusalView
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.tree import DEPENDENCIES
from harness_core.redaction import Redactor
from harness_core.run_events import PluginNotice
from harness_core.worker import wire
from harness_core.worker.mirror import Mirror
from harness_core.worker.registration import Registration, ToolInfo
from hookspecs import Chunk, ModelError, ToolError

type Connection = WorkerConnection | SideChannel

MAX_REGISTRATION = 4 << 20
_MOST_NOTICES = 3
_EXIT_SECONDS = 5
"""For a worker's `atexit` handlers."""
_ONLY_IN_A_CALL = ("question", "call", "run", "hooks")
"""Services that need the time limit and the cancel token of a call."""


class _WorkerSlot:
    """A plugin's place in a session. It holds at most one worker, which serves one thread at a time."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.connection: WorkerConnection | None = None
        self.loaded: object = None
        self.refusals: list[RefusalView] = []
        """Those that were known when it was last looked, and the size that their record then had."""
        self.refusals_size = 0
        self.registration = Registration()
        self.late_tools: tuple[ToolInfo, ...] = ()
        """Those that its worker has registered since it loaded."""
        self.exit_watch: Callable[[], Watch] | None = None
        self.mirror = Mirror()
        self.latest: CallContext | None = None
        """That of the session's latest turn, in which the plugin's own threads are served."""

    def taken(self, context: CallContext, limit: float) -> Self:
        """For a `with`. The wait is bounded, since two plugins that delegate may each wait for the other's worker."""
        if not self._lock.acquire(blocking=False):
            deadline = context.clock.now() + limit
            while not self._lock.acquire(timeout=0.1):
                context.cancel.check()
                if context.clock.now() > deadline:
                    raise Unavailable(f"was busy with another call for {limit:g} s")
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def close(self) -> None:
        """Let the worker exit in good order, unless it is in a call."""
        try:
            if self.connection and self.loaded and self.exit_watch and self._lock.acquire(blocking=False):
                try:
                    self.connection.hang_up(self.exit_watch())
                finally:
                    self._lock.release()
        finally:
            self.vacate()

    def vacate(self) -> None:
        connection, self.connection, self.loaded, self.mirror = self.connection, None, None, Mirror()
        self.late_tools = ()
        if connection:
            connection.close()


class WorkerRuntime:
    """Calls one third-party plugin, in the worker that the calling session keeps for it."""

    def __init__(
        self,
        plugin: Plugin,
        settings: dict[str, Any],
        registry: PluginRegistry,
        confiner: Confiner,
        services: Services,
        fork_server: ForkServerClient,
        hook_timeout: Callable[[], float],
    ) -> None:
        self._plugin = plugin
        self._settings = settings
        self._registry = registry
        self._breaker = registry.breaker
        self._confiner = confiner
        self._refusals = Refusals.of_plugin(registry.roots, plugin.key)
        self._services = services
        self._fork_server = fork_server
        self._hook_timeout = hook_timeout

    def join(self, context: CallContext) -> None:
        if self._allowed.session:
            self._slot(context).latest = context

    def with_late_tools(self, registration: Registration, context: CallContext) -> Registration:
        slot = context.resources.find(("worker", self._plugin.id))
        is_current = slot and slot.late_tools and slot.loaded and slot.loaded[:2] == (self._plugin.hash, self._settings)
        return registration.replace(tools=(*registration.tools, *slot.late_tools)) if is_current else registration

    def learn(self, context: CallContext) -> Registration:
        """Load the plugin to see what it registers."""
        slot = self._slot(context)
        with slot.taken(context, self._hook_timeout()):
            self._connection(slot, context)
            return slot.registration

    def invoke(self, invocation: PluginCall, context: CallContext) -> Any:
        kind, key, args = invocation[:3]
        slot = self._slot(context)
        if kind == "hook" and key.startswith("run_event/"):
            return self._tell(slot, invocation, context)
        with slot.taken(context, invocation.timeout):
            connection = self._connection(slot, context)
            if kind == "hook" and "request" in args and args["request"].messages:
                with slot.mirror.sending():
                    request = slot.mirror.reduced(args["request"], _conversation_of(context))
                    frame = _frame(wire.Call(kind, key, {"request": request}, context.facts()))
            else:
                frame = _frame(wire.Call(kind, key, args, context.facts()))
            try:
                answer = self._call(connection, frame, invocation, context)
            finally:
                self._tell_of_refusals(slot, context)
        return _decoded(answer, invocation.returns)

    def _tell(self, slot: _WorkerSlot, invocation: PluginCall, context: CallContext) -> None:
        """Call a `run_event` hook, beside whatever call the worker is in."""
        connection = slot.connection
        if not isinstance(connection, SessionConnection) or connection.events.closed or not slot.loaded:
            with slot.taken(context, invocation.timeout):
                connection = self._connection(slot, context)
        if not isinstance(connection, SessionConnection):
            raise Unavailable("has lost the permission session")
        frame = _frame(wire.Call("hook", invocation.key, invocation.args, context.facts()))
        self._call(connection.events, frame, invocation, context)

    def _call(self, connection: Connection, frame: bytes, invocation: PluginCall, context: CallContext) -> msgspec.Raw:
        """Only a failure that costs the worker counts towards a pause."""
        try:
            return self._exchange(connection, frame, context, invocation.timeout, invocation.on_chunk)
        except PluginError as error:
            if connection.closed:
                self._count(invocation.label, error)
            raise
        finally:
            if not connection.closed:
                self._breaker.worked(self._plugin, invocation.label)

    def _tell_of_refusals(self, slot: _WorkerSlot, context: CallContext) -> None:
        """A plugin may go on quietly without what it was refused, so the person hears of each the first time."""
        if (size := self._refusals.size()) != slot.refusals_size:
            shown = self._refusals.shown(self._allowed)
            for refusal in [each for each in shown if each not in slot.refusals][:_MOST_NOTICES]:
                context.emit(PluginNotice(context.redactor.text(f"{self._plugin.id} was not allowed to {refusal}")))
            slot.refusals, slot.refusals_size = shown, size

    @property
    def _allowed(self) -> Permissions:
        return self._registry.grants.effective(self._plugin)

    def _slot(self, context: CallContext) -> _WorkerSlot:
        return context.resources.keep(("worker", self._plugin.id), _WorkerSlot, _WorkerSlot.close)

    def _connection(self, slot: _WorkerSlot, context: CallContext) -> WorkerConnection:
        wanted = self._plugin.hash, self._settings, context.cwd, self._confiner.lasting_terms(self._plugin, context)
        if slot.connection and slot.loaded == wanted and slot.connection.is_ready():
            return slot.connection
        slot.close()
        self._check_trust()
        slot.refusals = self._refusals.shown(allowed := self._allowed)
        id, key = self._plugin.id, self._plugin.key
        if reason := self._breaker.reason(self._plugin):
            raise Unavailable(f"is paused: {reason}", f"Run: harness plugins retry {id}")

        def printed(output: bytes) -> None:
            self._registry.health.log(key, output.decode(errors="replace"), context.redactor.text)

        context.resources.workers.add(id)
        slot.connection = connection = (
            SessionConnection(self._fork_server, printed, partial(self._serve_thread, slot, context))
            if allowed.session
            else WorkerConnection(self._fork_server, printed)
        )
        try:
            slot.registration, slot.loaded = self._register(connection, context), wanted
        except BaseException as error:
            slot.vacate()
            if isinstance(error, PluginError):
                self._count("load", error)
            raise
        slot.exit_watch = partial(self._exit_watch, context, self._confiner.terms(self._plugin, allowed))
        self._breaker.worked(self._plugin, "load")
        self._registry.note_registration(self._plugin, self._settings, slot.registration)
        return connection

    def _exit_watch(self, context: CallContext, terms: object) -> Watch:
        """A worker that has lost its trust or a permission gets no time at all."""

        def check() -> None:
            self._check_trust()
            if self._confiner.terms(self._plugin, self._allowed) != terms:
                raise Unavailable("has other permissions now")

        return Watch(context.after_run(), min(_EXIT_SECONDS, self._hook_timeout()), check)

    def _load_message(self, context: CallContext) -> wire.Load:
        place = self._confiner.confinement(self._plugin, context)
        context.redactor.add_environment(place.environment)
        return wire.Load(
            plugin_id=self._plugin.id,
            version=place.description.version,
            entries=place.description.entries,
            entry_arguments=place.description.entry_arguments,
            import_paths=place.import_paths,
            settings=self._settings,
            data_dir=place.data_dir,
            cwd=str(context.cwd or place.data_dir),
            bounds=place.bounds,
            environment=place.environment,
            python=place.python,
            rewrites=self._allowed.conversation == "write",
            is_checked=self._registry.registrations.get(self._plugin, self._settings) is not None,
        )

    def _register(self, connection: WorkerConnection, context: CallContext) -> Registration:
        load = _frame(self._load_message(context))  # while the fresh worker gets ready
        try:
            answer = self._exchange(connection, load, context, self._hook_timeout())
            if len(answer) > MAX_REGISTRATION:
                raise PluginError(f"registered more than {MAX_REGISTRATION >> 20} MiB")
            return msgspec.json.decode(answer, type=Registration)
        except (ToolError, ModelError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise PluginError(f"could not register: {error}") from error

    def _count(self, what: str, error: PluginError) -> None:
        if not isinstance(error, Unavailable):
            self._breaker.failed(self._plugin, what, error.message[:300])

    def _exchange(
        self,
        connection: Connection,
        frame: bytes,
        context: CallContext,
        timeout: float,
        on_chunk: Callable[[Any], None] | None = None,
    ) -> msgspec.Raw:
        """Send a message and serve the worker until it answers. If this ends any other way, the worker is killed."""
        watch = Watch(context, timeout, self._check_trust)
        try:
            connection.send(frame, watch)
            while not isinstance(answer := connection.receive(watch), (wire.Done, wire.Failed)):
                if isinstance(answer, wire.ServiceRequest):
                    with serving(watch):
                        reply = self._serve(answer, context, is_beside=isinstance(connection, SideChannel))
                    if connection.closed:
                        raise PluginError("died in a nested call")
                    connection.send(reply, watch)
                elif on_chunk:
                    on_chunk(_decoded(answer.value, Chunk))
                    watch.restart()
        except BaseException as error:
            try:
                if isinstance(error, TimedOut) and isinstance(connection, WorkerConnection):
                    error.stack = context.redactor.text(self._in_source(connection.stack()))[:8000]
            finally:
                connection.close()
            raise
        if isinstance(answer, wire.Failed):
            answer.trace = self._in_source(answer.trace)
            raise _raised(answer, context.redactor)
        return answer.value

    def _in_source(self, trace: str) -> str:
        """A traceback with the paths of the files that an author edits, in place of their sealed copies."""
        if self._plugin.origin not in ("run", "folder", "workspace"):
            return trace
        sealed = self._registry.sealed.folder_of(self._plugin)
        return re.sub(rf"{re.escape(str(sealed))}(?!/{DEPENDENCIES})", lambda _: str(self._plugin.path), trace)

    def _serve(self, request: wire.ServiceRequest, context: CallContext, *, is_beside: bool) -> bytes:
        if request.service == "late_tools":
            return _frame(_add_late_tools(self._slot(context), request.args))
        if request.service == "hooks" and not self._slot(context).loaded:
            return _frame(wire.Reply(error="ctx.hooks cannot be used while the plugin loads."))
        try:
            value = self._services.ask(context, self._plugin, request.service, request.args)
        except ToolError as error:
            return _frame(wire.Reply(error=str(error)))
        if request.service == "messages":
            mirror = Mirror() if is_beside else self._slot(context).mirror
            value = mirror.patch(f"stored {_conversation_of(context)}", value)
        return _frame(wire.Reply(value))

    def _serve_thread(self, slot: _WorkerSlot, first: CallContext, request: wire.ServiceRequest) -> bytes:
        self._check_trust()
        if request.service in _ONLY_IN_A_CALL:
            return _frame(wire.Reply(error="That works only until the call that gave this ctx has ended."))
        return self._serve(request, (slot.latest or first).replace(cancel=CancelToken()), is_beside=True)

    def _check_trust(self) -> None:
        if not self._registry.is_trusted(self._plugin):
            refusal = self._registry.policies.read().applied(self._plugin).managed.refusal
            raise Unavailable(f"is {refusal or 'no longer trusted'}")


def _add_late_tools(slot: _WorkerSlot, args: dict[str, Any]) -> wire.Reply:
    try:
        tools = (*slot.late_tools, *msgspec.convert(args, Registration).tools)
    except msgspec.ValidationError as error:
        return wire.Reply(error=f"A tool cannot be registered: {error}")
    if any(tool.replaces for tool in tools) or len(wire.encode(tools)) > MAX_REGISTRATION:
        return wire.Reply(error="A tool that is registered late replaces none, and 4 MiB must hold them all.")
    slot.late_tools = tools
    return wire.Reply()


def _conversation_of(context: CallContext) -> str:
    """A session's own goes on from turn to turn."""
    return f"of {context.run_id}" if context.parent else "of the session"


def _frame(message: wire.Load | wire.Call | wire.Reply) -> bytes:
    try:
        return wire.frame(message)
    except (ValueError, RecursionError) as error:
        raise PluginError(f"could not be called: {error}") from error


def _decoded(value: msgspec.Raw, kind: Any) -> Any:
    try:
        return None if kind is object else msgspec.json.decode(value, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        place = re.search(r" - at `\$\.([\w.\[\]]{1,100})`$", str(error))  # the rest may quote a secret
        raise (PluginError(f"returned a wrong value for {place[1]}") if place else wrong_result(kind)) from error


def _raised(failed: wire.Failed, redactor: Redactor) -> Exception:
    message = redactor.text(failed.message)
    if failed.kind == "crash":
        return Crash(message[:2000], redactor.text(failed.trace)[-8000:])
    if failed.kind == "tool":
        return ToolError(message)
    return ModelError(message, failed.kind, failed.retry_after)
