"""The groups of `AsyncHarness` as type checkers see them. The harness does not import this as it runs.

Each is the group of `Harness` marked as `Awaited`, which makes its methods coroutine functions. See `table.Method`.
"""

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
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    return function  # type: ignore[return-value]


class Sessions(SessionsMethods, Awaited):
    run = _awaited(SessionsMethods.run)  # type: ignore[assignment]
    wake = _awaited(SessionsMethods.wake)  # type: ignore[assignment]
    on_wake = _awaited(SessionsMethods.on_wake)  # type: ignore[assignment]

    def provide(self, provider: Callable[[Session], _Tools | Awaitable[_Tools]]) -> None: ...


class Apps(AppsMethods, Awaited):
    expose = _awaited(AppsMethods.expose)  # type: ignore[assignment]
    lend = _awaited(AppsMethods.lend)  # type: ignore[assignment]


class Runs(RunsMethods, Awaited):
    def listen(  # type: ignore[override]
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
