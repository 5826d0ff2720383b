"""The host's private hooks: all the ways in which a feature joins in, beyond those that any plugin has.

A feature implements one by marking a method of the class in its `hooks.py` with `@core_hookimpl`, and takes any of the
listed arguments. These are never offered to a worker or to an application, and none is called between the gate and a
tool's execution. Unless a hook says otherwise, an exception in it is not caught: it keeps a turn from starting, or
ends one that has started.

A turn's hooks come first, in the order in which it calls them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from harness_core.agent.deferral_store import DeferralStore
from harness_core.agent.forgetting import Forgotten
from harness_core.agent.request import TurnRequest
from harness_core.agent.steering import SteeringQueue
from harness_core.agent.tools.gate import ModeRules
from harness_core.agent.tools.pipeline import ToolRouter
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.cancel import CancelToken
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.features import ShellAccess, core_hookspec
from harness_core.host.loaded_plugin import Runtime
from harness_core.host.tracer import Tracer
from harness_core.network import Destination, HostPattern
from harness_core.plugins.plugin import Plugin
from harness_core.redaction import Redactor
from harness_core.run_events import Listener, RunResult
from harness_core.worker.registration import Registration
from hookspecs import Deny, Request, Session, ToolCall, Usage, UserMessage
from hookspecs.payloads import Status


@core_hookspec(firstresult=True)
def run_turn(request: TurnRequest, cancel: CancelToken, on_event: Listener | None) -> RunResult:
    """Runs a top-level turn, while its session is held. `Sessions` implements it; a feature wraps it.

    Use `@core_hookimpl(wrapper=True)` to hold something from before the turn is built until its record is closed.
    """


@core_hookspec(firstresult=True)
def steering_queue() -> SteeringQueue:
    """Where the messages of `sessions.steer` wait. Unless a feature has a better place, that is this device."""


@core_hookspec(firstresult=True)
def deferral_store() -> DeferralStore:
    """Where turns with `defer` keep their questions. Unless a feature has a better place, that is this device."""


@core_hookspec(firstresult=True)
def earlier_usage(request: TurnRequest) -> Usage | None:
    """What earlier attempts at a top-level turn have spent, where this device has no record of them."""


@core_hookspec(firstresult=True)
def tracer(request: TurnRequest, resources: SessionResources) -> Tracer | None:
    """What opens spans round a top-level turn and its requests, tool calls, hooks and child turns. It only watches."""


@core_hookspec(firstresult=True)
def working_folder(request: TurnRequest, context: CallContext) -> Path | None:
    """A folder for a top-level turn to work in, in place of the request's. No plugin is loaded yet."""


@core_hookspec
def prepare_turn(session: Session, context: CallContext) -> None:
    """Fires for a top-level turn once its plugins are loaded, before any of its text is redacted or stored."""


@core_hookspec(firstresult=True)
def mode_rules(context: CallContext) -> ModeRules | None:
    """What the gate consults on the session's mode. It cannot undo what a guard, the policy or a deny rule says."""


@core_hookspec(firstresult=True)
def tool_router(
    request: TurnRequest, session: Session, context: CallContext, plugins: ActivePlugins
) -> ToolRouter | None:
    """What turns a call into the real one that it stands for, before any hook or the gate sees it.

    This and `adjust_tools` fire for child turns too, and for previews, whose `context.run_id` is None.
    """


@core_hookspec
def adjust_tools(
    session: Session, context: CallContext, plugins: ActivePlugins, router: ToolRouter, tools: dict[str, Tool]
) -> None:
    """Change in place the tools that a turn will offer, such as to withdraw one that has nothing to do."""


@core_hookspec
def turn_listener(turn: Turn) -> Listener | None:
    """What is to hear a top-level turn's events, each after it is saved. A listener that raises is only logged."""


@core_hookspec
def turn_context(turn: Turn) -> list[UserMessage] | None:
    """Messages to go before a top-level turn's prompt, once the `user_prompt` hooks have accepted that."""


@core_hookspec
def turn_resumed(turn: Turn) -> None:
    """Fires in the place of `turn_context` when a turn goes on from its last saved step."""


@core_hookspec
def before_request(turn: Turn) -> None:
    """Fires before a turn's next request is put together, when the conversation has no open call and may be changed."""


@core_hookspec(firstresult=True)
def adjust_request(turn: Turn, request: Request) -> Request | None:
    """The request with fewer tools, before any plugin sees it. A tool left out cannot be called."""


@core_hookspec(firstresult=True)
def unrecoverable_paths(turn: Turn, paths: list[str]) -> list[str] | None:
    """What lies at or below these paths that could not be brought back if a command deleted it."""


@core_hookspec(firstresult=True)
def keep_file(turn: Turn, path: str) -> bool | None:
    """Keep a file that `write` or `edit` is to replace unasked. False if that fails, and then the person is asked."""


@core_hookspec
def shell_access(context: CallContext, command: str, needs: Sequence[str]) -> ShellAccess | None:
    """What one shell command of the agent's is given. Of two variables with one name, the earlier hook's counts.

    `needs` is what it asks for beyond its bounds. Raise `ToolError` to keep the command from running.
    """


