"""The events of Pi's agent loop, from our hooks. What Pi calls a turn is one request and its tool calls."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hookspecs import (
    AddContext,
    AssistantMessage,
    Context,
    Continue,
    Message,
    Request,
    Response,
    ToolError,
    Turn,
    UserMessage,
)
from hookspecs.models import parse_reasoning

from . import entries, shapes
from .extensions import Extensions
from .shapes import Json, text_of

_NOT_STORED = ("provider", "model", "usage")
"""What Pi keeps with a reply, and our conversation does not."""


class AgentEvents:
    """Our hooks for turns and requests, which fire Pi's events. Only those that are `heard` are built."""

    def __init__(self, extensions: Extensions, heard: Collection[str]) -> None:
        self._extensions = extensions
        self._heard = heard
        self._prompt: str | None = None
        """The prompt of a turn which has yet to make its first request."""
        self._system = ("", "")
        """Our system prompt, and what the extensions have made of it for this turn."""
        self._start: int | None = None
        """Where the messages of Pi's agent run start, while one is open."""
        self._index = 0
        self._reply: Json | None = None
        """The reply to the request whose `turn_end` is still to come."""
        self._is_requesting = False
        self._is_unsettled = False

    def turn_started(self, turn: Turn, ctx: Context) -> None:
        self._prompt, self._system, self._is_unsettled = turn.prompt, ("", ""), True

    def before_request(self, request: Request, ctx: Context) -> AddContext | None:
        """Only now is the system prompt known. A request may come here again, once a hook has added to it."""
        if request.purpose != "turn" or self._is_requesting:
            return None
        self._is_requesting, self._extensions.requests.system = True, self._system[1] or request.system
        self._extensions.requests.has_answered = False
        self._select_model(request.model, ctx)
        added = self._end_turn(ctx)
        if (prompt := self._prompt) is not None:
            self._prompt = None
            added += self._before_agent_start(prompt, request, ctx)
        if self._start is None:
            self._start, self._index = len(request.messages) - 1, 0
            self._emit("agent_start")
            self.message(shapes.their_message(UserMessage(prompt)) if prompt else None)
        self._emit("turn_start", turnIndex=self._index, timestamp=int(time.time() * 1000))
        return AddContext("\n\n".join(added)) if added else None

    def rewrite(self, request: Request, ctx: Context) -> Request | None:
        if request.purpose not in ("turn", "child") or self._extensions.requests.is_completing:
            return None
        changed = request
        if request.purpose == "turn" and self._system[0] != self._system[1]:
            changed = changed.replace(system=request.system.replace(*self._system, 1))
        if "context" in self._heard:
            changed = changed.replace(messages=self._context(request, ctx))
        if request.model in self._extensions.registered["routers"]:
            changed = self._routed(changed, ctx)
        if "before_provider_request" in self._heard:
            messages, tools = entries.messages(ctx, changed.messages), list(map(shapes.their_tool, changed.tools))
            payload = {"model": changed.model, "system": changed.system, "messages": messages, "tools": tools}
            self._emit("before_provider_request", payload=payload)
        return None if changed == request else changed

    def model_response(self, response: Response, ctx: Context) -> Response | None:
        if response.purpose != "turn":
            return None
        self._is_requesting, self._extensions.requests.has_answered = False, not response.calls
        self._emit("after_provider_response", status=200, headers={})
        said = AssistantMessage(response.text, tuple(response.calls))
        reply = shapes.their_message(said, response.model, response.usage)
        self._reply = self.message(reply)
        text = text_of(self._reply["content"]) if self._reply else response.text
        if "agent_end" in self._heard:
            entries.annotate(ctx, entries.key_of(said.replace(text=text)), {key: reply[key] for key in _NOT_STORED})
        return None if text == response.text else response.replace(text=text)

    def turn_ending(self, ctx: Context) -> Continue | None:
        with self._extensions.requests.collecting() as sent:
            sent += self._end_turn(ctx, is_last=True)
            self._end_run(ctx)
            if not sent:
                sent += self._boundary("agent_before_settle", ctx, is_last=True)
        return Continue("\n\n".join(sent)) if sent else None

    def turn_ended(self, turn: Turn, ctx: Context) -> None:
        self._is_requesting = False
        if self._is_unsettled:
            self._is_unsettled = False
            self._end_turn(ctx)
            self._end_run(ctx)
            with self._extensions.requests.idling():
                self._emit("agent_settled", aborted=turn.status == "interrupted")

    def message(self, message: Json | None) -> Json | None:
        """Tell of a whole message. The result is the message as the extensions leave it."""
        if message is None:
            return None
        self._emit("message_start", message=message)
        return self._emit("message_end", message=message) or message

    def _before_agent_start(self, prompt: str, request: Request, ctx: Context) -> list[str]:
        tools = [shapes.their_name(tool.name) for tool in request.tools]
        options: Json = {"forceSystemPrompt": request.system, "selectedTools": tools, "cwd": str(ctx.cwd)}
        options["contextFiles"] = list(_context_files(ctx.cwd))
        if not (result := self._emit("before_agent_start", messageType="user", prompt=prompt, options=options)):
            return []
        if not request.system:
            raise ToolError("Its before_agent_start handler needs the permission conversation.")
        options = result["systemPromptOptions"]
        sections = (f"<{name}>\n{text}\n</{name}>" for name, text in options["sections"].items() if text)
        rules = "\n".join(f"- {rule}" for rule in options["promptGuidelines"])
        parts = (options.get("forceSystemPrompt", request.system), options["appendSystemPrompt"], rules, *sections)
        self._system = request.system, text_of("\n\n".join(filter(None, parts)))
        self._extensions.requests.system = self._system[1]
        return [self._extensions.requests.said(message | {"role": "custom"}) for message in result["messages"]]

    def _context(self, request: Request, ctx: Context) -> list[Message]:
        """Node gives only its place for a message that comes back as it went, which therefore loses nothing."""
        if not request.messages:
            raise ToolError("Its context handler needs the permission conversation.")
        same, new = self._extensions.requests.patches.of_context(ctx, request.messages, request.model)

        def ours(message: Json | int) -> Message:
            if isinstance(message, int):
                return request.messages[message]
            place = message.get("place")
            return shapes.our_message(message, request.messages[place] if isinstance(place, int) else None)

        return list(map(ours, self._extensions.emit("context", guards=True, same=same, new=new)))

    def _routed(self, request: Request, ctx: Context) -> Request:
        """A virtual model names a real one for each request."""
        states = ctx.state.setdefault("routes", {})
        asked = {"messages": entries.messages(ctx, request.messages), "state": states.get(request.model)}
        asked |= {"reason": "continuation" if self._index else "user", "thinkingLevel": request.reasoning or "off"}
        route = self._extensions.call("route", request.model, asked)
        states[request.model] = route.get("state", states.get(request.model))
        reasoning = parse_reasoning(level) if (level := route.get("thinkingLevel", "off")) != "off" else None
        return request.replace(model="{provider}:{id}".format_map(route["model"]), reasoning=reasoning)

    def _select_model(self, model: str, ctx: Context) -> None:
        if "model_select" in self._heard and (before := ctx.state.get("model")) != model:
            ctx.state["model"] = model
            models = {"model": shapes.their_model(model), "previousModel": before and shapes.their_model(before)}
            self._emit("model_select", **models, source="set" if before else "restore")

    def _end_turn(self, ctx: Context, *, is_last: bool = False) -> list[str]:
        reply, self._reply = self._reply, None
        if reply is None:
            return []
        self._index += 1
        if "turn_end" not in self._heard:
            return []
        called = {block["id"] for block in reply["content"] if block["type"] == "toolCall"}
        latest = entries.messages(ctx, ctx.messages[-2 * len(called) :]) if called else []
        results = [message for message in latest if message.get("toolCallId") in called]
        fields = {"turnIndex": self._index - 1, "message": reply, "toolResults": results, "toolResultEntryIds": []}
        return self._boundary("turn_end", ctx, is_last=is_last, **fields)

    def _boundary(self, event: str, ctx: Context, *, is_last: bool, **fields: object) -> list[str]:
        """Handlers may add entries here, and have the run go on. The result is what the model is to be told now."""
        preview: Json = dict.fromkeys(("contextEntries", "contextMessages", "llmMessages", "pendingMessages"), ())
        result = self._emit(event, outcome="completed", context=preview | {"canContinue": True}, **fields) or {}
        requests, told = self._extensions.requests, []
        for entry in result.get("entries", ()):
            if entry["type"] == "custom":
                entries.add(ctx, entry)
            elif entry["type"] == "custom_message" and is_last and not result["continue"]:
                requests.send(entry | {"role": "custom"}, {"deliverAs": "nextTurn"})
            elif entry["type"] == "custom_message":
                told.append(requests.said(entry | {"role": "custom"}))
        return told or (["Continue."] if is_last and result.get("continue") else [])

    def _end_run(self, ctx: Context) -> None:
        start, self._start = self._start, None
        if start is not None and "agent_end" in self._heard:
            self._emit("agent_end", messages=entries.messages(ctx, ctx.messages[max(start, 0) :]))

    def _emit(self, event: str, **fields: Any) -> Json | None:
        return self._extensions.emit(event, **fields) if event in self._heard else None


def _context_files(cwd: Path) -> Iterator[Json]:
    """The instruction files that Pi would have read, of those that the plugin may."""
    for folder in reversed((cwd, *cwd.parents)):
        for path in (folder / "AGENTS.md", folder / "CLAUDE.md"):
            with suppress(OSError):
                yield {"path": str(path), "content": path.read_text("utf-8-sig", "replace")}
                break
