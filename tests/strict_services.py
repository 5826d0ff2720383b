"""One strict mock for each service. It holds every request to the service's rules, and refuses in the service's words.

No hosted service was reached. Each rule names where it was read: a vendor's SDK or server, another client that works
round it, or a report of the refusal. Nothing here is shared with the table that the product uses.
"""

import base64
import json
import re
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from jsonschema import Draft202012Validator

from fault_server import FaultServer, Handler, Seen, status, stream
from wire_formats import Chat, Messages, Responses, Said

NAME = r"[a-zA-Z0-9_-]{1,64}"
MAGIC = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}


class Rule(NamedTuple):
    """`complaints(body)` yields what the service says of a request that breaks the rule."""

    source: str
    complaints: Callable


def rule(source):
    return lambda complaints: Rule(source, complaints)


def nodes(schema):
    """A schema and all those within it."""
    if isinstance(schema, dict):
        yield schema
        inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("prefixItems", ())]
        inner += [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
        inner += [part for key in ("properties", "$defs") for part in schema.get(key, {}).values()]
        for part in inner:
            yield from nodes(part)


def schemas(body):
    declared = [tool.get("function", tool) for tool in body.get("tools", ())]
    return [tool[key] for tool in declared for key in ("parameters", "input_schema") if key in tool]


def objects(value):
    """Every object in some JSON."""
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(inner)


def only_fields(source, allowed):
    return Rule(
        source, lambda body: (f"{name}: Extra inputs are not permitted" for name in body.keys() - allowed.split())
    )


def image_types(source, *types):
    def complaints(body):
        for part in objects(body.get("messages") or body["input"]):
            url = part.get("image_url")
            url = url["url"] if isinstance(url, dict) else url
            if url and url.partition(";")[0].removeprefix("data:image/") not in types:
                yield f"You uploaded an unsupported image. It must have one of these formats: {list(types)}."

    return Rule(source, complaints)


def efforts(source, by_model):
    """`by_model` gives each model's levels. One that is not in it takes none."""

    def complaints(body):
        name = "reasoning.effort" if "input" in body else "reasoning_effort"
        effort, levels = (
            body.get("reasoning_effort") or body.get("reasoning", {}).get("effort"),
            by_model.get(body["model"]),
        )
        if effort and not levels:
            yield f"Unsupported parameter: '{name}' is not supported with this model."
        elif effort and effort not in levels.split():
            yield f"Unsupported value: '{name}' does not support '{effort}'. Supported values are: {levels.split()}."

    return Rule(source, complaints)


@rule("litellm, prompt_templates/json_schema_utils.py, for OpenAI; Anthropic's refusal names the same keywords")
def an_object_at_the_top(body):
    for schema in schemas(body):
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "const", "not"}:
            yield "Invalid schema: it must be an 'object' with no 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top."


@rule("OpenAI's invalid_function_parameters errors, as users of MCP servers report them")
def arrays_have_items(body):
    for schema in schemas(body):
        if "properties" not in schema:
            yield "Invalid schema for function: object schema missing properties."
        if any("array" in node.get("type", ()) and "items" not in node for node in nodes(schema)):
            yield "Invalid schema for function: array schema missing items."


@rule("mistral-common 1.13, validator.py, _validate_function; anthropic 2.25, types/tool_param.py")
def schemas_are_valid(body):
    for schema in schemas(body):
        if not is_schema(json.dumps(schema)):
            yield "JSON schema is invalid. It must match JSON Schema draft 2020-12."


@cache
def is_schema(text):
    """Every request brings the same tools, and checking one takes milliseconds."""
    return Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(json.loads(text))


def output_format(body):
    """The part of a request that holds the answer's `schema`, in any of the three formats."""
    holder = body.get("text") or body.get("output_config") or {}
    return holder.get("format") or body.get("response_format", {}).get("json_schema") or {}


def is_open(node):
    is_typed = node.keys() & {"type", "anyOf"} and "prefixItems" not in node
    return not is_typed or (node.get("type") == "object" and node.get("additionalProperties") is not False)


