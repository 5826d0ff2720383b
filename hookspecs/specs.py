"""Every hook that a plugin can implement.

A hook takes any of the arguments listed for it, by name, and may be `async def`. Each may also take `ctx`, and an
application's own may take `host`. Rewrites chain: a hook sees its argument as the previous hook left it, and a change
in place counts as a rewrite.

A hook *fails* when it raises, returns something that is not listed for it, runs past its time limit (30 seconds unless
`hook_timeout` says otherwise) or its process dies. If a hook's failure refuses or withholds something, its plugin is a
*guard*, and no turn starts without it.
"""

from hookspecs.context import Context
from hookspecs.events import HistoryRunEnded, MemoryBlockChanged, MemorySaved, WikiPageSaved
from hookspecs.host import Host
from hookspecs.markers import hookspec
from hookspecs.messages import Message, ToolCall, ToolResult
from hookspecs.payloads import Failure, Prompt, Question, Request, Response, RunEvent, Session, Turn
from hookspecs.registrars import RegisterCommand, RegisterHook, RegisterModel, RegisterSection, RegisterTool
from hookspecs.results import AddContext, Ask, Continue, Deny, Retry, Stop

REGISTRATION_HOOKS = ("register_tools", "register_commands", "register_sections", "register_models", "register_hooks")
TOOL_HOOKS = ("tool_call", "tool_gate", "tool_result")
GUARD_HOOKS = ("user_prompt", *TOOL_HOOKS)
REWRITING_HOOKS = ("model_request", "model_response")
"""These are guard hooks too in a plugin with `conversation = "write"`."""
EVENT_HOOKS = ("memory_saved", "memory_block_changed", "wiki_page_saved", "history_run_ended")


@hookspec
def register_tools(register: RegisterTool, ctx: Context) -> None:
    """Fires when the plugin loads. Call `register` for each tool. On failure the plugin does not load."""


@hookspec
def register_commands(register: RegisterCommand, ctx: Context) -> None:
    """Fires when the plugin loads. Call `register` for each slash command. On failure the plugin does not load."""


@hookspec
def register_sections(register: RegisterSection, ctx: Context) -> None:
    """Fires when the plugin loads. Call `register` for each prompt section. On failure the plugin does not load."""


@hookspec
def register_models(register: RegisterModel, ctx: Context) -> None:
    """Fires when the plugin loads. Call `register` for each model provider. On failure the plugin does not load."""


@hookspec
def register_hooks(register: RegisterHook, ctx: Context) -> None:
    """Fires when the plugin loads. Call `register` for each hook of its own. On failure the plugin does not load."""


@hookspec
def session_started(session: Session, ctx: Context, host: Host) -> AddContext | None:
    """Fires before a plugin's first turn in a session, new or resumed, and again if its worker is replaced.

    May return `AddContext`. On failure the run goes on.
    """


@hookspec
def user_prompt(prompt: Prompt, ctx: Context, host: Host) -> Prompt | AddContext | Deny | None:
    """Fires before a prompt is stored or sent.

    May return `prompt.replace(text=…)`, `AddContext`, or `Deny` to stop the run. On failure the prompt is refused.
    """


@hookspec
def turn_started(turn: Turn, ctx: Context, host: Host) -> AddContext | None:
    """Fires once the prompt is accepted. May return `AddContext`. On failure the run goes on."""


@hookspec
def model_request(request: Request, ctx: Context, host: Host) -> Request | AddContext | Stop | None:
    """Fires before each request to the model. May return `AddContext`, or `Stop` to end the run.

    With `[permissions] conversation` it sees the complete request, and fires for compaction and consolidation too.
    With "write" it may return `request.replace(…)` of `system`, `messages`, `tools`, `model` or `reasoning`, which
    changes that request and not the stored history.
    On failure the run goes on, but with "write" the request is not sent.
    """