@core_hookspec(firstresult=True)
def judge_connection(context: CallContext, destination: Destination, asker: Mapping[str, str]) -> Deny | Literal[True]:
    """Whether a connection may be made, which waits meanwhile. It is called from any thread, also between turns.

    `asker` is what the person is shown: the `command` that connects, or the `url` that is fetched.
    """


@core_hookspec(firstresult=True)
def judge_plugin_connection(
    context: CallContext,
    destination: Destination,
    owner: str,
    is_granted: bool,
    grant: Callable[[HostPattern], object] | None,
) -> Deny | Literal[True]:
    """The same for a plugin or an app with a list of hosts. With `grant`, the person may be asked to add to it."""


@core_hookspec
def shell_plugin() -> str:
    """The feature's id as a plugin, if the `harness` command in an agent's shell may call its tools."""


@core_hookspec
def shell_listings() -> Mapping[str, Callable[[Turn], object]]:
    """What `harness` may list in an agent's shell, by the name that the gate sees. Leave out credentials."""


@core_hookspec
def tool_succeeded(context: CallContext, tool: Tool, call: ToolCall) -> None:
    """Fires for a call of the model's that ran and gave no error, after its result is recorded."""


@core_hookspec(firstresult=True)
def early_answer(turn: Turn) -> str | None:
    """Fires once the prompt is accepted, and once a reply's calls are answered. A text is the turn's answer."""


@core_hookspec
def turn_finishing(turn: Turn, status: Status) -> None:
    """Fires when a top-level turn's work is over, however it went, while its record is still open. Do not raise."""


@core_hookspec
def plugin_services() -> Mapping[str, Callable[..., Any]]:
    """What plugins may ask of the host through `ctx`, by name: `service(context, plugin, …)`.

    A stranger supplies the other arguments, which are checked against their annotations.
    """


@core_hookspec
def session_changing(session_id: str) -> None:
    """Fires before a stored session is changed or copied outside a turn, as by a rewind. Raise to refuse."""


@core_hookspec
def session_forked(parent_id: str, fork_id: str) -> None:
    """Fires before a fork gets its conversation. Carry over what bounds its parent, and nothing that frees it."""


@core_hookspec
def hide_secrets(redactor: Redactor) -> None:
    """Add what the feature keeps secret, for a text that is shown outside any turn."""


@core_hookspec
def session_closing(session_id: str, resources: SessionResources) -> None:
    """Fires when this process is about to close a session, while its workers still run. Do not raise."""


@core_hookspec
def session_discarded(session_id: str) -> None:
    """Fires when an ended session's working files are no longer wanted. Its conversation stays."""


@core_hookspec
def before_forgetting(session_ids: Collection[str]) -> None:
    """Fires before anything of these sessions is deleted. Raise to refuse."""


@core_hookspec
def forget_session(session_id: str, keep_stores: bool) -> None:
    """Delete what is stored of a session, which is held. `forget_runs` follows.

    With `keep_stores`, the conversation and the transcript under this id are another user's by now.
    """


@core_hookspec
def forget_runs(session_id: str, run_ids: Collection[str]) -> list[str] | None:
    """Erase what the feature's files hold of a session's runs, and return the pages that they wrote, which stay.

    The runs' records are still there. If forgetting is cut short, this is called again.
    """


@core_hookspec(firstresult=True)
def unquote_page(page: str, run_ids: Collection[str]) -> str | None:
    """The text of a page, which an undelivered event holds, without what it quotes of runs that are being forgotten."""


@core_hookspec
def runs_forgotten() -> None:
    """Fires once the records are gone. Drop what was derived from them, which until now could be made again."""


@core_hookspec(firstresult=True)
def user_sessions(user_id: str, local: Collection[str]) -> Collection[str] | None:
    """A user's sessions, where some store knows better than the data root, by which they are `local`."""


@core_hookspec
def export_user(user_id: str) -> Mapping[str, object]:
    """What the feature holds of a user beyond their sessions and runs, by the names that it has in the export."""


@core_hookspec
def forget_users(users: Forgotten) -> list[str] | None:
    """Erase what `export_user` gives, as far as `users` covers it, and return the pages that went.

    Their sessions are gone. It may be repeated.
    """


@core_hookspec
def user_forgotten(user_id: str) -> None:
    """Fires once `users.forget` is done here, so that other machines can be told."""


@core_hookspec
def index_pages() -> int:
    """Put the feature's pages in the search index, which has been emptied, and return how many there are."""


@core_hookspec(firstresult=True)
def inbox_handler(kind: str) -> object:
    """The `ItemHandler` that previews and applies the Inbox's items of a kind, from the feature that proposes them."""


@core_hookspec
def harness_closing() -> None:
    """Fires once the sessions have ended, while workers can still run. End the feature's threads and processes."""


@core_hookspec(firstresult=True)
def plugin_runtime(plugin: Plugin, settings: dict[str, Any]) -> tuple[Runtime, Registration] | None:
    """What runs a trusted third party's plugin in place of a worker, and what it registers. Only the kit has this."""
