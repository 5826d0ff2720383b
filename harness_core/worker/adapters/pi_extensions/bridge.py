"""Which of our hooks fires which of Pi's events, and what a handler's answer does there."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec

from hookspecs import (
    Context,
    Continue,
    Deny,
    Message,
    ModelError,
    Prompt,
    RegisterCommand,
    RegisterModel,
    RegisterSection,
    RegisterTool,
    Request,
    Session,
    ToolCall,
    ToolError,
    ToolMessage,
    ToolResult,
    hookimpl,
)
from hookspecs.events import Event

from . import entries, shapes
from .events import OF_A_TURN, OURS, TOOLS
from .extensions import Extensions
from .node import ExtensionError
from .providers import register_provider
from .shapes import Json, images_of, text_of
from .turns import AgentEvents


class Bridge:
    """The entry of a JavaScript plugin. It has only the hooks that it needs, so other calls never start Node.

    `events` are those that the source names, since an extension may start to listen after it has loaded.
    """

    def __init__(self, extensions: list[str], hooks: str | None, events: list[str], probes: bool) -> None:
        self._extensions = Extensions(extensions, hooks, probes)
        self._registered = self._extensions.registered
        self._heard = {*self._registered["events"], *events}
        self._turn = turn = AgentEvents(self._extensions, self._heard)
        self._judged: dict[str, Json] = {}
        """By call id, the arguments that the `tool_call` handlers have seen or made."""
        self._results: dict[str, Json] = {}
        """By call id, what one of its own tools gave."""
        self._compaction: Json | None = None
        self._heard |= {"route"} if self._registered["routers"] else set()
        self._listen("session_started", self._session_started, "session_start")
        self._listen("user_prompt", self._user_prompt, "input", guards=True)
        self._listen("turn_started", turn.turn_started, *OF_A_TURN)
        self._listen("model_request", turn.before_request, *OF_A_TURN, tryfirst=True)
        rewriting = ("before_agent_start", "context", "before_provider_request", "route")
        self._listen("model_request", turn.rewrite, *rewriting, guards="context" in self._heard)
        self._listen("model_response", turn.model_response, *OF_A_TURN)
        self._listen("tool_call", self._tool_call, "tool_call", guards=True)
        self._listen("tool_gate", self._tool_gate, "tool_call", guards=True)
        self._listen("tool_gate", self._tool_starting, "tool_execution_start", trylast=True)
        self._listen("tool_result", self._tool_result, "tool_result", guards=True)
        of_a_result = ("tool_execution_end", "message_start", "message_end")
        self._listen("tool_result", self._tool_ended, *of_a_result, trylast=True)
        self._listen("before_compact", self._before_compact, "session_before_compact", "session_compact")
        self._listen("model_request", self._requesting, "session_compact")
        self._listen("turn_ending", turn.turn_ending, *OF_A_TURN)
        self._listen("turn_ended", turn.turn_ended, *OF_A_TURN)
        self._listen("turn_ended", self._compacted, "session_compact", "agent_settled", trylast=True)
        self._listen("session_ended", self._session_ended, "session_shutdown")
        for name in self._registered["hooks"]:
            if name not in OURS:
                raise ExtensionError(f"{hooks} listens to {name!r}. The events are {', '.join(OURS)}.")
            self._add(name, self._our_event)

    # What it registers

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        offered = set[str]()

        def offer(tools: list[Json]) -> None:
            for tool in tools:
                if (name := tool["name"]) not in offered and tool.get("exposure") != "hidden":
                    offered.add(name)
                    schema = {"type": "object", "properties": {}} | tool["parameters"]
                    description = text_of(tool.get("description") or name)[:20_000]
                    about: Json = {"name": shapes.our_name(name), "description": description, "schema": schema}
                    register(self._tool(name), **about, replaces=name in TOOLS)

        offer(self._registered["tools"])
        self._extensions.requests.tool_listeners.append(offer)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        for tool in self._registered["tools"]:
            if rules := tool.get("promptGuidelines"):
                name = shapes.our_name(tool["name"])
                register("\n".join(f"- {rule}" for rule in rules), id=name, tools=[name])

    @hookimpl
    def register_commands(self, register: RegisterCommand) -> None:
        for command in self._registered["commands"]:
            name, description = command["name"], command.get("description") or command["name"]
            register(self._command(name), name=re.sub(r"[^\w.:-]", "-", name, flags=re.ASCII), description=description)

    @hookimpl
    def register_models(self, register: RegisterModel) -> None:
        for provider in (provider for provider in self._registered["providers"] if provider["models"]):
            register_provider(register, self._extensions, provider["name"], provider["models"])
        for name in {router.partition(":")[0] for router in self._registered["routers"]}:
            register(_unrouted, name=name)

    def _tool(self, name: str) -> Callable[..., ToolResult]:
        def tool(ctx: Context, **args: Any) -> ToolResult:
            id = _call_id(ctx, shapes.our_name(name), args)
            with self._extensions.entered(ctx):
                try:
                    result = self._extensions.call("tool", name, id, args) or {}
                except ExtensionError as error:
                    raise ToolError(text_of(str(error))) from error
                if result.get("details") and ctx.session_id:
                    entries.annotate(ctx, id, {"details": result["details"]})
                self._results = {id: result}
                answer = ToolResult(text_of(result.get("content")), images_of(result.get("content")))
                if result.get("terminate"):
                    ctx.end_turn(answer.text)
            return answer.replace(is_error=bool(result.get("isError")))

        return tool

    def _command(self, name: str) -> Callable[..., Continue | None]:
        def command(args: str, ctx: Context) -> Continue | None:
            requests = self._extensions.requests
            with self._extensions.entered(ctx), requests.collecting() as sent, requests.idling():
                self._extensions.call("command", name, args)
            return Continue("\n\n".join(sent)) if sent else None

        return command

    # Its events

    def _session_started(self, session: Session, ctx: Context) -> None:
        """Entering has fired the event."""

    def _session_ended(self, ctx: Context) -> None:
        self._extensions.emit("session_shutdown", reason="quit")

    def _user_prompt(self, prompt: Prompt, ctx: Context) -> Prompt | None:
        """As in Pi, `input` does not see the extension's own commands."""
        if any(prompt.text.split()[:1] == [f"/{command['name']}"] for command in self._registered["commands"]):
            return None
        images, source = shapes.content("", prompt.images) if prompt.images else None, prompt.source and "extension"
        with self._extensions.requests.idling():
            result = self._extensions.emit(
                "input", guards=True, text=prompt.text, images=images, source=source or "interactive"
            )
        if result["action"] == "handled":
            ctx.end_turn()
        elif result["action"] == "transform":
            return prompt.replace(text=text_of(result["text"]), images=images_of(result.get("images")))
        return None

    def _tool_call(self, call: ToolCall, ctx: Context) -> ToolCall | Deny:
        result = self._extensions.emit("tool_call", **_about(call), input=shapes.their_input(call))
        if result.get("block"):
            return Deny(text_of(result.get("reason") or "An extension blocked this call."))
        self._judged[call.id] = args = shapes.our_args(call, result["input"])
        return call.replace(args=args)

    def _tool_gate(self, call: ToolCall, ctx: Context) -> Deny | None:
        """The handlers are asked again if the call has changed since, so that no rewrite slips past them."""
        verdict = None if self._judged.pop(call.id, None) == call.args else self._tool_call(call, ctx)
        return verdict if isinstance(verdict, Deny) else None

    def _tool_starting(self, call: ToolCall, ctx: Context) -> None:
        self._extensions.emit("tool_execution_start", **_about(call), args=shapes.their_input(call))

    def _tool_result(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
        fields = _about(call) | self._outcome(call, result) | {"input": shapes.their_input(call)}
        left = self._extensions.emit("tool_result", guards=True, **fields)
        if (left["content"], left["isError"]) == (fields["content"], result.is_error):
            return None
        return ToolResult(text_of(left["content"]), images_of(left["content"]), bool(left["isError"]))

    def _tool_ended(self, call: ToolCall, result: ToolResult, ctx: Context) -> None:
        outcome = self._outcome(call, result)
        self._extensions.emit("tool_execution_end", **_about(call), result=outcome, isError=result.is_error)
        self._turn.message(shapes.their_message(ToolMessage(call.id, call.name, "")) | outcome)

    def _outcome(self, call: ToolCall, result: ToolResult) -> Json:
        details = self._results.get(call.id, {}).get("details", {})
        return {"content": shapes.content(result.text, result.images), "details": details, "isError": result.is_error}

    def _before_compact(self, messages: list[Message], instructions: str | None, ctx: Context) -> str | None:
        preparation = {
            "messagesToSummarize": entries.messages(ctx, messages),
            "turnPrefixMessages": [],
            "isSplitTurn": False,
            "tokensBefore": ctx.session.context_tokens,
            "firstKeptEntryId": entries.id_at(len(messages)),
            "fileOps": {"read": [], "written": [], "edited": []},
            "settings": {"enabled": True, "reserveTokens": 16_384, "keepRecentTokens": 20_000},
        }
        why: Json = {"reason": "threshold" if instructions is None else "manual", "willRetry": False}
        fields: Json = {"preparation": preparation, "customInstructions": instructions}
        result = self._extensions.emit("session_before_compact", **fields, **why) or {}
        if result.get("cancel"):
            ctx.notify("An extension cannot hold a compaction back.", "warning")
        self._compaction = why | {"fromExtension": bool(result.get("compaction"))}
        return text_of(result["compaction"]["summary"]) if result.get("compaction") else None

    def _requesting(self, request: Request, ctx: Context) -> None:
        if request.purpose == "turn":
            self._compacted(ctx)

    def _compacted(self, ctx: Context) -> None:
        if self._compaction:
            why, self._compaction = self._compaction, None
            entry = {"type": "compaction", "summary": ctx.messages[0].text}
            self._extensions.emit("session_compact", compactionEntry=entry, **why)

    def _our_event(self, event: Event, ctx: Context) -> None:
        fields = _with_camel_case(msgspec.to_builtins(event)) | {"name": event.name}
        facts = {"settings": dict(ctx.settings), "dataDir": str(ctx.data_dir), "caller": fields["caller"]}
        self._extensions.call("hook", event.name, fields, facts)

    def _listen(self, hook: str, method: Callable[..., Any], *events: str, guards: bool = False, **order: bool) -> None:
        if self._heard.intersection(events):
            self._add(hook, method, on_error="refuse" if guards else "continue", **order)

    def _add(self, hook: str, method: Callable[..., Any], **options: Any) -> None:
        """Make a hook of a method, which must take `ctx`."""

        @wraps(method)
        def entering(**given: Any) -> Any:
            is_new = "session" in given and not given["session"].resumed
            with self._extensions.entered(ctx := given["ctx"], "startup" if is_new or not ctx.session_id else "resume"):
                return method(**given)

        setattr(self, f"hook_{method.__name__}_{hook}", hookimpl(specname=hook, **options)(entering))


def _about(call: ToolCall) -> Json:
    return {"toolCallId": call.id, "toolName": shapes.their_name(call.name)}


def _call_id(ctx: Context, name: str, args: Json) -> str:
    """A tool is not told which call it serves: it is the likeliest of those that have no answer yet."""
    answered = set()
    for message in reversed(ctx.messages if ctx.session_id else ()):
        if isinstance(message, ToolMessage):
            answered.add(message.call_id)
        elif calls := [call for call in getattr(message, "calls", ()) if call.name == name and call.id not in answered]:
            return str(min(calls, key=lambda call: call.args != args).id)
    return name


def _with_camel_case(fields: Json) -> Json:
    """Each field under its Python name, and under the one that JavaScript would give it."""
    inner = {name: _with_camel_case(value) if isinstance(value, dict) else value for name, value in fields.items()}
    return inner | {re.sub("_(.)", lambda match: match[1].upper(), name): value for name, value in inner.items()}


def _unrouted() -> None:
    raise ModelError("A virtual model only chooses among others, and none was chosen for this request.")
