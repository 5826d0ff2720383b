"""A loaded plugin, and calling its code wherever that runs."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from harness_core.errors import HarnessError, Interrupted, PluginError
from harness_core.host.call_context import CallContext
from harness_core.plugins.health import Health
from harness_core.plugins.plugin import Permissions, Plugin
from harness_core.worker.contract import hook_types
from harness_core.worker.registration import CallKind, HookInfo, Registration
from hookspecs import ModelError, ToolError
from hookspecs.frozen import Frozen


class PluginCall(Frozen, frozen=True):
    """One call into a plugin. `kind` and `key` name the function that it registered."""

    kind: CallKind
    key: str
    args: dict[str, Any]
    returns: Any
    """The type that the result must have."""
    timeout: float
    on_chunk: Callable[[Any], None] | None = None

    @property
    def label(self) -> str:
        """What its outcome is noted under."""
        return self.key.partition("/")[0] if self.kind in ("hook", "declared") else f"{self.kind} {self.key}"


class Crash(PluginError):
    """A plugin's code raised."""

    def __init__(self, message: str, trace: str) -> None:
        super().__init__(message)
        self.trace = trace


class TimedOut(PluginError):
    """A call ran past its limit. `trace` says where its worker then was."""

    trace = ""


def trace_of(error: PluginError) -> str:
    return error.trace if isinstance(error, Crash | TimedOut) else ""


class Unpermitted(PluginError):
    """A hook returned what its plugin has no permission for."""


class Unavailable(PluginError):
    """The plugin may not run now, through no fault of this call."""


class Revoked(Unavailable):
    """Its worker was ended for having lost a permission. A new one may run at once."""


class Runtime(Protocol):
    """Where a plugin's code runs: in the host, or in a worker."""

    def invoke(self, call: PluginCall, context: CallContext, /) -> Any:
        """The checked result. The plugin's `ToolError` and `ModelError` pass; any other failure is a `PluginError`."""


class NotRunning:
    """The runtime of a plugin that has no code, or is only being listed."""

    def invoke(self, call: PluginCall, context: CallContext) -> Any:
        raise PluginError("is not running")


def wrong_result(expected: Any) -> PluginError:
    names = [kind.__name__.replace("NoneType", "None") for kind in getattr(expected, "__args__", [expected])]
    return PluginError(f"returned something other than {' or '.join(names)}")


class LoadedPlugin(Frozen, frozen=True):
    """A plugin that is ready to be called in one context."""

    plugin: Plugin
    registration: Registration
    runtime: Runtime
    context: CallContext
    health: Health
    hook_timeout: float
    permissions: Permissions = Permissions()
    """All that it may reach: what it declared and was granted."""
    settings: Mapping[str, Any] = {}

    @property
    def rewrites(self) -> bool:
        """Whether it is meant to rewrite the conversation, even if that was revoked."""
        return self.plugin.description.rewrites or self.permissions.conversation == "write"

    def invoke(
        self,
        kind: CallKind,
        key: str,
        args: dict[str, Any],
        returns: Any,
        timeout: float | None = None,
        on_chunk: Callable[[Any], None] | None = None,
        check: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Call the plugin, within the limit for hooks unless `timeout` is given, and note how it went.

        A result other than None goes through `check`, whose `PluginError` is the call's failure.
        """
        call = PluginCall(kind, key, args, returns, timeout or self.hook_timeout, on_chunk)
        started = time.perf_counter()
        self.context.clock.note_progress()
        try:
            value = self._checked_result(call, check)
        except PluginError as error:
            texts = map(self.context.redactor.text, (str(error), trace_of(error)))
            self.health.called(self.plugin.key, call.label, time.perf_counter() - started, *texts)
            raise
        if self.plugin.third_party:
            self.health.called(self.plugin.key, call.label, time.perf_counter() - started)
        return value

    def call_hook(self, info: HookInfo, payloads: dict[str, Any], check: Callable[[Any], Any] | None = None) -> Any:
        args = {name: value for name, value in payloads.items() if name in info.takes}
        returns = hook_types(info.hook)["return"]
        with self.context.tracer.hook(info.hook, self.plugin.id) as traced:
            result = self.invoke("hook", info.key, args, object if returns is type(None) else returns, check=check)
            traced(result)
        return result

    def _checked_result(self, call: PluginCall, check: Callable[[Any], Any] | None) -> Any:
        """An error that means nothing for this kind of call, such as a hook's `ToolError`, is a crash."""
        try:
            value = self.runtime.invoke(call, self.context)
            return check(value) if check and value is not None else value
        except (ToolError, ModelError) as error:
            if call.kind in (("model", "models") if isinstance(error, ModelError) else ("tool", "check")):
                raise
            raise Crash(self.context.redactor.text(str(error)), "") from error
        except HarnessError as error:
            if call.kind not in ("hook", "declared", "section") or isinstance(error, PluginError | Interrupted):
                raise
            self.context.cancel.check()
            raise Crash(self.context.redactor.text(f"{type(error).__name__}: {error}"), "") from error
