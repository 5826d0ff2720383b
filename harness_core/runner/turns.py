"""What a submitter asks for, and how a turn stands."""

from typing import Literal

from harness_core.agent.prompt.sections import Launch
from harness_core.ports.apps import TaskScope
from harness_core.ports.attachments import Attachment
from harness_core.ports.workspaces import Workspace
from harness_core.run_events import Denied
from hookspecs import Caller, Image, Usage
from hookspecs.frozen import Frozen


class Submission(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """All of `sessions.run` that the database can hold. It has no plugins, lock file or person to ask."""

    prompt: str
    caller: Caller = Caller()
    model: str | None = None
    account_id: str | None = None
    cwd: str | None = None
    workspace: Workspace | None = None
    attachments: tuple[Attachment, ...] = ()
    images: tuple[Image, ...] = ()
    requires_image_input: bool = False
    tools: tuple[str, ...] | None = None
    gated: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    timeout: float | None = None
    task: TaskScope | None = None
    launch: Launch | None = None


class TurnView(Frozen, frozen=True):
    """The fields of a run's result, and the queue's. The turn's parts all come after the transcript's `rev`."""

    run_id: str
    session_id: str
    status: Literal["queued", "running", "done", "failed", "stopped", "interrupted"]
    attempts: int
    runner: str | None
    rev: int
    submitted_at: str
    ended_at: str | None
    answer: str = ""
    usage: Usage = Usage()
    denied: list[Denied] = []
    error: str | None = None


class FleetView(Frozen, frozen=True):
    """`heartbeats` holds the seconds since each runner was last heard from. `turns` are the latest first."""

    queued: int
    running: int
    heartbeats: list[float]
    turns: list[TurnView]
