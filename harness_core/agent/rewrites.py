"""What a plugin may change of a request or a reply. Whatever else it returns is a failure of its hook."""

from collections.abc import Sequence

import msgspec

from harness_core.errors import PluginError, UsageError
from harness_core.host.loaded_plugin import LoadedPlugin, Unpermitted
from harness_core.models.images import check_images
from harness_core.redaction import Redactor
from harness_core.storage.text import MAX_DEPTH, is_too_deep
from hookspecs import AssistantMessage, Deny, Message, Request, Response, ToolMessage, ToolSchema
from hookspecs.models import parse_reasoning
from hookspecs.text import well_formed


def lacks_permission(loaded: LoadedPlugin, level: str) -> Unpermitted:
    where = "[permissions]" if loaded.plugin.third_party else "harness_permissions"
    return Unpermitted(f'needs conversation = "{level}" in its {where}')


def checked_request(loaded: LoadedPlugin, given: Request, returned: Request) -> Request:
    """`given` with the changes that a hook may make. A part that it left alone is the very same object."""
    if loaded.permissions.conversation != "write":
        raise lacks_permission(loaded, "write")
    try:
        if not loaded.plugin.third_party:  # a worker's was checked as it was decoded
            returned = msgspec.json.decode(msgspec.json.encode(returned), type=Request)
        redactor = loaded.context.redactor
        messages = _messages(given.messages, returned.messages, redactor)
        return given.replace(
            model=returned.model,
            message_count=len(messages),
            system=given.system if returned.system == given.system else redactor.text(returned.system),
            messages=messages,
            tools=_tools(given.tools, returned.tools, redactor),
            reasoning=parse_reasoning(returned.reasoning),
        )
    except (ValueError, TypeError, RecursionError, msgspec.ValidationError, UsageError) as error:
        raise PluginError(f"returned a request that cannot be sent: {str(error).rstrip('.')}") from error


def checked_response(loaded: LoadedPlugin, given: Response, returned: Response | Deny) -> Response | Deny:
    if loaded.permissions.conversation != "write":
        raise lacks_permission(loaded, "write")
    if isinstance(returned, Deny):
        return returned
    if list(returned.calls) != list(given.calls) or not isinstance(returned.text, str):
        raise PluginError("changed more of the reply than its text")
    is_same = returned.text == given.text
    return given if is_same else given.replace(text=loaded.context.redactor.text(well_formed(returned.text)))


def _messages(given: Sequence[Message], returned: Sequence[Message], redactor: Redactor) -> Sequence[Message]:
    if list(returned) == list(given):
        return given
    if not returned:
        raise ValueError("it has no messages")
    if (fault := _unpaired(returned)) and not _unpaired(given):
        raise ValueError(fault)
    return [
        given[index] if index < len(given) and message == given[index] else _made_safe(message, redactor)
        for index, message in enumerate(returned)
    ]


def _made_safe(message: Message, redactor: Redactor) -> Message:
    message = message.replace(text=redactor.text(message.text))
    if not isinstance(message, AssistantMessage):
        check_images(message.images)
        return message
    if any(is_too_deep(call.args) for call in message.calls):
        raise ValueError(f"a call's arguments nest more than {MAX_DEPTH} deep")
    return message.replace(calls=tuple(call.replace(args=redactor.json(call.args)) for call in message.calls))


def _unpaired(messages: Sequence[Message]) -> str | None:
    """What is wrong, unless each reply's calls are followed by their answers, and by no others."""
    waiting: list[str] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            if message.call_id not in waiting:
                return f"the answer to {message.call_id[:100]!r} does not follow its call"
            waiting.remove(message.call_id)
        elif waiting:
            break
        elif isinstance(message, AssistantMessage):
            waiting = [call.id for call in message.calls]
    return f"the call {waiting[0][:100]!r} has lost its answer" if waiting else None


def _tools(given: Sequence[ToolSchema], returned: Sequence[ToolSchema], redactor: Redactor) -> Sequence[ToolSchema]:
    """A tool may be left out or reworded. Its calls are still checked against the schema that it registered."""
    if list(returned) == list(given):
        return given
    left = {tool.name for tool in given}
    for tool in returned:
        if tool.name not in left:
            raise ValueError(f"tools can only be taken out, and it adds {tool.name[:100]!r}")
        if is_too_deep(tool.parameters):
            raise ValueError(f"the schema of {tool.name} nests more than {MAX_DEPTH} deep")
        left.remove(tool.name)
    return [ToolSchema(tool.name, redactor.text(tool.description), redactor.json(tool.parameters)) for tool in returned]
