"""Giving a hook its own copy of a payload, and noticing what it has changed there."""

from copy import deepcopy
from typing import Any

import msgspec

from harness_core.worker.contract import ContractError
from hookspecs import AddContext, AssistantMessage, Request, Response, ToolCall, ToolSchema

PAYLOADS = ("call", "request", "response")
"""The arguments that hold lists or dictionaries of the turn's. A hook has at most one."""


def copy_of(call: ToolCall) -> ToolCall:
    args = {name: value if type(value) in (str, int, bool) else deepcopy(value) for name, value in call.args.items()}
    return call.replace(args=args)


def own_copy(payload: ToolCall | Request | Response, *, deep: bool) -> ToolCall | Request | Response:
    """Without `deep`, only a request's lists are copied, which costs little however long the conversation is."""
    if isinstance(payload, ToolCall):
        return copy_of(payload)
    if isinstance(payload, Response):
        return payload.replace(calls=list(map(copy_of, payload.calls)))
    if not (deep and payload.messages):
        return payload.replace(messages=payload.messages[:], tools=payload.tools[:])
    replies = [each for each in payload.messages if isinstance(each, AssistantMessage)]  # the rest cannot be changed
    both = msgspec.json.encode((replies, payload.tools))
    replies, tools = msgspec.json.decode(both, type=tuple[list[AssistantMessage], list[ToolSchema]])
    copies = iter(replies)
    messages = [next(copies) if isinstance(each, AssistantMessage) else each for each in payload.messages]
    return payload.replace(messages=messages, tools=tools)


def with_changes(result: object, payload: Any, copy: object) -> object:
    """A hook that has changed its copy in place has rewritten the payload, just as if it had returned that."""
    if not (result is None or isinstance(result, AddContext)):
        return result
    if copy == payload or copy == own_copy(payload, deep=True):  # copying makes a list of a tuple
        return result
    if result is not None:
        raise ContractError("It both changed the request and returned AddContext. Use one function for each.")
    return copy
