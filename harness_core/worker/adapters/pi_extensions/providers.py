"""A provider that an extension registers, as one of ours."""

from collections.abc import Iterator

from hookspecs import (
    AssistantMessage,
    Chunk,
    Context,
    Finish,
    ModelError,
    ModelInfo,
    ModelRequest,
    RegisterModel,
    Thinking,
    ToolCall,
)

from . import shapes
from .extensions import Extensions
from .shapes import Json, text_of


def register_provider(register: RegisterModel, extensions: Extensions, name: str, catalog: list[Json]) -> None:
    known = {
        model["id"]: ModelInfo(model.get("contextWindow"), "image" in model.get("input", ()), model["id"])
        for model in catalog
    }

    def stream(request: ModelRequest, ctx: Context) -> Iterator[Chunk]:
        messages = [shapes.their_message(message, f"{name}:{request.model}") for message in request.messages]
        for ours, theirs in zip(request.messages, messages, strict=True):
            _as_offered(ours, theirs)
        tools = list(map(shapes.their_tool, request.tools))
        context = {"systemPrompt": request.system, "messages": messages, "tools": tools}
        account = {"apiKey": request.account.key, "url": request.account.url}
        with extensions.entered(ctx):
            extensions.call("request", name, request.model, context, account)
            while (event := extensions.call("next")).get("type") not in ("done", "error", None):
                if event["type"] == "text_delta":
                    yield text_of(event["delta"])
                elif event["type"] == "thinking_delta":
                    yield Thinking(text_of(event["delta"]))
        if event.get("type") != "done":
            raise ModelError(event.get("error", {}).get("errorMessage") or "The provider's stream ended early.")
        calls = (block for block in event["message"]["content"] if block["type"] == "toolCall")
        yield from (ToolCall(block["id"], block["name"], block["arguments"]) for block in calls)
        yield Finish("length" if event["reason"] == "length" else "stop", shapes.our_usage(event["message"]["usage"]))

    register(
        stream, name=name, describe=lambda model: known.get(model, ModelInfo()), models=lambda: list(known.values())
    )


def _as_offered(ours: object, theirs: Json) -> None:
    """A model knows only three roles, and must see its calls with the arguments of the tools that it is offered."""
    if theirs["role"] == "custom":
        theirs["role"] = "user"
    elif isinstance(ours, AssistantMessage):
        blocks = (block for block in theirs["content"] if block["type"] == "toolCall")
        for block, call in zip(blocks, ours.calls, strict=True):
            block["arguments"] = call.args