@rule("anthropic 2.25, lib/_parse/_transform.py, which takes all else out of a schema")
def the_output_schema_is_closed(body):
    for node in nodes(output_format(body).get("schema")):
        if is_open(node) or node.keys() & {"minimum", "exclusiveMinimum", "maximum", "maxLength", "oneOf", "$ref"}:
            yield "output_config.format.schema: it is not supported, or 'additionalProperties' must be false"


@rule("pydantic-ai 2.85, profiles/openai.py, OpenAIJsonSchemaTransformer")
def the_output_schema_is_strict(body):
    format = output_format(body)
    if format and (format["schema"].get("type") != "object" or not re.fullmatch(NAME, format["name"])):
        yield "Invalid schema for response_format: it must be a JSON Schema of 'type: object', with a name."
    for node in nodes(format["schema"]) if format.get("strict") else ():
        all_required = set(node.get("required", ())) == set(node.get("properties", ()))
        if is_open(node) or not all_required or node.keys() & {"default", "maxLength", "uniqueItems", "oneOf"}:
            yield "Invalid schema for response_format: a strict one lists and requires every property."


@rule("pydantic-ai 2.85: models/groq.py and google.py; a server that decodes by a grammar could call no tool")
def no_output_schema_beside_tools(body):
    if output_format(body) and body.get("tools"):
        yield "json mode cannot be combined with tool/function calling"


# Anthropic's Messages


def blocks(body, type):
    return [block for message in body["messages"] for block in message["content"] if block["type"] == type]


@rule("anthropic 2.25, types/message_create_params.py")
def roles_alternate(body):
    roles = [message["role"] for message in body["messages"]]
    if roles != (["user", "assistant"] * len(roles))[: len(roles)] or roles[-1] != "user":
        yield "messages: roles must alternate between user and assistant, and end with user"


@rule("Pi, providers/anthropic.ts and transform-messages.ts, which filter out each of these")
def nothing_is_empty(body):
    if not all(message["content"] for message in body["messages"]):
        yield "messages: all messages must have non-empty content"
    if any(part.get("type") == "text" and not part["text"].strip() for part in objects(body["messages"])):
        yield "messages: text content blocks must contain non-whitespace text"


@rule("Anthropic's guide to tool use, 'Handling results from client tools'")
def results_come_first(body):
    for before, message in pairwise([{"content": []}, *body["messages"], {"content": []}]):
        asked = [block["id"] for block in before["content"] if block["type"] == "tool_use"]
        first = [block.get("tool_use_id") for block in message["content"][: len(asked)]]
        if sorted(asked) != sorted(map(str, first)) or any(
            "tool_use_id" in b for b in message["content"][len(asked) :]
        ):
            yield "`tool_use` ids were found without `tool_result` blocks immediately after"


@rule("Pi, providers/anthropic.ts, normalizeToolCallId")
def uses_are_well_named(body):
    ids = [block["id"] for block in blocks(body, "tool_use")]
    if len(set(ids)) < len(ids):
        yield "`tool_use` ids must be unique"
    if not all(re.fullmatch(NAME, block[key]) for block in blocks(body, "tool_use") for key in ("id", "name")):
        yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"


@rule("vellum-ai/vellum-assistant, pull request 18387")
def errors_hold_only_text(body):
    for result in blocks(body, "tool_result"):
        if result.get("is_error") and any(part["type"] != "text" for part in result["content"]):
            yield "tool_result: all content must be type `text` if `is_error` is true"


@rule("anthropic 2.25, types/base64_image_source_param.py; Anthropic's guide to vision")
def images_are_what_they_say(body):
    for source in (part for part in objects(body["messages"]) if part.get("type") == "base64"):
        start = base64.b64decode(source["data"][:16])
        if source["media_type"] not in MAGIC.values():
            yield "image.source.media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'"
        elif not any(start.startswith(magic) and type == source["media_type"] for magic, type in MAGIC.items()):
            yield "image.source.base64.data: Image does not match the provided media type"
        if len(source["data"]) > 5 << 20:
            yield "image.source.base64: image exceeds 5 MB maximum"


@rule("Anthropic's guide to prompt caching")
def four_cache_marks(body):
    if sum("cache_control" in part for part in objects(body)) > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."


@rule("Anthropic's refusal of MCP tools whose arguments have names such as $filter, as users report it")
def arguments_are_well_named(body):
    if not all(
        re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for schema in schemas(body) for name in schema["properties"]
    ):
        yield "input_schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"


