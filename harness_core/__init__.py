"""An agent harness whose heart is a plugin host. Names are imported when they are first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness_core.agent.feed import Feed
    from harness_core.agent.prompt.sections import Launch, Reference, Section, ToolGroup
    from harness_core.api.asynchronous import AsyncHarness
    from harness_core.api.harness import Harness
    from harness_core.api.streams import TurnStream
    from harness_core.cancel import CancelToken
    from harness_core.errors import HarnessError
    from harness_core.features.workspaces.provider import GitWorkspaces
    from harness_core.plugins.attachments import Scope
    from harness_core.ports.apps import SecretProvider, TaskMcpProvider, TaskScope, TokenInjector
    from harness_core.ports.attachments import Attachment, AttachmentRules
    from harness_core.ports.conversations import Checkpoint, ConversationStore, FileConversationStore, StoredMessage
    from harness_core.ports.descriptors import PluginDescriptor
    from harness_core.ports.directory import Directory
    from harness_core.ports.observers import Artifact, ArtifactInspector, EventSink, Notifier, Telemetry
    from harness_core.ports.policy import ToolPolicy
    from harness_core.ports.secrets import SecretStore
    from harness_core.ports.transcripts import FileTranscriptStore, Part, PartUpdate, TranscriptStore, Upserted
    from harness_core.ports.workspaces import Repository, ScratchWorkspaces, Workspace, WorkspaceProvider
    from harness_core.run_events import RunEvent, RunResult
    from hookspecs import Caller, Image, Question, Session

__version__ = "0.1.0"

__all__ = [
    "Artifact",
    "ArtifactInspector",
    "AsyncHarness",
    "Attachment",
    "AttachmentRules",
    "Caller",
    "CancelToken",
    "Checkpoint",
    "ConversationStore",
    "Directory",
    "EventSink",
    "Feed",
    "FileConversationStore",
    "FileTranscriptStore",
    "GitWorkspaces",
    "Harness",
    "HarnessError",
    "Image",
    "Launch",
    "Notifier",
    "Part",
    "PartUpdate",
    "PluginDescriptor",
    "Question",
    "Reference",
    "Repository",
    "RunEvent",
    "RunResult",
    "Scope",
    "ScratchWorkspaces",
    "SecretProvider",
    "SecretStore",
    "Section",
    "Session",
    "StoredMessage",
    "TaskMcpProvider",
    "TaskScope",
    "Telemetry",
    "TokenInjector",
    "ToolGroup",
    "ToolPolicy",
    "TranscriptStore",
    "TurnStream",
    "Upserted",
    "Workspace",
    "WorkspaceProvider",
]

_HOMES = {
    "harness_core.agent.feed": ("Feed",),
    "harness_core.agent.prompt.sections": ("Launch", "Reference", "Section", "ToolGroup"),
    "harness_core.api.asynchronous": ("AsyncHarness",),
    "harness_core.api.harness": ("Harness",),
    "harness_core.api.streams": ("TurnStream",),
    "harness_core.cancel": ("CancelToken",),
    "harness_core.errors": ("HarnessError",),
    "harness_core.features.workspaces.provider": ("GitWorkspaces",),
    "harness_core.plugins.attachments": ("Scope",),
    "harness_core.ports.apps": ("SecretProvider", "TaskMcpProvider", "TaskScope", "TokenInjector"),
    "harness_core.ports.attachments": ("Attachment", "AttachmentRules"),
    "harness_core.ports.conversations": ("Checkpoint", "ConversationStore", "FileConversationStore", "StoredMessage"),
    "harness_core.ports.descriptors": ("PluginDescriptor",),
    "harness_core.ports.directory": ("Directory",),
    "harness_core.ports.observers": ("Artifact", "ArtifactInspector", "EventSink", "Notifier", "Telemetry"),
    "harness_core.ports.policy": ("ToolPolicy",),
    "harness_core.ports.secrets": ("SecretStore",),
    "harness_core.ports.transcripts": ("FileTranscriptStore", "Part", "PartUpdate", "TranscriptStore", "Upserted"),
    "harness_core.ports.workspaces": ("Repository", "ScratchWorkspaces", "Workspace", "WorkspaceProvider"),
    "harness_core.run_events": ("RunEvent", "RunResult"),
    "hookspecs": ("Caller", "Image", "Question", "Session"),
}

if not TYPE_CHECKING:  # or a type checker would accept a misspelt name

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
