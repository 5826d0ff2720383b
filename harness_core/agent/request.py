"""What a turn is asked to do."""

import os
from pathlib import Path
from typing import Literal, get_args

from harness_core.agent.output import OutputType
from harness_core.agent.prompt.sections import Launch
from harness_core.agent.tools.rules import Rule
from harness_core.errors import UsageError
from harness_core.models.images import check_images
from harness_core.plugins.eligibility import RunPlugins
from harness_core.ports.apps import TaskScope
from harness_core.ports.attachments import Attachment
from harness_core.ports.workspaces import Workspace
from harness_core.storage.names import file_name
from harness_core.storage.roots import StrPath, given_path
from harness_core.storage.walk import repository_of
from hookspecs import Caller, Prompt
from hookspecs.frozen import Frozen
from hookspecs.models import parse_reasoning

MAX_ATTACHMENTS = 100

Mode = Literal["ask", "auto", "plan"]


class TurnRequest(Frozen, frozen=True, kw_only=True):
    """The arguments of `sessions.run`, checked. A request to compact and a child turn are made of these too."""

    prompt: Prompt
    session_id: str
    cwd: Path
    caller: Caller
    dirs: tuple[str, ...] = ()
    """More folders that commands may write, free of links."""
    model: str | None = None
    account_id: str | None = None
    reasoning: str | int | None = None
    """How hard to think. None leaves it to the settings."""
    requires_image_input: bool = False
    tools: tuple[str, ...] | None = None
    gated: tuple[str, ...] = ()
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    mode: Mode | None = None
    """None is the mode that `modes.set` gave the session, or else "ask"."""
    interactive: bool = False
    defer: bool = False
    """Whether a question is stored and ends the turn, in place of being waited for."""
    unattended: bool = False
    timeout: float | None = None
    max_requests: int | None = None
    plugins: RunPlugins | None = None
    task: TaskScope | None = None
    attachments: tuple[Attachment, ...] = ()
    workspace: Workspace | None = None
    """With one, `cwd` is replaced by the folder that its provider gives."""
    bare: bool = False
    """No folder was named, so the turn is kept from this machine. Its workspace is only a scratch folder."""
    launch: Launch | None = None
    """None keeps the session's last one."""
    deps: object = None
    output: OutputType | None = None
    run_id: str | None = None
    resume: bool = False
    """If the turn `run_id` is in the conversation, go on from its last saved step; if not, start it."""
    compact: str | None = None
    """Only compact the conversation, with these further instructions for the summary."""
    source: str | None = None
    """The plugin whose prompt it is: one that delegates, or that has sent a message."""
    piped: bool = False
    """Whether another program's output follows the person's words in the prompt."""
    system: str | None = None
    """A child turn's own system prompt."""

    def __post_init__(self) -> None:
        if self.run_id is not None and file_name(self.run_id) != self.run_id:
            raise UsageError("A run id is up to 64 lower-case letters, digits, hyphens and underscores.")
        if self.resume and self.run_id is None:
            raise UsageError("To resume a turn, give its run id.")
        check_timeout(self.timeout)
        if self.max_requests is not None and self.max_requests < 1:
            raise UsageError("The limit of model requests must be at least 1.")
        if len(self.attachments) > MAX_ATTACHMENTS:
            raise UsageError(f"A turn takes at most {MAX_ATTACHMENTS} attachments.")
        if self.mode is not None:
            check_mode(self.mode)
        if self.caller.user_id is not None:
            check_user_id(self.caller.user_id)
        for name in Caller.__struct_fields__:  # a number would be stored, and could not be read again
            if not isinstance(getattr(self.caller, name), str | None):
                raise UsageError(f"The caller's {name} must be a text.")
        check_images(self.prompt.images)

    @property
    def is_empty(self) -> bool:
        """Only a turn that is resumed, or a request to compact, may be."""
        return not (self.prompt.text.strip() or self.prompt.images or self.attachments)

    @property
    def is_locked(self) -> bool:
        """Whether a lock file names its plugins."""
        return bool(self.plugins and self.plugins.lock)

    @property
    def takes_commands(self) -> bool:
        """Only the person's own prompt can be a slash command: not a plugin's, the model's or a user's."""
        return self.source is None and self.caller.user_id is None

    @property
    def permissions(self) -> object:
        """All in the request that decides what the turn may do."""
        return self.caller, self.cwd, self.dirs, self.tools, self.gated, self.allow, self.deny, self.unattended


def check_timeout(seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < 1e7:
        raise UsageError("The timeout must be a positive number of seconds.")


def check_mode(mode: str) -> None:
    if mode not in get_args(Mode):
        raise UsageError(f"There is no mode {mode!r}. The modes are ask, auto and plan.")


def stricter(one: Mode, other: Mode) -> Mode:
    return min(one, other, key=("plan", "ask", "auto").index)


def check_user_id(id: object) -> str:
    if not (isinstance(id, str) and id.strip() and id.isprintable() and len(id) <= 256):
        raise UsageError("A user id is a text of 1 to 256 printable characters.")
    return id


def limited_to(**ids: str | None) -> Caller:
    """Whom a rule, a search or a deletion is limited to. An empty id is an unset variable, and must not mean anyone."""
    for name, id in ids.items():
        if id is not None and not (isinstance(id, str) and id.strip()):
            raise UsageError(f"The {name.replace('_', ' ')} must be a text that is not empty.")
    return Caller(**ids)


def working_folder(cwd: StrPath | None) -> Path:
    try:
        os.stat(folder := given_path("." if cwd is None else cwd))
    except OSError as error:
        raise UsageError(f"The working folder {cwd or '.'} does not exist.") from error
    if not folder.is_dir():
        raise UsageError(f"The working folder {folder} is not a folder.")
    return folder


def as_reasoning(given: str | int | None) -> str | int | None:
    try:
        return parse_reasoning(given)
    except ValueError as error:
        raise UsageError(f"The {error}") from None


def added_folder(path: StrPath) -> str:
    if not (folder := given_path(path)).is_dir():
        raise UsageError(f"{path} is not a folder, so it cannot be added to the working folder.")
    return str(folder)


def as_attachment(given: str | Path | Attachment) -> Attachment:
    """A text is a URL or a path. A relative path starts where this process is, as it does in a command."""
    if isinstance(given, str) and "://" in given[:12]:
        return Attachment(url=given)
    one = given if isinstance(given, Attachment) else Attachment(path=str(given))
    return one.replace(path=os.path.abspath(os.path.expanduser(one.path)) if one.path else None)


def in_project(caller: Caller | None, cwd: Path) -> Caller:
    """The caller, whose project is by default the path of the working folder's repository."""
    caller = caller or Caller()
    if caller.project_id is None and (repository := repository_of(cwd)):
        return caller.replace(project_id=str(repository))
    return caller


def caller_in(cwd: Path, agent_id: str | None, project_id: str | None) -> Caller:
    """Whom a method that takes these three parameters is asked about."""
    return in_project(Caller(agent_id=agent_id, project_id=project_id), cwd)
