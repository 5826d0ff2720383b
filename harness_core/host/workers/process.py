"""One process of a third-party plugin: loading it, calling it, answering what it asks, and ending it."""

import re
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import Any

import msgspec

from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, PluginError
from harness_core.host.call_context import CallContext
from harness_core.host.ctx_services import Services
from harness_core.host.loaded_plugin import Crash, PluginCall, Revoked, TimedOut, Unavailable, wrong_result
from harness_core.host.workers.confinement import Confiner, closed_by_rules
from harness_core.host.workers.connection import Channel, WorkerConnection
from harness_core.host.workers.deadline import SERVED, Deadline
from harness_core.host.workers.fork_server import ForkServerClient
from harness_core.plugins.plugin import Permissions, Plugin, has_lost
from harness_core.plugins.refusals import Refusals
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.tree import DEPENDENCIES
from harness_core.redaction import Redactor
from harness_core.run_events import PluginFailed, PluginNotice
from harness_core.worker import wire
from harness_core.worker.mirror import Mirror
from harness_core.worker.registration import Registration, ToolInfo
from hookspecs import Chunk, ModelError, Reasoning, Session, Thinking, ToolCall, ToolError

MAX_REGISTRATION = 4 << 20
_MOST_NOTICES = 3
_EXIT_SECONDS = 5
"""For a worker's `atexit` handlers, and for its `session_ended` hook when it is evicted."""
_ONLY_IN_A_CALL = ("question", "call", "run", "hooks")
"""Services that need the time limit and the cancel token of a call."""
_NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)

_identity = attrgetter("hash", "vouched", "untrusts", "managed.required_by")


