"""Dispatching session hooks: how rewrites chain, and what a failure does."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from harness_core.cancel import CancelToken
from harness_core.errors import PluginError, Stopped
from harness_core.host.loaded_plugin import Crash, LoadedPlugin, Unpermitted
from harness_core.run_events import PluginFailed
from harness_core.worker.copies import copy_of
from harness_core.worker.registration import HookInfo
from hookspecs import AddContext, Ask, Deny, Prompt, Session, Stop, ToolCall, ToolResult, UserMessage

Listener = tuple[LoadedPlugin, HookInfo]


class HookDispatcher:
    """Calls some plugins' public hooks in order: `tryfirst`, then by plugin id, then `trylast`.

    pluggy does not make these calls, since it can neither chain results nor turn a failure into a refusal.
    """

    def __init__(self, plugins: Iterable[LoadedPlugin]) -> None:
        self._plugins = list(plugins)
        self._listeners: defaultdict[str, list[Listener]] = defaultdict(list)
        self._by_tool: dict[tuple[str, str], list[Listener]] = {}
        listeners = ((loaded, info) for loaded in self._plugins for info in loaded.registration.hooks)
        for loaded, info in sorted(listeners, key=_sort_key):
            self._listeners[info.hook].append((loaded, info))

    def under(self, cancel: CancelToken) -> HookDispatcher:
        """The same hooks, which end with another token."""
        return HookDispatcher(each.replace(context=each.context.replace(cancel=cancel)) for each in self._plugins)

    def listeners(self, hook: str) -> list[Listener]:
        return self._listeners[hook]

    def results(self, hook: str, **payloads: Any) -> Iterator[tuple[str, Any]]:
        """Call a hook's functions one by one, yielding each plugin's id and what it returned, unless that is None."""
        for loaded, info in self._listeners[hook]:
            if (result := call_hook(loaded, info, **payloads)) is not None:
                yield loaded.plugin.id, result

    def announce(self, hook: str, **payloads: Any) -> None:
        for _ in self.results(hook, **payloads):
            pass

    def session_started(self, session: Session) -> list[UserMessage]:
        """Call each plugin in the first turn that it takes part in, and give the context that they add."""
        added, new = [], set[str]()
        for loaded, info in self._listeners["session_started"]:
            id, started = loaded.plugin.id, loaded.context.resources.keep("started plugins", set[str])
            if id in new or id not in started:
                new.add(id)
                result = call_hook(loaded, info, session=session)
                started.add(id)
                added += [UserMessage(result.text, source=id)] if result else []
        return added

    def user_prompt(self, prompt: Prompt) -> tuple[Prompt, list[UserMessage]]:
        """The prompt as rewritten, and the context that was added. A refusal raises `Stopped`."""
        added = []
        for loaded, info in self._listeners["user_prompt"]:
            match call_hook(loaded, info, prompt=prompt):
                case Deny(reason):
                    raise Stopped(f"{loaded.plugin.id} refused the prompt: {reason}")
                case AddContext(text):
                    added.append(UserMessage(text, source=loaded.plugin.id))
                case Prompt() as rewritten:
                    prompt = _rewritten(prompt, rewritten)
        return prompt, added

    def tool_call(self, call: ToolCall) -> tuple[ToolCall, Deny | None]:
        for loaded, info in self._for_tool("tool_call", call.name):
            match call_hook(loaded, info, call=call):
                case Deny(reason):
                    return call, Deny(f"{loaded.plugin.id}: {reason}")
                case ToolCall(id, name, args):
                    if (id, name) != (call.id, call.name):
                        return call, Deny(f"{loaded.plugin.id} changed more of the call than its arguments.")
                    call = copy_of(call.replace(args=args))
        return call, None

    def tool_gate(self, call: ToolCall) -> Deny | Ask | None:
        """The first refusal, or else every reason to ask."""
        reasons = []
        for loaded, info in self._for_tool("tool_gate", call.name):
            match call_hook(loaded, info, call=call):
                case Deny(reason):
                    return Deny(f"{loaded.plugin.id}: {reason}")
                case Ask(reason):
                    reasons.append(f"{loaded.plugin.id}: {reason}")
        return Ask("\n".join(reasons)) if reasons else None

    def tool_result(self, call: ToolCall, result: ToolResult, *, trim: bool = True) -> ToolResult:
        """Without `trim`, the harness's own hooks are passed over."""
        for loaded, info in self._for_tool("tool_result", call.name):
            if not trim and loaded.plugin.origin == "builtin":
                continue
            match call_hook(loaded, info, call=call, result=result):
                case Deny(reason):
                    return ToolResult(f"The result was withheld. {loaded.plugin.id}: {reason}", is_error=True)
                case ToolResult() as rewritten:
                    result = rewritten
        return result

    def guards_results_of(self, tool: str) -> bool:
        return any(info.guards(rewrites=False) for _, info in self._for_tool("tool_result", tool))

    def _for_tool(self, hook: str, tool: str) -> list[Listener]:
        if (hook, tool) not in self._by_tool:
            self._by_tool[hook, tool] = [(loaded, info) for loaded, info in self._listeners[hook] if info.covers(tool)]
        return self._by_tool[hook, tool]


def _rewritten(prompt: Prompt, new: Prompt) -> Prompt:
    """The prompt as a hook rewrote it. What was taken out, such as a secret, is taken out of the typed line too."""
    typed = prompt.typed
    if typed and new.text != prompt.text:
        name, *words = typed.split()
        kept = [word for word in words if (bare := word.strip("\"'")) in new.text or bare not in prompt.text]
        typed = typed if kept == words else " ".join((name, *kept))
    return prompt.replace(text=new.text, images=new.images, typed=typed)


def _sort_key(listener: Listener) -> tuple[Any, ...]:
    """A hook's sort key. Our own `trylast` hooks come after all others, so output-trim keeps only redacted text."""
    plugin, info = listener[0].plugin, listener[1]
    return not info.tryfirst, info.trylast, info.trylast and plugin.origin == "builtin", plugin.id


def call_hook(loaded: LoadedPlugin, info: HookInfo, check: Callable[[Any], Any] | None = None, **payloads: Any) -> Any:
    """What the hook returned, past `check`. A guard that fails has refused.

    So has a hook that rewrites without the permission, since it may have been taking something out.
    """
    try:
        result = loaded.call_hook(info, payloads, check)
    except PluginError as error:
        # An exception's text may quote what the hook was there to redact.
        cause = "raised an exception" if isinstance(error, Crash) else str(error)
        end = "" if cause.endswith((".", "?")) else "."
        message = f"its {info.hook} hook {cause}{end} Run: harness plugins show {loaded.plugin.id}"
        loaded.context.emit(PluginFailed(f"{loaded.plugin.id}: {message}", loaded.plugin.id))
        return Deny(message) if info.guards(loaded.rewrites or isinstance(error, Unpermitted)) else None
    if isinstance(result, Ask | Deny | Stop):
        return result.replace(reason=loaded.context.redactor.text(result.reason))
    return result