@hookspec
def model_response(response: Response, ctx: Context, host: Host) -> Response | Deny | None:
    """Fires for each whole reply before it is stored.

    With `conversation = "write"` it may return `response.replace(text=…)`, or `Deny` to stop the run. While a guard
    has this hook, nothing of a reply is shown until it has passed.
    On failure the run goes on, but with "write" the reply is refused.
    """


@hookspec
def model_failed(failure: Failure, ctx: Context, host: Host) -> Retry | None:
    """Fires when a request has failed, and the harness's own retries have not helped.

    May return `Retry`; the first is used, at most four times for a request. On failure the model's error stands.
    """


@hookspec
def tool_call(call: ToolCall, ctx: Context, host: Host) -> ToolCall | Deny | None:
    """Fires when the model calls a tool, before the arguments are checked.

    May return `call.replace(args=…)` or `Deny`. On failure the call is refused.
    """


@hookspec
def tool_gate(call: ToolCall, ctx: Context, host: Host) -> Deny | Ask | None:
    """Fires after every rewrite and the check of the arguments, so it sees the call as it will run.

    May return `Deny` or `Ask`; there is no way to allow. On failure the call is refused.
    """


@hookspec
def tool_result(call: ToolCall, result: ToolResult, ctx: Context, host: Host) -> ToolResult | None:
    """Fires before a result, error or refusal is stored, shown or sent.

    May return `result.replace(text=…)`. On failure the result is withheld.
    """


@hookspec
def before_compact(messages: list[Message], instructions: str | None, ctx: Context, host: Host) -> str | None:
    """Fires before these older messages give way to a summary.

    `instructions` is what the person said when asking for one, which may be empty, or None if nobody asked.
    May return the summary; the first one is used. On failure the model writes it.
    """


@hookspec
def turn_ending(turn: Turn, ctx: Context, host: Host) -> Continue | None:
    """Fires when the model has answered and asks for no tool.

    May return `Continue`, which is honoured eight times in a turn. On failure the turn ends as it would have.
    """


@hookspec
def child_ending(turn: Turn, ctx: Context, host: Host) -> Continue | None:
    """Fires in a child turn, in the place of `turn_ending`.

    May return `Continue`, which is honoured eight times in a child. On failure the child ends as it would have.
    """


@hookspec
def input_needed(question: Question, ctx: Context, host: Host) -> Deny | None:
    """Fires when a question or an approval starts to wait for the person.

    May return `Deny`, which refuses an approval without asking. On failure the run goes on.
    """


@hookspec
def run_event(event: RunEvent, ctx: Context, host: Host) -> None:
    """Fires for each event of a session's runs, in order, on a thread of its own, so no turn waits for it.

    Needs `[permissions] session`. Without `conversation` too, `data` has only names, numbers and flags.
    A failure changes nothing.
    """


@hookspec
def turn_ended(turn: Turn, ctx: Context, host: Host) -> None:
    """Fires when a turn is over, whatever its status. A failure changes nothing."""


@hookspec
def session_ended(session: Session, ctx: Context, host: Host) -> None:
    """Fires when a process closes a session, which can still be resumed. A failure changes nothing."""


@hookspec
def memory_saved(event: MemorySaved, ctx: Context, host: Host) -> None:
    """`memory.saved` fires after a memory is stored. On failure the write stands; the plugin shows the error."""


@hookspec
def memory_block_changed(event: MemoryBlockChanged, ctx: Context, host: Host) -> None:
    """`memory.block.changed` fires after a block changes. On failure the write stands; the plugin shows the error."""


@hookspec
def wiki_page_saved(event: WikiPageSaved, ctx: Context, host: Host) -> None:
    """`wiki.page.saved` fires after a page is stored. On failure the write stands; the plugin shows the error."""


@hookspec
def history_run_ended(event: HistoryRunEnded, ctx: Context, host: Host) -> None:
    """`history.run.ended` fires after a run is recorded. On failure the record stands; the plugin shows the error."""
