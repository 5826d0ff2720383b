"""The groups of methods as type checkers see them. The harness does not import this as it runs.

A group of `AsyncHarness` is marked as `Awaited`, which makes its methods coroutine functions. See `table.Method`.
"""

# mypy: disable-error-code=override

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, Concatenate

from harness_core.api.methods.accounts import AccountsMethods
from harness_core.api.methods.approvals import ApprovalsMethods
from harness_core.api.methods.commands import CommandsMethods
from harness_core.api.methods.directory import DirectoryMethods
from harness_core.api.methods.events import EventsMethods
from harness_core.api.methods.harness import HarnessMethods
from harness_core.api.methods.marketplaces import MarketplacesMethods
from harness_core.api.methods.models import ModelsMethods
from harness_core.api.methods.plugins import PluginsMethods
from harness_core.api.methods.prompt import PromptMethods
from harness_core.api.methods.questions import QuestionsMethods
from harness_core.api.methods.runs import RunsMethods
from harness_core.api.methods.sessions import SessionsMethods
from harness_core.api.methods.shell import ShellMethods
from harness_core.api.methods.tools import ToolsMethods
from harness_core.api.methods.transcripts import TranscriptsMethods
from harness_core.api.table import Awaited
from harness_core.features.apps.methods import AppsMethods
from harness_core.features.checkpoints.sessions_methods import CheckpointsMethods
from harness_core.features.export.sessions_methods import ExportMethods
from harness_core.features.forks.sessions_methods import ForksMethods
from harness_core.features.history.methods import HistoryMethods
from harness_core.features.inbox.methods import InboxMethods
from harness_core.features.memory.methods import MemoryMethods
from harness_core.features.modes.methods import ModesMethods
from harness_core.features.secrets.methods import SecretsMethods
from harness_core.features.skills.methods import SkillsMethods
from harness_core.features.themes.methods import ThemesMethods
from harness_core.features.users.methods import UsersMethods
from harness_core.features.wiki.methods import WikiMethods
from harness_core.run_events import RunEvent
from hookspecs import Session

type _Tools = Iterable[Callable[..., Any]]


def _awaited[**P, R](
    function: Callable[Concatenate[Any, P], R],
) -> Callable[[object], Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]]:
    """A decorator that gives a method the signature of `function`, as a coroutine function."""
    return lambda _: function  # type: ignore[return-value]


class AllSessionsMethods(SessionsMethods, CheckpointsMethods, ExportMethods, ForksMethods): ...


class Sessions(AllSessionsMethods, Awaited):
    @_awaited(SessionsMethods.run)
    def run(self) -> None: ...
    @_awaited(SessionsMethods.wake)
    def wake(self) -> None: ...
    @_awaited(SessionsMethods.on_wake)
    def on_wake(self) -> None: ...

    def provide(self, provider: Callable[[Session], _Tools | Awaitable[_Tools]]) -> None: ...


class Apps(AppsMethods, Awaited):
    @_awaited(AppsMethods.expose)
    def expose(self) -> None: ...
    @_awaited(AppsMethods.lend)
    def lend(self) -> None: ...


class Runs(RunsMethods, Awaited):
    def listen(
        self, session_id: str, cursor: str | None = None, *, user_id: str | None = None
    ) -> AsyncIterator[RunEvent]:
        raise NotImplementedError


# fmt: off
class Accounts(AccountsMethods, Awaited): ...
class Approvals(ApprovalsMethods, Awaited): ...
class Commands(CommandsMethods, Awaited): ...
class Directory(DirectoryMethods, Awaited): ...
class Events(EventsMethods, Awaited): ...
class Harness(HarnessMethods, Awaited): ...
class History(HistoryMethods, Awaited): ...
class Inbox(InboxMethods, Awaited): ...
class Marketplaces(MarketplacesMethods, Awaited): ...
class Memory(MemoryMethods, Awaited): ...
class Models(ModelsMethods, Awaited): ...
class Modes(ModesMethods, Awaited): ...
class Plugins(PluginsMethods, Awaited): ...
class Prompt(PromptMethods, Awaited): ...
class Questions(QuestionsMethods, Awaited): ...
class Secrets(SecretsMethods, Awaited): ...
class Shell(ShellMethods, Awaited): ...
class Skills(SkillsMethods, Awaited): ...
class Themes(ThemesMethods, Awaited): ...
class Tools(ToolsMethods, Awaited): ...
class Transcripts(TranscriptsMethods, Awaited): ...
class Users(UsersMethods, Awaited): ...
class Wiki(WikiMethods, Awaited): ...
# fmt: on


class Groups:
    accounts: AccountsMethods
    approvals: ApprovalsMethods
    apps: AppsMethods
    commands: CommandsMethods
    directory: DirectoryMethods
    events: EventsMethods
    harness: HarnessMethods
    history: HistoryMethods
    inbox: InboxMethods
    marketplaces: MarketplacesMethods
    memory: MemoryMethods
    models: ModelsMethods
    modes: ModesMethods
    plugins: PluginsMethods
    prompt: PromptMethods
    questions: QuestionsMethods
    runs: RunsMethods
    secrets: SecretsMethods
    sessions: AllSessionsMethods
    shell: ShellMethods
    skills: SkillsMethods
    themes: ThemesMethods
    tools: ToolsMethods
    transcripts: TranscriptsMethods
    users: UsersMethods
    wiki: WikiMethods


class AsyncGroups:
    accounts: Accounts
    approvals: Approvals
    apps: Apps
    commands: Commands
    directory: Directory
    events: Events
    harness: Harness
    history: History
    inbox: Inbox
    marketplaces: Marketplaces
    memory: Memory
    models: Models
    modes: Modes
    plugins: Plugins
    prompt: Prompt
    questions: Questions
    runs: Runs
    secrets: Secrets
    sessions: Sessions
    shell: Shell
    skills: Skills
    themes: Themes
    tools: Tools
    transcripts: Transcripts
    users: Users
    wiki: Wiki
