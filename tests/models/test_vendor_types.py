"""Our requests, and the replies that the tests parse, are what the vendors' SDKs say they are."""

import typing

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter, ValidationError

from fault_server import KEY
from hookspecs import Image, ToolResult
from wire_formats import Chat, Messages, Responses, Said

PICTURE = Image("aGVsbG8=", "image/png")
CALLS = [("c1", "look", "{}"), ("c2", "ls", "{}")]
REQUESTS = {
    "anthropic": MessageCreateParamsStreaming,
    "openai": ResponseCreateParamsStreaming,
    "openai-chat": CompletionCreateParamsStreaming,
}


def look():
    """Take a picture."""
    return ToolResult("", (PICTURE,))


def conforms(value, kind):
    """Pydantic checks an `Iterable` lazily, and drops unknown keys, so this walks the SDK's annotations itself."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated or getattr(origin, "_name", "") in ("Required", "NotRequired"):
        return conforms(value, arguments[0])
    if origin in (typing.Union, type(int | str)):
        return any(conforms(value, one) for one in arguments)
    if origin is typing.Literal:
        return value in arguments
    if hasattr(kind, "__required_keys__"):
        fields = typing.get_type_hints(kind, include_extras=True)
        required = {name for name, field in fields.items() if str(field).startswith("typing.Required")}
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(conforms(value[name], fields[name]) for name in value)
    if origin is dict:
        return isinstance(value, dict)
    if origin:
        return isinstance(value, list) and all(conforms(item, arguments[0]) for item in value)
    return isinstance(value, kind)


@pytest.mark.parametrize("settings", [{}, {"reasoning": "high", "max_output_tokens": 2000}])
def test_requests_have_the_sdks_shape(home, faults, play, provider, settings):
    home.harness.plugins.configure("models", settings)
    home.harness.sessions.provide(lambda session: [look])
    play(Said(""), session_id="s")
    run = play(
        Said("Looking.", CALLS, "" if provider == "openai-chat" else "Hm."),
        Said('{"n": 1}'),
        session_id="s",
        images=[PICTURE],
        output_schema={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
    )
    assert run.status == "done"
    body, kind = faults.seen[-1].body, REQUESTS[provider]
    assert faults.seen[-1].text.count(PICTURE.data) == 2
    assert conforms(body, kind) and "json_schema" in faults.seen[-1].text
    last = body.get("messages", body.get("input"))[-1]
    last["unknown"] = 1
    assert not conforms(body, kind)


@pytest.mark.parametrize(
    ("format", "event", "whole"),
    [
        (Chat, ChatCompletionChunk, ChatCompletion),
        (Messages, RawMessageStreamEvent, Message),
        (Responses, ResponseStreamEvent, Response),
    ],
)
def test_the_replies_that_we_parse_have_the_sdks_shape(format, event, whole):
    adapter = TypeAdapter(event)
    for stop in ("stop", "length", "refusal"):
        for sent in format.events(Said("Text.", CALLS, "Hm.", stop)):
            assert sent == "[DONE]" or adapter.validate_python(sent)
    assert whole.model_validate(format.whole(Said("Text.", CALLS)))
    with pytest.raises(ValidationError):
        adapter.validate_python({"type": "unheard of"})


def test_anthropic_gets_alternating_roles_unique_ids_and_cache_marks(home, faults, play):
    play(Said(calls=[("call:0", "no.such", "{}")]), Said(calls=[("call:0", "ls", "{}")]), Said(""), session_id="s")
    play(
        Said("One.", [("a", "ls", "{}"), ("b", "ls", "{}")], "Hm."),
        Said("Two."),
        session_id="s",
        model="anthropic:scripted",
    )
    before, after = faults.seen
    assert (after.headers["x-api-key"], after.headers["anthropic-version"]) == (KEY, "2023-06-01")
    messages = after.body["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * 3 + ["user"]
    assert [block["type"] for block in messages[-2]["content"]] == ["thinking", "text", "tool_use", "tool_use"]
    assert messages[-2]["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": "sealed"}
    blocks = [block for message in messages for block in message["content"]]
    ids = [block["id"] for block in blocks if "id" in block]
    assert ids == [block["tool_use_id"] for block in blocks if "tool_use_id" in block]
    assert len(set(ids)) == 4 and all(id.isalnum() for id in ids) and "no.such" not in str(messages[1])
    assert [n for n, message in enumerate(messages) if "cache_control" in message["content"][-1]] == [4, 6]
    assert before.body["messages"][4] == messages[4] and "cache_control" in after.body["system"][0]


def test_responses_stores_nothing_and_carries_reasoning_and_phase(faults, play):
    play(Said("One.", [("a", "ls", "{}")], "Hm."), Said("Two."), model="openai:scripted")
    before, after = (seen.body for seen in faults.seen)
    assert after["store"] is False and "previous_response_id" not in after
    assert before["prompt_cache_key"] == after["prompt_cache_key"]
    reasoning, message, call, output = after["input"][-4:]
    assert (reasoning["encrypted_content"], message["phase"]) == ("sealed", "commentary")
    assert call["call_id"] == output["call_id"] == "a"
