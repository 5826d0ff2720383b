"""`approvals.…`: the rules that are saved on this device."""

from collections.abc import Collection, Sequence
from pathlib import Path

from harness_core.agent.request import limited_to
from harness_core.agent.tools.approvals import Approval, Approvals, RuleEffect
from harness_core.agent.tools.deny_rules import DenyRules, repository_rules
from harness_core.agent.tools.rules import Rule, ToolName
from harness_core.agent.tools.tool import known_tools
from harness_core.api.container import Container
from harness_core.api.table import method
from harness_core.denials import Denials
from harness_core.errors import NotFound
from harness_core.host.plugin_host import PluginHost
from hookspecs import Session

_Approvals = list[Approval]


class ApprovalsMethods:
    def __init__(self, host: PluginHost, approvals: Approvals, container: Container) -> None:
        self._host = host
        self._approvals = approvals
        self._container = container

    @method
    def add(
        self,
        rule: str,
        effect: RuleEffect = "allow",
        *,
        agent_id: str | None = None,
        user_id: str | None = None,
        actor: str | None = None,
        project_id: str | None = None,
        session_id: str | None = None,
    ) -> Approval:
        """Save a rule, for everyone or only for the agent, user, actor, project and session that are given.

        One that allows a plugin's tool holds for that plugin alone. One that can match nothing is refused.
        """
        parsed, tools = Rule.parse(rule), known_tools(self._host)
        parsed.check_name(_names(tools))
        owners = {tool.plugin for tool in tools if tool.plugin and parsed.tool in (str(tool), tool.qualified)}
        plugin = owners.pop() if effect == "allow" and len(owners) == 1 else None
        scope = limited_to(agent_id=agent_id, actor=actor, project_id=project_id, user_id=user_id)
        return self._approvals.add(parsed, effect, scope, session_id, plugin)

    @method
    def remove(self, id: str) -> _Approvals:
        """Remove the rule with this id, or every rule with this text."""
        approvals = self._approvals
        if removed := approvals.remove(lambda approval: id in (approval.id, approval.rule)):
            return removed
        raise NotFound.among("approval", id, (one.rule for one in approvals.all()), "Run: harness approvals list")

    @method
    def list(self, session_id: str | None = None, *, user_id: str | None = None) -> _Approvals:
        """The standing rules, and those of one session if it is given. With `user_id`, only that user's own."""
        theirs = (approval for approval in self._approvals.all() if user_id in (None, approval.user_id))
        return [approval for approval in theirs if approval.session_id in (None, session_id)]

    def denials(self, session: Session, deny: Sequence[str] = ()) -> Denials:
        """What `deny` and the saved rules close to a session, for a face that puts files into a prompt itself."""
        of_repository = repository_rules(Path(session.cwd)).deny
        return DenyRules([*map(Rule.parse, deny), *self._approvals.denying(session), *of_repository], session.cwd, None)

    def is_idle(self, rule: str, agent_id: str | None = None, project_id: str | None = None) -> bool:
        """Whether a rule names no tool of a plugin here, and none of an app that this caller has."""
        from harness_core.agent.preview import Previews  # no other method here needs the agent

        routed = self._container.get(Previews).for_method(None, agent_id, project_id).routed_names
        return Rule.parse(rule).is_idle([*_names(known_tools(self._host)), *routed])


def _names(tools: Collection[ToolName]) -> list[str]:
    return [name for tool in tools for name in (tool.name, tool.qualified)]
