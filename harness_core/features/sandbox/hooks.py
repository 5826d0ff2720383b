"""The section `sandbox`, and the answers to what a command or a plugin wants beyond its bounds."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

from harness_core.agent.questions import Questions
from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import DenyRules
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.host.call_context import CallContext
from harness_core.host.features import ShellAccess, core_hookimpl
from harness_core.network import Destination, HostPattern
from harness_core.storage.roots import Roots
from hookspecs import Context, Deny, RegisterSection, hookimpl

if TYPE_CHECKING:
    from harness_core.features.sandbox.permits import Permits

_BOUNDS = (
    "Commands run in a sandbox that lasts the session. They write only {folders} and $TMPDIR, and read those, the "
    "system and toolchains. The rest of the home folder, credentials, sudo, Docker and the file tools' /tmp are out of "
    "reach. Git's hooks and configuration and agents' and editors' settings cannot be changed. The person is asked "
    "about a new host as it is connected to. For one more path, give bash `needs` rather than `unconfined`."
)


class SandboxHooks:
    def __init__(self, roots: Roots, running: RunningTurns, questions: Questions, approvals: Approvals) -> None:
        self._approvals = approvals
        self._roots = roots
        self._running = running
        self._questions = questions

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._bounds, id="sandbox", title="Sandbox", order=12, dynamic=True, each_step=False, tools=("bash",))

    @core_hookimpl
    def shell_access(self, context: CallContext, command: str, needs: Sequence[str]) -> ShellAccess:
        return self._permits(context).for_command(context, command, needs)

    @core_hookimpl
    def judge_connection(
        self, context: CallContext, destination: Destination, asker: Mapping[str, str]
    ) -> Deny | Literal[True]:
        return self._permits(context).connection(destination, asker) or True

    @core_hookimpl
    def judge_plugin_connection(
        self,
        context: CallContext,
        destination: Destination,
        owner: str,
        is_granted: bool,
        grant: Callable[[HostPattern], object] | None,
    ) -> Deny | Literal[True]:
        if rule := DenyRules(self._approvals.managed(), "/", None).connecting(destination):  # also outside any turn
            return Deny(f"The rule {rule} denies {destination}.")
        return self._permits(context).plugin_connection(context, destination, owner, is_granted, grant) or True

    @core_hookimpl
    def turn_finishing(self, turn: Turn) -> None:
        if permits := turn.context.resources.find(SandboxHooks):
            permits.end_turn(turn)

    def _permits(self, context: CallContext) -> Permits:
        from harness_core.features.sandbox.permits import Permits

        make = partial(Permits, self._roots, self._running, self._questions, context.session_id)
        return context.resources.keep(SandboxHooks, make)

    def _bounds(self, ctx: Context) -> str | None:
        turn = self._running.find(ctx.run_id)
        if turn and turn.pipeline.tools["bash"].info.replaces:
            return None
        return _BOUNDS.format(folders=", ".join(["the working folder", *(turn.request.dirs if turn else ())]))