@rule("Anthropic's guide to extended thinking, 'Preserving thinking blocks' and 'Toggling thinking modes'")
def thinking_is_whole(body):
    if any(block["signature"] != "sealed" for block in blocks(body, "thinking")):
        yield "messages.1.content.0: Invalid `signature` in `thinking` block"
    if any(message["content"][-1]["type"] == "thinking" for message in body["messages"]):
        yield "messages.1: The final block in an assistant message cannot be `thinking`."
    at = len(body["messages"]) - 1
    while body["messages"][at]["content"][0]["type"] == "tool_result":
        at -= 2
    opening = [message["content"][0]["type"] for message in body["messages"][at + 1 : at + 2]]
    if body.get("thinking", {}).get("type") == "enabled" and opening not in ([], ["thinking"]):
        yield "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`."


CLAUDES = {
    "claude-opus-4-7": (128_000, "adaptive disabled", "low medium high xhigh max"),
    "claude-sonnet-4-6": (128_000, "adaptive enabled disabled", "low medium high max"),
    "claude-haiku-4-5-20251001": (64_000, "enabled disabled", ""),
    "claude-sonnet-5-5": (128_000, "adaptive between_tools", "low medium high xhigh max"),
    "claude-opus-5-5": (128_000, "adaptive", "low medium high xhigh max"),
    "claude-next": (20_000, "adaptive", "low high"),
    "claude-plain": (4096, "disabled", ""),
}
"""The most tokens, the types of thinking and the efforts. The last two are models that no table knows."""


