"""The model's service gets a stand-in for each private text, wherever in a request it is. Images are sent as they are.

The history and the working folder keep the real ones.
"""

import hmac
import os
import re
from collections.abc import Callable
from typing import Any

from hookspecs import AssistantMessage, Context, Message, Request, Response, ToolCall, hookimpl

EMAIL = r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"

originals: dict[str, str] = {}


@hookimpl(trylast=True)  # after other plugins, which may add text
def model_request(request: Request, ctx: Context) -> Request:
    private = re.compile("|".join(f"(?:{pattern})" for pattern in (EMAIL, *ctx.settings["patterns"])))
    key = key_of(ctx)

    def stand_in(found: re.Match[str]) -> str:
        name = f"[private {hmac.new(key, found[0].encode(), 'sha256').hexdigest()[:10]}]"
        originals[name] = found[0]
        return name

    def hide(text: str) -> str:
        return private.sub(stand_in, text)

    return request.replace(
        system=hide(request.system),
        messages=[hidden(message, hide) for message in request.messages],
        tools=[
            tool.replace(description=hide(tool.description), parameters=each_text(tool.parameters, hide))
            for tool in request.tools
        ],
    )


@hookimpl
def model_response(response: Response) -> Response:
    return response.replace(text=restore(response.text))


@hookimpl(tools=["read", "write", "edit", "grep"])  # not those that reach the network
def tool_call(call: ToolCall) -> ToolCall:
    return call.replace(args=each_text(call.args, restore))


def hidden(message: Message, hide: Callable[[str], str]) -> Message:
    if not isinstance(message, AssistantMessage):
        return message.replace(text=hide(message.text))
    return message.replace(
        text=hide(message.text),
        calls=tuple(call.replace(args=each_text(call.args, hide)) for call in message.calls),
        reasoning=tuple(block for block in message.reasoning if hide(block.text) == block.text),  # it is signed
    )


def restore(text: str) -> str:
    return re.sub(r"\[private \w{10}\]", lambda found: originals.get(found[0], found[0]), text)


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(name): each_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def key_of(ctx: Context) -> bytes:
    """With a key, the service cannot test a guess against a stand-in."""
    if not (path := ctx.data_dir / "key").exists():
        path.write_bytes(os.urandom(32))
    return path.read_bytes()