class WorkerProcess:
    """A fresh worker, which must `load` before it is called. `turn` is the context of its session's latest turn."""

    def __init__(
        self,
        registry: PluginRegistry,
        confiner: Confiner,
        services: Services,
        fork_server: ForkServerClient,
        plugin: Plugin,
        settings: dict[str, Any],
        hook_timeout: float,
        turn: CallContext,
    ) -> None:
        self._registry = registry
        self._confiner = confiner
        self._services = services
        self._plugin = plugin
        self._settings = settings
        self._hook_timeout = hook_timeout
        self.turn = turn
        self.registration: Registration | None = None
        self.late_tools: tuple[ToolInfo, ...] = ()
        """The tools that it has registered since it loaded."""
        self._mirror = Mirror()
        self._last_worked: dict[str, str | None] = {}
        """For each hook and tool, the run in which its count of failures was last set back."""

        self._check_trust()
        if reason := registry.breaker.reason(plugin):
            raise Unavailable(f"is paused: {reason}", f"Run: harness plugins retry {plugin.id}")
        self._held = allowed = self._allowed
        """What it was permitted when that was last checked."""
        self._ended = CancelToken()
        self._terms = confiner.terms(plugin, allowed)
        self._place = turn.cwd, closed_by_rules(allowed, turn)
        self._refusals = Refusals.of_plugin(registry.roots, plugin.key)
        self._refusals_size, self._refusals_told = self._refusals.size(), len(self._refusals.recorded())
        self.connection = WorkerConnection(fork_server, self._log, self._serve_thread if allowed.session else None)

    def load(self, context: CallContext) -> None:
        """Have it confine itself and import its plugin. If that fails, it is ended."""
        try:
            self.registration = self._register(context)
        except BaseException as error:
            self.connection.close()
            self._count_failure("load", error)
            raise
        self._registry.breaker.worked(self._plugin, "load")
        self._registry.note_registration(self._plugin, self._settings, self.registration)

    def runs(self, plugin: Plugin, settings: dict[str, Any]) -> bool:
        """Whether it has these bytes and settings, and is trusted and permitted on the same grounds."""
        return _identity(self._plugin) == _identity(plugin) and self._settings == settings

    def is_ready(self, context: CallContext) -> bool:
        """Whether it has loaded, is still there, and is confined as a new one would be."""
        allowed = self._allowed
        return (
            self.registration is not None
            and not (self._ended.cancelled or has_lost(self._held, allowed))
            and self._terms == self._confiner.terms(self._plugin, allowed)
            and self._place == (context.cwd, closed_by_rules(allowed, context))
            and self.connection.is_ready()
        )

    @property
    def is_guard(self) -> bool:
        guards = self.registration and self.registration.guards(self._registry.grants.rewrites(self._plugin))
        return bool(guards or self._plugin.description.guard)

    def end_if_disallowed(self) -> None:
        """End it if it has lost its trust or a permission."""
        try:
            self._check_allowed()
        except HarnessError as error:
            self.end(error)

    def end(self, reason: HarnessError) -> None:
        """From any thread: kill it. A call that it is in raises `reason`, and closes the connection."""
        self._ended.cancel(reason)
        self.connection.kill()

    def call(self, call: PluginCall, context: CallContext) -> Any:
        try:
            return _decoded(self._call(self.connection, call, context), call.returns)
        finally:
            self._tell_of_refusals(context)

    def send_event(self, call: PluginCall, context: CallContext) -> None:
        """Call a `run_event` hook, beside whatever call the worker is in."""
        if self.connection.events is None:
            raise Unavailable("has lost the permission session")
        self._call(self.connection.events, call, context)

    def replay_session_start(self, context: CallContext, *, keep_state: bool) -> None:
        """Let it set up what an earlier worker of the session did. With `keep_state`, `ctx.state` stays as it is."""
        ask = partial(self._services.ask, context, self._plugin)
        kept = ask("state.get", {})
        self._announce("session_started", self._hook_timeout, context)
        if keep_state and not self.connection.closed and kept != (left := ask("state.get", {})):
            ask("state.update", {"changed": kept, "before": list(left), "after": list(kept)})

    def end_session(self) -> None:
        self._announce("session_ended", _EXIT_SECONDS, self.turn.after_run())

    def hang_up(self) -> None:
        """Let an idle worker exit in good order. One that is no longer allowed gets no time at all."""
        deadline = Deadline(self.turn.after_run(), min(_EXIT_SECONDS, self._hook_timeout), self._check_allowed)
        self.connection.hang_up(deadline.check)

    def stack(self) -> str:
        return self.turn.redactor.text(self._in_source(self.connection.stack()))[:8000]

    # Calling it

    def _register(self, context: CallContext) -> Registration:
        place = self._confiner.confinement(self._plugin, context)  # while the fresh worker gets ready
        context.redactor.add_environment(place.environment)
        sealed = self._plugin.replace(description=place.description)
        load = wire.Load(
            plugin_id=self._plugin.id,
            version=place.description.version,
            entries=place.description.entries,
            entry_arguments=self._registry.trust_file.read().entry_arguments(sealed),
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
            answer = self._exchange(self.connection, _frame(load), context, self._hook_timeout)
            if len(answer) > MAX_REGISTRATION:
                raise PluginError(f"registered more than {MAX_REGISTRATION >> 20} MiB")
            return msgspec.json.decode(answer, type=Registration)
        except (ToolError, ModelError, *_NOT_JSON) as error:
            raise PluginError(f"could not register: {error}") from error

    def _call(self, channel: Channel, call: PluginCall, context: CallContext) -> msgspec.Raw:
        """Only a failure that costs the worker counts towards a pause."""
        frame, label = _call_frame(call, context, self._mirror), call.label
        try:
            return self._exchange(channel, frame, context, call.timeout, call.on_chunk)
        except PluginError as error:
            if channel.closed:
                self._count_failure(label, error)
            raise
        finally:
            if not channel.closed and self._last_worked.get(label, "") != context.run_id:
                self._last_worked[label] = context.run_id
                self._registry.breaker.worked(self._plugin, label)

    def _announce(self, hook: str, seconds: float, context: CallContext) -> None:
        """Call a session hook of this worker alone. What it returns is dropped, and a failure is only told."""
        session = Session(context.session_id or "", str(context.cwd), context.caller, resumed=True)
        for info in self.registration.hooks if self.registration else ():
            if info.hook != hook or self.connection.closed:
                continue
            args = {"session": session} if "session" in info.takes else {}
            try:
                self._call(self.connection, PluginCall("hook", info.key, args, object, seconds), context)
            except Unavailable:
                raise
            except (PluginError, ToolError, ModelError) as error:
                id = self._plugin.id
                self._registry.health.called(self._plugin.key, hook, 0, context.redactor.text(str(error)))
                context.emit(PluginFailed(f"{id}: its {hook} hook failed. Run: harness plugins show {id}", id))

    def _exchange(
        self,
        channel: Channel,
        frame: bytes,
        context: CallContext,
        timeout: float,
        on_chunk: Callable[[Any], None] | None = None,
    ) -> msgspec.Raw:
        """Send a message and serve the worker until it answers. If this ends any other way, the channel is closed."""
        deadline = Deadline(context, timeout, self._check_running)
        try:
            channel.send(frame, deadline.check)
            while not isinstance(answer := channel.receive(deadline.check), (wire.Done, wire.Failed)):
                deadline.check()
                if isinstance(answer, wire.ServiceRequest):
                    with SERVED.set(deadline):
                        reply = _frame(self._serve_call(channel, answer, context))
                    if channel.closed:
                        raise PluginError("died in a nested call")
                    channel.send(reply, deadline.check)
                elif on_chunk:
                    on_chunk(chunk := _decoded(answer.value, Chunk))
                    if _adds_to_reply(chunk):
                        deadline.restart()
        except BaseException as error:
            try:
                if isinstance(error, TimedOut) and channel is self.connection:
                    error.trace = self.stack()
            finally:
                channel.close()
            self._ended.check()
            raise
        if isinstance(answer, wire.Failed):
            answer.trace = self._in_source(answer.trace)
            raise _raised(answer, context.redactor)
        return answer.value

    def _count_failure(self, what: str, error: BaseException) -> None:
        if isinstance(error, PluginError) and not isinstance(error, Unavailable):
            self._registry.breaker.failed(self._plugin, what, error.message[:300])

    def _tell_of_refusals(self, context: CallContext) -> None:
        """A plugin may go on quietly without what it was refused, so the person hears of each the first time."""
        if (size := self._refusals.size()) != self._refusals_size:
            told, self._refusals_told, self._refusals_size = self._refusals_told, len(self._refusals.recorded()), size
            for refusal in self._refusals.shown(self._allowed, context.denials(None), after=told)[:_MOST_NOTICES]:
                context.emit(PluginNotice(context.redactor.text(f"{self._plugin.id} was not allowed to {refusal}")))

    def _in_source(self, trace: str) -> str:
        """A traceback with the paths of the files that an author edits, in place of their sealed copies."""
        if self._plugin.origin not in ("run", "folder", "workspace"):
            return trace
        sealed = self._registry.sealed.folder_of(self._plugin)
        return re.sub(rf"{re.escape(str(sealed))}(?!/{DEPENDENCIES})", lambda _: str(self._plugin.path), trace)

    # Answering what it asks

    def _log(self, output: bytes) -> None:
        self._registry.health.log(self._plugin.key, output.decode(errors="replace"), self.turn.redactor.text)

    def _serve_call(self, channel: Channel, request: wire.ServiceRequest, context: CallContext) -> wire.Reply:
        if request.service == "late_tools":
            return self._add_late_tools(request.args)
        if request.service == "hooks" and not self.registration:
            return wire.Reply(error="ctx.hooks cannot be used while the plugin loads.")
        mirror = self._mirror if channel is self.connection else Mirror()
        if request.service not in _ONLY_IN_A_CALL:
            return self._serve(request, context, mirror)
        with context.cancel.child() as cancel, self._ended.calling(cancel.cancel):
            return self._serve(request, context.replace(cancel=cancel), mirror)

    def _serve_thread(self, request: wire.ServiceRequest) -> bytes:
        self._check_trust()
        if request.service in _ONLY_IN_A_CALL:
            return _frame(wire.Reply(error="That works only until the call that gave this ctx has ended."))
        return _frame(self._serve(request, self.turn.replace(cancel=CancelToken()), Mirror()))

    def _serve(self, request: wire.ServiceRequest, context: CallContext, mirror: Mirror) -> wire.Reply:
        try:
            value = self._services.ask(context, self._plugin, request.service, request.args)
        except ToolError as error:
            return wire.Reply(error=str(error))
        if request.service == "messages":
            value = mirror.patch(f"stored {_conversation_of(context)}", value)
        return wire.Reply(value)

    def _add_late_tools(self, args: dict[str, Any]) -> wire.Reply:
        try:
            tools = (*self.late_tools, *msgspec.convert(args, Registration).tools)
        except msgspec.ValidationError as error:
            return wire.Reply(error=f"A tool cannot be registered: {error}")
        if any(tool.replaces for tool in tools) or len(wire.encode(tools)) > MAX_REGISTRATION:
            return wire.Reply(error="A tool that is registered late replaces none, and 4 MiB must hold them all.")
        self.late_tools = tools
        return wire.Reply()

    # What it may do at this moment

    @property
    def _allowed(self) -> Permissions:
        return self._registry.grants.effective(self._plugin)

    def _check_allowed(self) -> None:
        self._check_trust()
        allowed = self._allowed
        by_policy = self._terms[0], self._confiner.terms(self._plugin, allowed)[0]
        if has_lost(self._held, allowed) or has_lost(*by_policy):
            raise Revoked("was ended, since it has lost a permission")
        self._held = allowed

    def _check_running(self) -> None:
        self._ended.check()
        self._check_trust()

    def _check_trust(self) -> None:
        if not self._registry.is_trusted(self._plugin):
            refusal = self._registry.policies.read().applied(self._plugin).managed.refusal
            raise Unavailable(f"is {refusal or 'no longer trusted'}")


def _adds_to_reply(chunk: Chunk) -> bool:
    """Only that earns a provider more time, or it could hold a turn for ever."""
    match chunk:
        case str():
            return bool(chunk)
        case Thinking():
            return bool(chunk.text)
        case Reasoning():
            return bool(chunk.text or chunk.data)
    return isinstance(chunk, ToolCall) and bool(chunk.name)


def _conversation_of(context: CallContext) -> str:
    """The name of a conversation in a `Mirror`. A session's own lasts from turn to turn."""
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
