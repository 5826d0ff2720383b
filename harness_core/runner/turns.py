"""What a submitter asks for, how that is checked, and how a turn stands."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import msgspec

from harness_core.agent.deferral_store import check_same_caller
from harness_core.agent.output import OutputType
from harness_core.agent.prompt.sections import Launch
from harness_core.agent.request import Mode, TurnRequest, as_attachment
from harness_core.agent.tools.rules import Rule
from harness_core.errors import Conflict, Refused, StorageError, UsageError
from harness_core.host.guarded_files import GuardedFiles
from harness_core.ports.apps import TaskScope
from harness_core.ports.attachments import Attachment, AttachmentRules
from harness_core.ports.workspaces import Workspace
from harness_core.run_events import Denied
from harness_core.storage.roots import Roots
from hookspecs import Caller, Image, Prompt, ToolError, Usage
from hookspecs.frozen import Frozen
from hookspecs.text import well_formed


class Submission(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """All of `sessions.run` that the database can hold. It has no plugins or lock file, and asks only with `defer`."""

    prompt: str
    caller: Caller = Caller()
    model: str | None = None
    account_id: str | None = None
    reasoning: str | int | None = None
    cwd: str | None = None
    dirs: tuple[str, ...] = ()
    workspace: Workspace | None = None
    attachments: tuple[Attachment, ...] = ()
    images: tuple[Image, ...] = ()
    requires_image_input: bool = False
    tools: tuple[str, ...] | None = None
    gated: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    mode: Mode | None = None
    defer: bool = False
    timeout: float | None = None
    max_requests: int | None = None
    task: TaskScope | None = None
    launch: Launch | None = None
    output_schema: dict[str, Any] | None = None
    source: str | None = None

    def to_resume(self) -> Submission:
        """Without the prompt and the launch, which are not redacted here, and which the session has by then."""
        return self.replace(prompt="", images=(), attachments=(), launch=None)

    def resumed_with(self, given: Submission, names: Collection[str]) -> Submission:
        """As on one machine: what is left out is as it was, and `gated` and `deny` can only add."""
        if "caller" in names:
            check_same_caller(self.caller, given.caller)
        if given.cwd not in (None, self.cwd) or given.workspace not in (None, self.workspace):
            raise Conflict("A turn is resumed in the folder in which it began.", "Leave out cwd and workspace.")
        changed = {name: getattr(given, name) for name in names if name not in ("caller", "defer")}
        added = {name: tuple({*getattr(self, name), *getattr(given, name)}) for name in ("gated", "deny")}
        return self.replace(**changed | added).to_resume().replace(launch=given.launch)


class TurnView(Frozen, frozen=True):
    """The fields of a run's result, and the queue's. The turn's parts all come after the transcript's `rev`."""

    run_id: str
    session_id: str
    status: Literal["queued", "running", "waiting", "done", "failed", "stopped", "interrupted"]
    attempts: int
    runner: str | None
    rev: int
    submitted_at: str
    ended_at: str | None
    answer: str = ""
    usage: Usage = Usage()
    denied: list[Denied] = []
    error: str | None = None
    finish_reason: str | None = None
    output: Any = None
    user_id: str | None = None


class FleetView(Frozen, frozen=True):
    """How the queue stands, with the seconds since each runner's last heartbeat, and the latest turns first."""

    queued: int
    running: int
    heartbeats: list[float]
    turns: list[TurnView]


MAX_FILES = AttachmentRules().max_bytes
"""For a turn's attachments together."""
MAX_REQUEST = 200 << 20
_MAX_SESSION_ID = 256


def encode_submission(run_id: str, session_id: str, prompt: str, options: dict[str, Any]) -> bytes:
    """The request as the database holds it. It is checked on the submitter's machine, so a mistake shows at once."""
    if not (session_id.isprintable() and len(session_id) <= _MAX_SESSION_ID):
        raise UsageError(f"A session id is up to {_MAX_SESSION_ID} printable characters.")
    options = {name: value for name, value in options.items() if value is not None}
    options.pop("unattended", None)
    if any([options.pop("plugins", None), options.pop("locked", None)]):
        raise Refused(
            "A submitted turn cannot name plugins: each runner has its own.",
            "Start the runners with: harness runner work --locked FILE",
        )
    options["attachments"] = _with_contents(options.get("attachments", ()))
    try:
        submission = Submission(well_formed(prompt), **options)
        body = msgspec.json.encode(submission, enc_hook=os.fspath)
        _check(run_id, session_id, submission := msgspec.json.decode(body, type=Submission))
    except (TypeError, UnicodeError, msgspec.ValidationError) as error:
        raise UsageError(f"The turn cannot be submitted: {error}.") from error
    if len(body) > MAX_REQUEST:
        raise UsageError(f"A turn may have at most {MAX_REQUEST >> 20} MiB.")
    return msgspec.json.encode(submission)


def _check(run_id: str, session_id: str, turn: Submission) -> None:
    if not (turn.prompt.strip() or turn.images or turn.attachments):
        raise UsageError("The prompt is empty.")
    if turn.cwd is not None and (turn.workspace is not None or not os.path.isabs(turn.cwd)):
        raise UsageError("Give either a workspace or the absolute path of a working folder on the runners.")
    TurnRequest(
        prompt=Prompt(turn.prompt, turn.images),
        session_id=session_id,
        cwd=Path(),
        caller=turn.caller,
        allow=tuple(map(Rule.parse, (*turn.allow, *turn.deny))),
        timeout=turn.timeout,
        max_requests=turn.max_requests,
        output=OutputType.of(None, turn.output_schema),
        run_id=run_id,
    )


def _with_contents(given: Any) -> tuple[Attachment, ...]:
    """A path means nothing on a runner, so the file travels with the turn."""
    if isinstance(given, str | Path):
        raise UsageError("The attachments must be a list.")
    attachments, room = [], MAX_FILES
    for attachment in map(as_attachment, given):
        if attachment.path is not None:
            name = attachment.name or well_formed(Path(attachment.path).name)
            attachment = attachment.replace(path=None, data=_read(attachment.path, room + 1), name=name)
        if (room := room - len(attachment.data or b"")) < 0:
            raise UsageError(f"A turn's files may have at most {MAX_FILES >> 20} MiB in all.", "Attach a URL instead.")
        attachments.append(attachment)
    return tuple(attachments)


def _read(path: str, most: int) -> bytes:
    """As for any turn, the harness's own files and a process's environment are refused."""
    try:
        with GuardedFiles(Roots.find(), Path(), lambda path: False).open(path) as file:
            return file.read(most)
    except (ToolError, OSError) as error:
        raise StorageError(f"The file cannot be attached. {error}") from error