@rule("anthropic 2.25, types/model_info.py, thinking_types.py, effort_capability.py, thinking_config_enabled_param.py")
def within_the_models_means(body):
    most, types, levels = next(
        found for name, found in CLAUDES.items() if body["model"] in name or name in body["model"]
    )
    thinking, effort = body.get("thinking"), body.get("output_config", {}).get("effort")
    if body["max_tokens"] > most:
        yield f"max_tokens: {body['max_tokens']} > {most}, which is the maximum allowed number of output tokens"
    if thinking and thinking["type"] not in types.split():
        yield f'"thinking.type.{thinking["type"]}" is not supported for this model.'
    if effort and effort not in levels.split():
        yield (
            f"This model does not support effort level '{effort}'." if levels else "This model does not support effort."
        )
    if thinking and thinking["type"] == "enabled" and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`, which is at least 1024"


@rule("Anthropic's guide 'Claude on Amazon Bedrock (Opus 4.6 and earlier)', which warns of the SDKs' later default")
def the_version_of_older_models(body):
    if body["anthropic_version"] != "bedrock-2023-05-31":
        yield "Invalid API version"


def listed_claude(name):
    most, types, levels = CLAUDES[name]

    def support(names, chosen):
        return {name: {"supported": name in chosen.split()} for name in names.split()}

    thinking = {"supported": types != "disabled", "types": support("adaptive enabled disabled between_tools", types)}
    effort = {"supported": bool(levels)} | support("low medium high xhigh max", levels)
    capabilities = {"thinking": thinking, "effort": effort, "image_input": {"supported": True}}
    return {"id": name, "max_tokens": most, "max_input_tokens": 200_000, "capabilities": capabilities}


MESSAGES = [
    roles_alternate,
    nothing_is_empty,
    results_come_first,
    uses_are_well_named,
    errors_hold_only_text,
    images_are_what_they_say,
    four_cache_marks,
    an_object_at_the_top,
    schemas_are_valid,
    arguments_are_well_named,
    thinking_is_whole,
    within_the_models_means,
    the_output_schema_is_closed,
]
MESSAGE_FIELDS = "max_tokens messages system tools thinking output_config"


# OpenAI's Responses


@rule("Pi, providers/openai-responses-shared.ts and transform-messages.ts")
def calls_and_outputs_pair_up(body):
    calls, outputs = (
        [item["call_id"] for item in body["input"] if item["type"] == type]
        for type in ("function_call", "function_call_output")
    )
    if len(set(calls)) < len(calls) or not all(0 < len(id) <= 64 for id in calls):
        yield "Invalid 'input.call_id': it is a duplicate, or too long."
    if sorted(calls) != sorted(outputs):
        yield "No tool output found for function call."
    if not all(re.fullmatch(NAME, item["name"]) for item in body["input"] if item["type"] == "function_call"):
        yield "Invalid 'input.name': string does not match pattern."


@rule("openai 3.77, types/responses/response_reasoning_item_param.py; Pi, providers/openai-responses-shared.ts")
def reasoning_leads_somewhere(body):
    for item, following in pairwise([*body["input"], {"type": "end"}]):
        if item["type"] == "reasoning" and item.get("encrypted_content") != "sealed":
            yield "The encrypted content could not be verified."
        leads_on = following["type"] in ("reasoning", "function_call") or following.get("role") == "assistant"
        if item["type"] == "reasoning" and not leads_on:
            yield "Item of type 'reasoning' was provided without its required following item."


OPENAI = [
    the_output_schema_is_strict,
    an_object_at_the_top,
    arrays_have_items,
    schemas_are_valid,
    image_types("OpenAI's guide to images and vision", "png", "jpeg", "gif", "webp"),
    efforts(
        "pydantic-ai 2.85, profiles/openai.py",
        {
            "gpt-5": "minimal low medium high",
            "gpt-5.1": "none low medium high",
            "gpt-5.6-sol": "none low medium high xhigh max",
            "o3": "low medium high",
            "gpt-next": "medium high",
        },
    ),
]


# Chat Completions


def replies(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def calls(body):
    return [call for reply in replies(body) for call in reply.get("tool_calls", ())]


@rule("mistral-common 1.13, validator.py, MistralRequestValidatorV11; OpenAI words the same refusal this way")
def results_follow_their_calls(body):
    waiting = []
    for message in [*body["messages"], {"role": "end"}]:
        if message["role"] == "tool" and message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        elif message["role"] == "tool" or waiting:
            yield "An assistant message with 'tool_calls' must be followed by tool messages responding to each one."
        else:
            waiting = [call["id"] for call in message.get("tool_calls", ())]
    if body["messages"][-1]["role"] not in ("user", "tool"):
        yield "Expected last role User or Tool"


@rule("Pi, providers/openai-completions.ts, normalizeToolCallId; mistral-common 1.13, validator.py")
def calls_are_well_named(body):
    ids = [call["id"] for call in calls(body)]
    if len(set(ids)) < len(ids):
        yield "Duplicate tool call id"
    if not all(0 < len(call["id"]) <= 40 and re.fullmatch(NAME, call["function"]["name"]) for call in calls(body)):
        yield "Invalid 'tool_calls': an id has at most 40 characters, and a name must match the pattern."


@rule("Pi, providers/openai-completions.ts, convertMessages; mistral-common 1.13, _validate_assistant_message")
def no_message_is_empty(body):
    for message in body["messages"]:
        content = message["content"]
        texts = [content] if isinstance(content, str) else [part.get("text", "an image") for part in content]
        if not (message.get("tool_calls") or (texts and all(text.strip() for text in texts))):
            yield f"The content of a message from the {message['role']} must not be empty."
        if message["role"] == "tool" and not isinstance(content, str):
            yield "The content of a message from the tool must be a string."


def reply_fields(source, allowed):
    def complaints(body):
        for name in {name for reply in replies(body) for name in reply} - {
            "role",
            "content",
            "tool_calls",
            *allowed.split(),
        }:
            yield f"'messages.1' : the following must be satisfied[(property '{name}' is unsupported)]"

    return Rule(source, complaints)


@rule("pydantic-ai 2.85, providers/deepseek.py; litellm 1.116, llms/deepseek/chat/transformation.py")
def reasoning_is_passed_back(body):
    if any("reasoning_content" not in reply for reply in replies(body)):
        yield "The `reasoning_content` in the thinking mode must be passed back to the API."


@rule("mistral-common 1.13, validator.py, MistralRequestValidatorV3")
def ids_have_nine_characters(body):
    for call in calls(body):
        if not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]):
            yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."


@rule("Pi, requiresAssistantAfterToolResult. mistral-common 1.13 allows it; older ones and the chat templates do not")
def a_user_follows_only_a_reply(body):
    for before, role in pairwise(message["role"] for message in body["messages"]):
        if (before, role) == ("tool", "user"):
            yield "Unexpected role 'user' after role 'tool'"
        if (before, role) == ("user", "user"):
            yield "Conversation roles must alternate user/assistant/user/assistant/..."


@rule("google-genai 3.12, types.py, Schema; pydantic-ai 2.85, profiles/google.py, GoogleOpenAPISchemaTransformer")
def schemas_are_openapi(body):
    known = "type description nullable items minItems maxItems enum properties required minimum maximum minLength "
    known += "maxLength pattern anyOf"
    where = "tools[0].function_declarations[0].parameters"
    for node in (node for schema in schemas(body) for node in nodes(schema)):
        type = node.get("type")
        yield from (
            f'Invalid JSON payload received. Unknown name "{key}" at {where}' for key in node.keys() - known.split()
        )
        if node.keys() != {"anyOf"} and type not in ("string", "number", "integer", "boolean", "array", "object"):
            yield f"{where}: a schema has either any_of alone, or one type"
        if "enum" in node and not (type == "string" and all(isinstance(word, str) and word for word in node["enum"])):
            yield f"{where}.enum: only allowed for STRING type"
        if type == "array" and "items" not in node:
            yield f"{where}.items: missing field."
        if node.get("properties") == {} or not set(node.get("required", ())) <= node.get("properties", {}).keys():
            yield f"{where}.properties: should be non-empty for OBJECT type, and hold all that is required"


@rule("Gemini's guide to thought signatures; Pi, providers/google-shared.ts")
def calls_are_signed(body):
    if any("extra_content" not in reply["tool_calls"][0] for reply in replies(body) if "tool_calls" in reply):
        yield "Function call is missing a thought_signature in functionCall parts."


@rule("ollama, api/types.go, ToolProperty: it cannot read a property that is not an object, and drops references")
def properties_are_plain(body):
    for node in (node for schema in schemas(body) for node in nodes(schema)):
        if "$ref" in node or not all(isinstance(part, dict) for part in node.get("properties", {}).values()):
            yield "json: cannot unmarshal into Go struct field of type api.ToolProperty"


CHAT = [results_follow_their_calls, calls_are_well_named, no_message_is_empty, an_object_at_the_top, schemas_are_valid]
CHAT_FIELDS = "model stream messages tools reasoning_effort response_format"
MISTRAL = [*CHAT, ids_have_nine_characters, a_user_follows_only_a_reply, no_output_schema_beside_tools]
OPENAI_CHAT = [
    *CHAT,
    *OPENAI,
    only_fields("openai 3.77, chat/completion_create_params.py", f"{CHAT_FIELDS} stream_options max_completion_tokens"),
]
RESPONSES = [
    *OPENAI,
    calls_and_outputs_pair_up,
    reasoning_leads_somewhere,
    only_fields(
        "openai 3.77, types/responses/response_create_params.py",
        "model stream store input instructions tools reasoning include prompt_cache_key max_output_tokens text",
    ),
]
COMPATIBLE = [*CHAT, arrays_have_items]
LOW_TO_HIGH = "low medium high"


@dataclass(frozen=True)
class Service:
    """`path` is the pattern of its address. It streams reasoning in the field `thinks_in`."""

    provider: str
    model: str
    rules: list
    format: type = Chat
    path: str = "/v1/chat/completions"
    key_header: str | None = "authorization"
    thinks_in: str | None = "reasoning_content"
    listing: list = field(default_factory=list)


ANTHROPIC = Service(
    "anthropic",
    "claude-haiku-4-5",
    [*MESSAGES, only_fields("anthropic 2.25, types/message_create_params.py", f"{MESSAGE_FIELDS} model stream")],
    Messages,
    "/v1/messages",
    "x-api-key",
    listing=[listed_claude(name) for name in CLAUDES],
)

SERVICES = {
    "anthropic": ANTHROPIC,
    "bedrock": replace(
        ANTHROPIC,
        provider="bedrock",
        model="us.anthropic.claude-haiku-4-5-20251001-v1:0",
        rules=[
            *MESSAGES,
            only_fields(
                "anthropic 2.25, _cloud_clients/bedrock/_client.py", f"{MESSAGE_FIELDS} model anthropic_version"
            ),
            the_version_of_older_models,
        ],
        path="/model/(?P<model>[^/]+)/invoke-with-response-stream",
        key_header="authorization",
    ),
    "bedrock-mantle": replace(
        ANTHROPIC,
        provider="bedrock-mantle",
        model="anthropic.claude-opus-4-7",
        path="/anthropic/v1/messages",
        key_header="authorization",
    ),
    "vertex": replace(
        ANTHROPIC,
        provider="vertex",
        model="claude-sonnet-4-6",
        rules=[
            *MESSAGES,
            only_fields(
                "anthropic 2.25, _cloud_clients/vertex/_client.py", f"{MESSAGE_FIELDS} model stream anthropic_version"
            ),
        ],
        path="/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/(?P<model>[^/]+):streamRawPredict",
        key_header="authorization",
    ),
    "openai": Service("openai", "gpt-5", RESPONSES, Responses, "/v1/responses"),
    "openai-chat": Service("openai-chat", "gpt-5.1", OPENAI_CHAT, thinks_in=None),
    "azure": Service("azure", "gpt-5", RESPONSES, Responses, "/openai/v1/responses", "api-key"),
    "azure-chat": Service("azure-chat", "o3", OPENAI_CHAT, Chat, "/openai/v1/chat/completions", "api-key", None),
    "cerebras": Service(
        "cerebras",
        "gpt-oss-120b",
        [
            *COMPATIBLE,
            reply_fields("cerebras-cloud-sdk 2.0, types/chat/completion_create_params.py", "reasoning"),
            efforts("cerebras-cloud-sdk 2.0, types/chat/completion_create_params.py", {"gpt-oss-120b": LOW_TO_HIGH}),
        ],
        thinks_in="reasoning",
    ),
    "deepseek": Service(
        "deepseek",
        "deepseek-v4-pro",
        [
            *COMPATIBLE,
            reasoning_is_passed_back,
            efforts("pydantic-ai 2.85, providers/deepseek.py", {"deepseek-v4-pro": "low high max"}),
            only_fields("pydantic-ai 2.85, providers/deepseek.py", f"{CHAT_FIELDS} stream_options max_tokens thinking"),
            Rule(
                "pydantic-ai 2.85, providers/deepseek.py",
                lambda body: ["This response_format type is unavailable now"] * bool(output_format(body)),
            ),
        ],
    ),
    "fireworks": Service("fireworks", "accounts/fireworks/models/kimi-k2", COMPATIBLE),
    "gemini": Service(
        "gemini",
        "gemini-3-flash",
        [
            *CHAT,
            schemas_are_openapi,
            calls_are_signed,
            no_output_schema_beside_tools,
            image_types("Gemini's guide to image understanding", "png", "jpeg", "webp", "heic", "heif"),
            efforts("Pi 1.12, providers/data/google.json", {"gemini-3-flash": f"minimal {LOW_TO_HIGH}"}),
        ],
        thinks_in=None,
    ),
    "groq": Service(
        "groq",
        "qwen/qwen3-32b",
        [
            *COMPATIBLE,
            no_output_schema_beside_tools,
            reply_fields("groq 1.7, chat_completion_assistant_message_param.py; janhq/jan, issue 8136", "reasoning"),
            efforts(
                "groq 1.7, types/chat/completion_create_params.py",
                {"qwen/qwen3-32b": "none default", "openai/gpt-oss-20b": LOW_TO_HIGH},
            ),
        ],
        thinks_in="reasoning",
    ),
    "lmstudio": Service("lmstudio", "qwen3-8b", COMPATIBLE, key_header=None),
    "mistral": Service(
        "mistral",
        "open-nemo",
        [
            *MISTRAL,
            reply_fields("mistralai 3.14, client/models/assistantmessage.py", ""),
            only_fields(
                "mistralai 3.14, client/models/chatcompletionstreamrequest.py",
                f"{CHAT_FIELDS} max_tokens prompt_cache_key",
            ),
            efforts("litellm 1.116, llms/mistral/chat/transformation.py", {}),
        ],
        thinks_in=None,
        listing=[{"id": "open-nemo", "capabilities": {"reasoning": False, "vision": True}}],
    ),
    "self-hosted mistral": Service("openai-chat", "mistralai/Devstral-Small-2507", MISTRAL, thinks_in=None),
    "ollama": Service(
        "ollama",
        "qwen3",
        [
            *CHAT,
            properties_are_plain,
            no_output_schema_beside_tools,
            image_types("ollama, openai/openai.go, decodeImageURL", "png", "jpeg", "jpg", "webp"),
            efforts("ollama, openai/openai.go", {"qwen3": f"none minimal {LOW_TO_HIGH} xhigh max"}),
        ],
        key_header=None,
        thinks_in="reasoning",
    ),
    "openrouter": Service(
        "openrouter",
        "google/gemini-3-pro",
        [
            *CHAT,
            schemas_are_openapi,
            efforts("openrouter 1.3, components/modelreasoning.py", {"google/gemini-3-pro": "low high"}),
        ],
        thinks_in="reasoning",
        listing=[{"id": "google/gemini-3-pro", "reasoning": {"mandatory": True, "supported_efforts": ["high", "low"]}}],
    ),
    "together": Service(
        "together",
        "zai-org/GLM-5",
        [*COMPATIBLE, efforts("together 3.7, types/chat/completion_create_params.py", {"zai-org/GLM-5": LOW_TO_HIGH})],
        thinks_in="reasoning",
    ),
    "xai": Service(
        "xai",
        "grok-3-mini",
        [
            *COMPATIBLE,
            image_types("xAI's guide to image understanding", "png", "jpeg"),
            efforts("pydantic-ai 2.85, profiles/grok.py", {"grok-3-mini": "none low high"}),
        ],
    ),
}


class StrictServer(FaultServer):
    """It plays its acts only to requests that keep the rules. `refusals` holds what it said to the others."""

    def __init__(self, service):
        super().__init__()
        self.RequestHandlerClass = StrictHandler
        self.service = service
        self.refusals = []
        self.url = self.origin + re.match("(/v1|/anthropic)?", service.path)[0]
        self.listing = status(200, {"data": service.listing})


class StrictHandler(Handler):
    def do_GET(self):
        (self.server.listing if urlsplit(self.path).path.endswith("/models") else status(404))(self)

    def do_POST(self):
        service, self.format = self.server.service, self.server.service.format
        self.content = self.rfile.read(int(self.headers["Content-Length"]))
        body, address = json.loads(self.content), urlsplit(self.path)
        self.query = dict(parse_qsl(address.query))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.path, headers, body, self.client_address[1]))
        if not (route := re.fullmatch(service.path, address.path)):
            return status(404)(self)
        if service.key_header and not headers.keys() & {service.key_header, "authorization"}:
            return status(401)(self)
        if complaints := list(self._complaints(body, route.groupdict())):
            self.server.refusals.append(complaints[0])
            return status(400, {"error": {"type": "invalid_request_error", "message": complaints[0]}})(self)
        acts = self.server.acts
        act = acts.pop(0) if len(acts) > 1 else acts[0]
        return self._say(act) if isinstance(act, Said) else act(self)

    def _complaints(self, body, in_path):
        if in_path and "model" in body:
            yield "model: Extra inputs are not permitted"
        body = body | {name: unquote(value) for name, value in in_path.items()}
        for rule in self.server.service.rules:
            yield from rule.complaints(body)

    def _say(self, said):
        service = self.server.service
        events = list(self.format.events(said if service.thinks_in else replace(said, thought="")))
        if service.thinks_in == "reasoning":
            events = json.loads(json.dumps(events).replace('"reasoning_content"', '"reasoning"'))
        if service.provider == "bedrock":
            return aws_stream(map(aws_chunk, events))(self)
        return stream(events)(self)


def aws_frame(headers, payload):
    """A message of AWS's event stream, as botocore/eventstream.py reads it."""
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + head + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_chunk(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"}).encode()
    return aws_frame({":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}, payload)


def aws_stream(frames):
    def act(handler):
        content = b"".join(frames)
        handler.begin(200, {"Content-Type": "application/vnd.amazon.eventstream", "Transfer-Encoding": "chunked"})
        for start in range(0, len(content), 500):
            handler.wfile.write(b"%x\r\n%b\r\n" % (len(piece := content[start : start + 500]), piece))
        handler.wfile.write(b"0\r\n\r\n")

    return act
