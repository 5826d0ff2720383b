"""A turn's mode: for the gate, the shell and the model, with the tool `present_plan`."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Annotated

from harness_core.agent.request import Mode, TurnRequest, stricter
from harness_core.agent.tools.gate import ModeRules, Permit
from harness_core.agent.tools.subjects import Subject
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.api.container import Container
from harness_core.features.modes.state import Modes
from harness_core.host.call_context import CallContext
from harness_core.host.features import ShellAccess, core_hookimpl
from harness_core.run_events import ModeChanged, RunResult
from hookspecs import Ask, Context, Deny, RegisterSection, RegisterTool, ToolCall, hookimpl

if TYPE_CHECKING:
    from harness_core.features.modes.verdicts import Verdicts

TOOL = "present_plan"
_CHECKOUTS = "worktree", "switch", "checkout", "merge", "pull", "rebase", "cherry-pick", "revert", "stash", "--hard"
"""A command with none of these words need not be read for them."""

_DESCRIPTIONS: dict[Mode, str] = {
    "ask": "The mode is ask. Reading in the working folder is free. Writing, commands and the network need "
    "approval, unless a rule allows them.",
    "auto": "The mode is auto. Commands and edits within the sandbox need no approval. Deleting ignored files does, "
    "and so does a push or a rewrite of history. Give git fetch a call of its own.",
    "plan": "The mode is plan. The working folder is read-only, and commands that explore it need no approval. "
    f"Change nothing. Work out a plan, and give it with `{TOOL}` if you have that tool, or else as your answer.",
}


class ModesHooks:
    """The modes as a plugin: the section `mode`, and the tool `present_plan`."""

    def __init__(self, modes: Modes, running: RunningTurns, container: Container) -> None:
        self._modes = modes
        self._running = running
        self._container = container

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.present_plan)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._section, id="mode", title="Mode", order=13, dynamic=True, tools=("bash", "write", "edit"))

    @core_hookimpl(wrapper=True)
    def run_turn(self, request: TurnRequest) -> Generator[None, RunResult, RunResult]:
        with self._modes.during(request):
            return (yield)

    @core_hookimpl
    def mode_rules(self, context: CallContext) -> ModeRules:
        if not context.parent and (mode := self._modes.of(context.session_id)) != "ask":
            context.emit(ModeChanged(mode))
        return _TurnRules(self._modes, context, self._container)

    @core_hookimpl
    def adjust_tools(self, context: CallContext, tools: dict[str, Tool]) -> None:
        is_wanted = self._modes.of(context.session_id) == "plan" and context.interactive and not context.parent
        if TOOL in tools and tools[TOOL].name.plugin is None and not is_wanted:
            del tools[TOOL]

    @core_hookimpl
    def shell_access(self, context: CallContext, command: str) -> ShellAccess | None:
        turn = self._running.find(context.run_id)
        if self._modes.of(context.session_id) == "plan":
            return ShellAccess(read_only=True)
        return turn.pipeline.gate.mode.access_for(command) if turn else None

    @core_hookimpl
    def turn_finishing(self, turn: Turn, status: str) -> None:
        if turn.deferral and status == "waiting":
            mode, asked = self._modes.of(turn.session.id), turn.request.mode or "ask"
            turn.deferral.keep(mode=mode if stricter(mode, asked) != asked else None)

    @core_hookimpl
    def turn_resumed(self, turn: Turn) -> None:
        if turn.deferral and (mode := turn.deferral.stored.mode):
            self._modes.resume(turn.session.id, mode)

    @core_hookimpl
    def session_forked(self, parent_id: str, fork_id: str) -> None:
        if self._modes.of(parent_id) == "plan":
            self._modes.choose(fork_id, "plan")

    @core_hookimpl
    def forget_session(self, session_id: str) -> None:
        self._modes.forget(session_id)

    def present_plan(self, ctx: Context, plan: Annotated[str, "In Markdown: the steps, and how to check them"]) -> str:
        """Show the person your finished plan. They choose whether you carry it out."""
        from harness_core.features.modes.plans import present

        return self._container.call(present, turn=self._running.get(ctx.run_id), plan=plan)

    def _section(self, ctx: Context) -> str:
        return _DESCRIPTIONS[self._modes.of(ctx.session_id)]


class _TurnRules(ModeRules):
    """What the gate asks of a turn's mode. A command keeps the bounds that it was judged under, if that changes."""

    def __init__(self, modes: Modes, context: CallContext, container: Container) -> None:
        self._modes = modes
        self._context = context
        self._container = container
        self._judged: dict[str, ShellAccess | None] = {}

    def judge(self, tool: Tool, call: ToolCall, subject: Subject) -> Permit | Ask | None:
        mode = self._modes.of(self._context.session_id)
        verdict, access = (None, None) if mode == "ask" else self._verdicts.on(mode, self._context, tool, call, subject)
        if call.name == "bash":
            self._judged = {str(call.args.get("command")): access}
        return None if self._modes.still_asks(self._context.session_id) else verdict

    def refusal(self, tool: Tool, call: ToolCall) -> Deny | None:
        if self._modes.of(self._context.session_id) == "plan" and self._verdicts.may_write(tool, call):
            return Deny("The mode is plan, in which nothing is changed. Put this step in your plan.")
        if call.name == "bash" and any(word in str(call.args.get("command")) for word in _CHECKOUTS):
            return self._verdicts.on_checkouts(self._context, call)
        return None

    def access_for(self, command: str) -> ShellAccess | None:
        return self._judged.get(command)

    @property
    def _verdicts(self) -> Verdicts:
        from harness_core.features.modes.verdicts import Verdicts

        return self._container.get(Verdicts)
