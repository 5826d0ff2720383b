"""Dispatching session hooks: how rewrites chain, and what a failure does."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from harness_core.errors import PluginError, Stopped
from harness_core.host.active import Active
from harness_core.host.order import Declared, call_order
from harness_core.host.runtime import Crash
from harness_core.worker.registration import HookInfo
from hookspecs import AddContext, Ask, Deny, Prompt, Stop, ToolCall, ToolResult, UserMessage


class Hooks:
    def __init__(self, plugins: Iterable[Active]) -> None:
        hooked = {active.plugin.id: active for active in plugins if active.registration.hooks}
        declared = (Declared(id, one.plugin.origin == "builtin", one.registration.hooks) for id, one in hooked.items())
        self._listeners: dict[str, list[tuple[Active, HookInfo]]] = {
            hook: [(hooked[plugin.id], info) for plugin, info in listeners]
            for hook, listeners in call_order(tuple(declared)).items()
        }

    def results(self, hook: str, **payloads: Any) -> Iterator[tuple[str, Any]]:
        """Call a hook's functions one by one, yielding each plugin's id and what it returned, unless that is None."""
        for active, info in self._listeners[hook]:
            if (result := _call(active, info, **payloads)) is not None:
                yield active.plugin.id, result

    def announce(self, hook: str, **payloads: Any) -> None:
        for _ in self.results(hook, **payloads):
            pass

    def user_prompt(self, prompt: Prompt) -> tuple[Prompt, list[UserMessage]]:
        """The prompt as rewritten, and the context that was added. A refusal raises `Stopped`."""
        context = []
        for active, info in self._listeners["user_prompt"]:
            match _call(active, info, prompt=prompt):
                case Deny(reason):
                    raise Stopped(f"{active.plugin.id} refused the prompt: {reason}")
                case AddContext(text):
                    context.append(UserMessage(text, source=active.plugin.id))
                case Prompt() as rewritten:
                    prompt = rewritten
        return prompt, context

    def tool_call(self, call: ToolCall) -> tuple[ToolCall, Deny | None]:
        for active, info in self._for_tool("tool_call", call.name):
            match _call(active, info, call=call):
                case Deny(reason):
                    return call, Deny(f"{active.plugin.id}: {reason}")
                case ToolCall(id, name, args):
                    if (id, name) != (call.id, call.name):
                        return call, Deny(f"{active.plugin.id} changed more of the call than its arguments.")
                    call = call.replace(args=deepcopy(args))
        return call, None

    def tool_gate(self, call: ToolCall) -> Deny | Ask | None:
        """The first refusal, or else every reason to ask."""
        reasons = []
        for active, info in self._for_tool("tool_gate", call.name):
            match _call(active, info, call=call):
                case Deny(reason):
                    return Deny(f"{active.plugin.id}: {reason}")
                case Ask(reason):
                    reasons.append(f"{active.plugin.id}: {reason}")
        return Ask("\n".join(reasons)) if reasons else None

    def tool_result(self, call: ToolCall, result: ToolResult, *, trim: bool = True) -> ToolResult:
        """Without `trim`, the harness's own hooks are passed over."""
        for active, info in self._for_tool("tool_result", call.name):
            if not trim and active.plugin.origin == "builtin":
                continue
            match _call(active, info, call=call, result=result):
                case Deny(reason):
                    return ToolResult(f"The result was withheld. {active.plugin.id}: {reason}", is_error=True)
                case ToolResult() as rewritten:
                    result = rewritten
        return result

    def _for_tool(self, hook: str, tool: str) -> Iterator[tuple[Active, HookInfo]]:
        for active, info in self._listeners[hook]:
            if info.covers(tool):
                yield active, info


def _call(active: Active, info: HookInfo, **payloads: Any) -> Any:
    """What the hook returned. A guard that fails has refused."""
    if "call" in payloads and not active.plugin.third_party:  # like a worker, it can change only its own copy
        payloads["call"] = payloads["call"].replace(args=deepcopy(payloads["call"].args))
    try:
        result = active.call_hook(info, payloads)
    except PluginError as error:
        # An exception's text may quote what the hook was there to redact.
        cause = "raised an exception" if isinstance(error, Crash) else str(error)
        message = f"its {info.hook} hook {cause}. Run: harness plugins show {active.plugin.id}"
        active.occasion.emit("plugin.failed", pluginId=active.plugin.id, message=f"{active.plugin.id}: {message}")
        return Deny(message) if info.guards else None
    if isinstance(result, Ask | Deny | Stop):
        return result.replace(reason=active.occasion.redactor.text(result.reason))
    return result
