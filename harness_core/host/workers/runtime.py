"""Running a third-party plugin, in a worker that is started when needed and killed when it misbehaves."""

import re
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec

from harness_core.cancel import CancelToken
from harness_core.errors import PluginError
from harness_core.host.call_context import CallContext
from harness_core.host.ctx_services import Services
from harness_core.host.loaded_plugin import Crash, PluginCall, TimedOut, Unavailable, wrong_result
from harness_core.host.workers.confinement import Confiner
from harness_core.host.workers.connection import Channel, WorkerConnection
from harness_core.host.workers.deadline import SERVED, Deadline
from harness_core.host.workers.fork_server import ForkServerClient
from harness_core.host.workers.limit import WorkerLimit
from harness_core.host.workers.slot import Slot, StartedWorker
from harness_core.plugins.plugin import Permissions, Plugin
from harness_core.plugins.refusals import Refusals
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.tree import DEPENDENCIES
from harness_core.redaction import Redactor
from harness_core.run_events import PluginFailed, PluginNotice
from harness_core.worker import wire
from harness_core.worker.mirror import Mirror
from harness_core.worker.registration import Registration
from hookspecs import Chunk, ModelError, Session, ToolError

MAX_REGISTRATION = 4 << 20
_MOST_NOTICES = 3
_EXIT_SECONDS = 5
"""For a worker's `atexit` handlers, and for its `session_ended` hook when it gives way."""
_ONLY_IN_A_CALL = ("question", "call", "run", "hooks")
"""Services that need the time limit and the cancel token of a call."""
_NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


