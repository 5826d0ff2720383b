"""A loaded plugin, and calling its code wherever that runs."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from harness_core.errors import HarnessError, Interrupted, PluginError
from harness_core.host.call_context import CallContext
from harness_core.plugins.health import Health
from harness_core.plugins.plugin import Permissions, Plugin
from harness_core.worker.contract import hook_types
from harness_core.worker.plugin_code import Kind
from harness_core.worker.registration import HookInfo, Registration
from hookspecs import ModelError, ToolError
from hookspecs.frozen import Frozen


class PluginCall(NamedTuple):
    kind: Kind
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
    """A call ran past its limit. `stack` says where its worker then was."""

    stack = ""


def trace_of(error: PluginError) -> str:
    return error.trace if isinstance(error, Crash) else error.stack if isinstance(error, TimedOut) else ""


class Unavailable(PluginError):
    """The plugin may not run now, through no fault of this call."""


class Runtime(Protocol):
    def invoke(self, invocation: PluginCall, context: CallContext) -> Any:
        """The checked result. The plugin's `ToolError` and `ModelError` pass; any other failure is a `PluginError`."""


def wrong_result(expected: Any) -> PluginError:
    names = [kind.__name__.replace("NoneType", "None") for kind in getattr(expected, "__args__", [expected])]
    return PluginError(f"returned something other than {' or '.join(names)}")


class LoadedPlugin(Frozen, frozen=True):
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
        kind: Kind,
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
        invocation = PluginCall(kind, key, args, returns, timeout or self.hook_timeout, on_chunk)
        started, redact = time.perf_counter(), self.context.redactor.text
        try:
            try:
                value = self.runtime.invoke(invocation, self.context)
                if check and value is not None:
                    value = check(value)
            except (ToolError, ModelError) as error:
                if kind in (("model", "models") if isinstance(error, ModelError) else ("tool", "check")):
                    raise
                raise Crash(redact(str(error)), "") from error
            except HarnessError as error:
                if kind not in ("hook", "declared", "section") or isinstance(error, PluginError | Interrupted):
                    raise
                self.context.cancel.check()
                raise Crash(redact(f"{type(error).__name__}: {error}"), "") from error
        except PluginError as error:
            texts = map(redact, (str(error), trace_of(error)))
            self.health.called(self.plugin.key, invocation.label, time.perf_counter() - started, *texts)
            raise
        if self.plugin.third_party:
            self.health.called(self.plugin.key, invocation.label, time.perf_counter() - started)
        return value

    def call_hook(self, info: HookInfo, payloads: dict[str, Any], check: Callable[[Any], Any] | None = None) -> Any:
        args = {name: value for name, value in payloads.items() if name in info.takes}
        returns = hook_types(info.hook)["return"]
        with self.context.tracer.hook(info.hook, self.plugin.id) as traced:
            result = self.invoke("hook", info.key, args, object if returns is type(None) else returns, check=check)
            traced(result)
        return result
