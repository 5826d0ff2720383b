"""The contract between the harness and its plugins, and all that a plugin imports. Start with `hookspecs.specs`."""

from hookspecs.context import Context
from hookspecs.events import ApplicationEvent, Event, HistoryRunEnded, MemoryBlockChanged, MemorySaved, WikiPageSaved
from hookspecs.host import Host
from hookspecs.markers import hookimpl, hookspec
from hookspecs.messages import (
    AssistantMessage,
    Image,
    Message,
    Reasoning,
    ToolCall,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
)
from hookspecs.models import Account, Chunk, Finish, ModelError, ModelInfo, ModelRequest, SignIn, Thinking, ToolSchema
from hookspecs.payloads import (
    Caller,
    Failure,
    Prompt,
    Question,
    Request,
    Response,
    RunEvent,
    Session,
    SessionInfo,
    Turn,
)
from hookspecs.registrars import RegisterCommand, RegisterModel, RegisterSection, RegisterTool
from hookspecs.results import AddContext, Ask, Continue, Deny, Retry, Stop, ToolError

__all__ = [
    "Account",
    "AddContext",
    "ApplicationEvent",
    "Ask",
    "AssistantMessage",
    "Caller",
    "Chunk",
    "Context",
    "Continue",
    "Deny",
    "Event",
    "Failure",
    "Finish",
    "HistoryRunEnded",
    "Host",
    "Image",
    "MemoryBlockChanged",
    "MemorySaved",
    "Message",
    "ModelError",
    "ModelInfo",
    "ModelRequest",
    "Prompt",
    "Question",
    "Reasoning",
    "RegisterCommand",
    "RegisterModel",
    "RegisterSection",
    "RegisterTool",
    "Request",
    "Response",
    "Retry",
    "RunEvent",
    "Session",
    "SessionInfo",
    "SignIn",
    "Stop",
    "Thinking",
    "ToolCall",
    "ToolError",
    "ToolMessage",
    "ToolResult",
    "ToolSchema",
    "Turn",
    "Usage",
    "UserMessage",
    "WikiPageSaved",
    "hookimpl",
    "hookspec",
]