class WorkerRuntime:
    """Calls one third-party plugin for one turn, in the worker that the calling session keeps for it."""

    def __init__(
        self,
        plugin: Plugin,
        settings: dict[str, Any],
        hook_timeout: float,
        registry: PluginRegistry,
        confiner: Confiner,
        services: Services,
        fork_server: ForkServerClient,
        limit: WorkerLimit,
    ) -> None:
        self._plugin = plugin
        self._settings = settings
        self._code = plugin.hash, settings
        self._hook_timeout = hook_timeout
        self._registry = registry
        self._confiner = confiner
        self._services = services
        self._fork_server = fork_server
        self._limit = limit
        self._refusals = Refusals.of_plugin(registry.roots, plugin.key)
        self._working: set[str] = set()
        """The hooks and tools whose count of failures this turn has set back."""

    def join(self, context: CallContext) -> Registration:
        """Take part in a turn. A worker starts now only if what the plugin registers is not yet known."""
        slot = self._slot(context)
        if self._allowed.session:
            slot.latest = context
        registration = self._registry.registrations.get(self._plugin, self._settings) or self._learn(slot, context)
        if (worker := slot.worker) and worker.late_tools and worker.code == self._code:
            return registration.replace(tools=(*registration.tools, *worker.late_tools))
        return registration

    def invoke(self, call: PluginCall, context: CallContext) -> Any:
        slot = self._slot(context)
        if call.kind == "hook" and call.label == "run_event":
            return self._tell(slot, call, context)
        slot.take(context, call.timeout)
        try:
            if call.label == "session_started":
                return self._start_session(slot, call, context)
            return None if call.label == "session_ended" == slot.told else self._result(slot, call, context)
        finally:
            slot.release()

    def _result(self, slot: Slot, call: PluginCall, context: CallContext) -> Any:
        worker = self._ready_worker(slot, context)
        try:
            return _decoded(self._call(worker, worker.connection, call, context), call.returns)
        finally:
            self._tell_of_refusals(worker, context)

    def _start_session(self, slot: Slot, call: PluginCall, context: CallContext) -> Any:
        """Later workers hear of the start too, unless it is the hook itself that costs this one its life."""
        slot.told, worker = None, None
        try:
            worker = self._ready_worker(slot, context)
            return self._result(slot, call, context)
        except PluginError as error:
            if worker is None or isinstance(error, Unavailable):
                slot.told = "session_ended"
            raise
        finally:
            if slot.worker and not slot.worker.connection.closed:
                slot.told = "session_started"

    def _tell(self, slot: Slot, call: PluginCall, context: CallContext) -> None:
        """Call a `run_event` hook, beside whatever call the worker is in."""
        worker = slot.worker
        if not (worker and worker.registration and (events := worker.connection.events) and not events.closed):
            worker = self._started(slot, context, call.timeout)
        if worker.connection.events is None:
            raise Unavailable("has lost the permission session")
        try:
            self._call(worker, worker.connection.events, call, context)
        except TimedOut as error:
            if slot.hold():
                try:
                    error.trace = self._stack(worker, context)
                    worker.connection.close()
                finally:
                    slot.release()
            else:  # the call that is under way reads what the worker prints, and puts it in the log
                worker.connection.ask_for_stack()
            raise

    # Starting a worker

    def _slot(self, context: CallContext) -> Slot:
        return context.resources.keep(("worker", self._plugin.id), Slot, Slot.vacate)

    def _learn(self, slot: Slot, context: CallContext) -> Registration:
        started = time.perf_counter()
        registration = self._started(slot, context, self._hook_timeout).registration
        self._registry.health.called(self._plugin.key, "load", time.perf_counter() - started)
        assert registration
        return registration

    def _started(self, slot: Slot, context: CallContext, seconds: float) -> StartedWorker:
        slot.take(context, seconds)
        try:
            return self._ready_worker(slot, context)
        finally:
            slot.release()

    def _ready_worker(self, slot: Slot, context: CallContext) -> StartedWorker:
        """The session's worker, which is replaced if it has died or anything that it was started with has changed."""
        worker, terms = slot.worker, (context.cwd, self._confiner.lasting_terms(self._plugin, context))
        is_current = worker and worker.registration and worker.code == self._code and worker.terms == terms
        if worker and is_current and worker.connection.is_ready():
            return worker
        slot.vacate()
        self._limit.occupy(context, slot)
        slot.worker = worker = self._fork(slot, context, terms)
        try:
            worker.registration = self._load(worker, context)
        except BaseException as error:
            worker.connection.close()
            self._count_failure("load", error)
            raise
        self._registry.breaker.worked(self._plugin, "load")
        self._registry.note_registration(self._plugin, self._settings, worker.registration)
        slot.is_guard = self._plugin.description.guard or worker.registration.guards(
            self._allowed.conversation == "write"
        )
        if slot.told:
            self._resume(slot, worker, context)
        return worker

    def _resume(self, slot: Slot, worker: StartedWorker, context: CallContext) -> None:
        """Let a new worker set up what the last one did. If the session never ended, `ctx.state` stays as it is."""
        state = self._services.ask(context, self._plugin, "state.get", {})
        self._announce("session_started", self._hook_timeout, context, worker)
        if worker.connection.closed:
            slot.told = None
            raise PluginError("lost its worker in its session_started hook")
        if slot.told == "session_started" and state != self._services.ask(context, self._plugin, "state.get", {}):
            self._services.ask(context, self._plugin, "state.set", {"state": state})
        slot.told = "session_started"

    def _fork(self, slot: Slot, context: CallContext, terms: object) -> StartedWorker:
        plugin, allowed = self._plugin, self._allowed
        self._check_trust()
        if reason := self._registry.breaker.reason(plugin):
            raise Unavailable(f"is paused: {reason}", f"Run: harness plugins retry {plugin.id}")

        def printed(output: bytes) -> None:
            self._registry.health.log(plugin.key, output.decode(errors="replace"), context.redactor.text)

        exit_deadline = partial(self._exit_deadline, context, self._confiner.terms(plugin, allowed))
        refusals = self._refusals.shown(allowed)
        end_session = partial(self._announce, "session_ended", _EXIT_SECONDS, context.after_run())
        serve = partial(self._serve_thread, slot, context) if allowed.session else None
        connection = WorkerConnection(self._fork_server, printed, serve)
        return StartedWorker(connection, self._code, terms, exit_deadline, end_session, refusals)

    def _load(self, worker: StartedWorker, context: CallContext) -> Registration:
        place = self._confiner.confinement(self._plugin, context)  # while the fresh worker gets ready
        context.redactor.add_environment(place.environment)
        load = wire.Load(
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
        try:
            answer = self._exchange(worker, worker.connection, _frame(load), context, self._hook_timeout)
            if len(answer) > MAX_REGISTRATION:
                raise PluginError(f"registered more than {MAX_REGISTRATION >> 20} MiB")
            return msgspec.json.decode(answer, type=Registration)
        except (ToolError, ModelError, *_NOT_JSON) as error:
            raise PluginError(f"could not register: {error}") from error

    def _exit_deadline(self, context: CallContext, terms: object) -> Deadline:
        """A worker that has lost its trust or a permission gets no time at all."""

        def check() -> None:
            self._check_trust()
            if self._confiner.terms(self._plugin, self._allowed) != terms:
                raise Unavailable("has other permissions now")

        return Deadline(context.after_run(), min(_EXIT_SECONDS, self._hook_timeout), check)

    # Calling it

    def _call(self, worker: StartedWorker, channel: Channel, call: PluginCall, context: CallContext) -> msgspec.Raw:
        """Only a failure that costs the worker counts towards a pause."""
        frame = _call_frame(call, context, worker.mirror)
        try:
            return self._exchange(worker, channel, frame, context, call.timeout, call.on_chunk)
        except PluginError as error:
            if channel.closed:
                self._count_failure(call.label, error)
            raise
        finally:
            if not channel.closed and call.label not in self._working:
                self._working.add(call.label)
                self._registry.breaker.worked(self._plugin, call.label)

    def _announce(self, hook: str, seconds: float, context: CallContext, worker: StartedWorker) -> None:
        """Call a session hook of this worker alone. What it returns is dropped, and a failure is only told."""
        session = Session(context.session_id or "", str(context.cwd), context.caller, resumed=True)
        for info in worker.registration.hooks if worker.registration else ():
            if info.hook == hook and not worker.connection.closed:
                call = PluginCall(
                    "hook", info.key, {"session": session} if "session" in info.takes else {}, object, seconds
                )
                try:
                    self._call(worker, worker.connection, call, context)
                except Unavailable:
                    raise
                except (PluginError, ToolError, ModelError) as error:
                    id = self._plugin.id
                    self._registry.health.called(self._plugin.key, hook, 0, context.redactor.text(str(error)))
                    context.emit(PluginFailed(f"{id}: its {hook} hook failed. Run: harness plugins show {id}", id))

    def _exchange(
        self,
        worker: StartedWorker,
        channel: Channel,
        frame: bytes,
        context: CallContext,
        timeout: float,
        on_chunk: Callable[[Any], None] | None = None,
    ) -> msgspec.Raw:
        """Send a message and serve the worker until it answers. If this ends any other way, the channel is closed."""
        deadline = Deadline(context, timeout, self._check_trust)
        try:
            channel.send(frame, deadline.check)
            while not isinstance(answer := channel.receive(deadline.check), (wire.Done, wire.Failed)):
                if isinstance(answer, wire.ServiceRequest):
                    with SERVED.set(deadline):
                        reply = _frame(self._serve_call(worker, channel, answer, context))
                    if channel.closed:
                        raise PluginError("died in a nested call")
                    channel.send(reply, deadline.check)
                elif on_chunk:
                    on_chunk(_decoded(answer.value, Chunk))
                    deadline.restart()
        except BaseException as error:
            try:
                if isinstance(error, TimedOut) and channel is worker.connection:
                    error.trace = self._stack(worker, context)
            finally:
                channel.close()
            raise
        if isinstance(answer, wire.Failed):
            answer.trace = self._in_source(answer.trace)
            raise _raised(answer, context.redactor)
        return answer.value

    def _count_failure(self, what: str, error: BaseException) -> None:
        if isinstance(error, PluginError) and not isinstance(error, Unavailable):
            self._working.discard(what)
            self._registry.breaker.failed(self._plugin, what, error.message[:300])

    def _tell_of_refusals(self, worker: StartedWorker, context: CallContext) -> None:
        """A plugin may go on quietly without what it was refused, so the person hears of each the first time."""
        if (size := self._refusals.size()) != worker.refusals_size:
            shown = self._refusals.shown(self._allowed)
            for refusal in [each for each in shown if each not in worker.refusals][:_MOST_NOTICES]:
                context.emit(PluginNotice(context.redactor.text(f"{self._plugin.id} was not allowed to {refusal}")))
            worker.refusals, worker.refusals_size = shown, size

    def _stack(self, worker: StartedWorker, context: CallContext) -> str:
        return context.redactor.text(self._in_source(worker.connection.stack()))[:8000]

    def _in_source(self, trace: str) -> str:
        """A traceback with the paths of the files that an author edits, in place of their sealed copies."""
        if self._plugin.origin not in ("run", "folder", "workspace"):
            return trace
        sealed = self._registry.sealed.folder_of(self._plugin)
        return re.sub(rf"{re.escape(str(sealed))}(?!/{DEPENDENCIES})", lambda _: str(self._plugin.path), trace)

    # Answering what it asks

    def _serve_call(
        self, worker: StartedWorker, channel: Channel, request: wire.ServiceRequest, context: CallContext
    ) -> wire.Reply:
        if request.service == "late_tools":
            return _add_late_tools(worker, request.args)
        if request.service == "hooks" and not worker.registration:
            return wire.Reply(error="ctx.hooks cannot be used while the plugin loads.")
        return self._serve(request, context, worker.mirror if channel is worker.connection else Mirror())

    def _serve_thread(self, slot: Slot, first: CallContext, request: wire.ServiceRequest) -> bytes:
        self._check_trust()
        if request.service in _ONLY_IN_A_CALL:
            return _frame(wire.Reply(error="That works only until the call that gave this ctx has ended."))
        return _frame(self._serve(request, (slot.latest or first).replace(cancel=CancelToken()), Mirror()))

    def _serve(self, request: wire.ServiceRequest, context: CallContext, mirror: Mirror) -> wire.Reply:
        try:
            value = self._services.ask(context, self._plugin, request.service, request.args)
        except ToolError as error:
            return wire.Reply(error=str(error))
        if request.service == "messages":
            value = mirror.patch(f"stored {_conversation_of(context)}", value)
        return wire.Reply(value)

    # What it may do at this moment

    @property
    def _allowed(self) -> Permissions:
        return self._registry.grants.effective(self._plugin)

    def _check_trust(self) -> None:
        if not self._registry.is_trusted(self._plugin):
            refusal = self._registry.policies.read().applied(self._plugin).managed.refusal
            raise Unavailable(f"is {refusal or 'no longer trusted'}")


def _add_late_tools(worker: StartedWorker, args: dict[str, Any]) -> wire.Reply:
    try:
        tools = (*worker.late_tools, *msgspec.convert(args, Registration).tools)
    except msgspec.ValidationError as error:
        return wire.Reply(error=f"A tool cannot be registered: {error}")
    if any(tool.replaces for tool in tools) or len(wire.encode(tools)) > MAX_REGISTRATION:
        return wire.Reply(error="A tool that is registered late replaces none, and 4 MiB must hold them all.")
    worker.late_tools = tools
    return wire.Reply()


def _conversation_of(context: CallContext) -> str:
    """A session's own goes on from turn to turn."""
    return f"of {context.run_id}" if context.parent else "of the session"


def _call_frame(call: PluginCall, context: CallContext, mirror: Mirror) -> bytes:
    if not (call.kind == "hook" and "request" in call.args and call.args["request"].messages):
        return _frame(wire.Call(call.kind, call.key, call.args, context.facts()))
    with mirror.sending():
        request = mirror.reduced(call.args["request"], _conversation_of(context))
        return _frame(wire.Call(call.kind, call.key, {"request": request}, context.facts()))


def _frame(message: wire.Load | wire.Call | wire.Reply) -> bytes:
    try:
        return wire.frame(message)
    except (ValueError, RecursionError) as error:
        raise PluginError(f"could not be called: {error}") from error


_decoder = cache(msgspec.json.Decoder)


def _decoded(value: msgspec.Raw, kind: Any) -> Any:
    try:
        return None if kind is object else _decoder(kind).decode(value)
    except _NOT_JSON as error:
        place = re.search(r" - at `\$\.(?!type`)([\w.\[\]]{1,100})`$", str(error))  # the rest may quote a secret
        raise (PluginError(f"returned a wrong value for {place[1]}") if place else wrong_result(kind)) from error


def _raised(failed: wire.Failed, redactor: Redactor) -> Exception:
    message = redactor.text(failed.message)
    if failed.kind == "crash":
        return Crash(message[:2000], redactor.text(failed.trace)[-8000:])
    if failed.kind == "tool":
        return ToolError(message)
    return ModelError(message, failed.kind, failed.retry_after)
