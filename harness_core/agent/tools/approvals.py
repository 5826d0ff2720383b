"""`approvals.json`: the rules that a person has saved on this device."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Literal

from harness_core.agent.tools.rules import HARNESS_TOOLS, Rule, ToolName
from harness_core.plugins.policy import Policies
from harness_core.storage.document import Document, Versioned
from harness_core.storage.names import new_id, now
from hookspecs import Caller, Session
from hookspecs.frozen import Frozen

RuleEffect = Literal["allow", "deny"]

_parsed = lru_cache(4096)(Rule.stored)


def check_managed_rule(text: str) -> None:
    Rule.parse(text).check_name(())


class Approval(Frozen, frozen=True, forbid_unknown_fields=True):
    """A saved rule. It holds only for the agent, user, actor, project and session that it names, if it names any."""

    id: str
    rule: str
    effect: RuleEffect
    created_at: str = ""
    agent_id: str | None = None
    actor: str | None = None
    project_id: str | None = None
    session_id: str | None = None
    plugin_id: str | None = None
    """The plugin whose tool it allows. A rule that was saved before any had that tool goes to the first to use it.

    For an answer about a server's tool, this is the tool's `definition`.
    """
    user_id: str | None = None

    def holds_for(self, session: Session) -> bool:
        caller = session.caller
        return (
            self.session_id in (None, session.id)
            and self.agent_id in (None, caller.agent_id)
            and self.user_id in (None, caller.user_id)
            and self.actor in (None, caller.actor)
            and self.project_id in (None, caller.project_id)
        )


class _Saved(Versioned, forbid_unknown_fields=True):
    approvals: list[Approval] = []


class _ApprovalsFile(Document[_Saved]):
    """In format version 1, whose rules have no `userId`, `Read(…)` was only another spelling of `read(…)`.

    Now it is Claude Code's form, whose patterns match other paths, so such rules are read in lower case.
    """

    def _load(self) -> _Saved:
        saved = super()._load()
        if any(one != _in_lower_case(one) for one in saved.approvals) and b'"userId"' not in self.path.read_bytes():
            saved.approvals = list(map(_in_lower_case, saved.approvals))
        return saved


def _in_lower_case(approval: Approval) -> Approval:
    name, *rest = approval.rule.partition("(")
    return approval.replace(rule="".join((name.lower(), *rest))) if name.lower() in HARNESS_TOOLS else approval


class Approvals:
    def __init__(self, state: Path, policies: Policies) -> None:
        self.policies = policies
        self._document = _ApprovalsFile(state / "approvals.json", _Saved)

    def all(self) -> list[Approval]:
        return self._document.read().approvals

    def denying(self, session: Session) -> list[Rule]:
        saved = (_parsed(one.rule) for one in self.all() if one.effect == "deny" and one.holds_for(session))
        return [*self.managed(), *saved]

    def managed(self) -> list[Rule]:
        """The deny rules of the managed policy, which hold for everyone."""
        (policy := self.policies.read()).check()
        return [_parsed(text).replace(source=f"the policy {file.path}") for file in policy.files for text in file.deny]

    def allowing(self, session: Session, tool: ToolName) -> list[Rule]:
        """The rules that may allow a call of this tool. Those with its name that were nobody's become its plugin's.

        Answers about another definition of an app's tool are dropped.
        """

        def is_unclaimed(one: Approval) -> bool:
            return (one.effect, one.plugin_id, _parsed(one.rule).tool) == ("allow", None, str(tool))

        def has_lapsed(one: Approval) -> bool:
            app = (one.plugin_id or "").rpartition("@")[0]
            is_same = (tool.definition or "").startswith(f"{app}@") and _parsed(one.rule).tool == str(tool)
            return is_same and one.plugin_id != tool.definition

        if tool.definition:
            self._drop(has_lapsed)
        saved = self.all()
        if tool.plugin and any(map(is_unclaimed, saved)):
            with self._document.edit() as stored:
                saved = [one.replace(plugin_id=tool.plugin) if is_unclaimed(one) else one for one in stored.approvals]
                stored.approvals = saved
        own = (one for one in saved if one.effect == "allow" and one.plugin_id in (None, tool.plugin, tool.definition))
        return [_parsed(one.rule) for one in own if one.holds_for(session)]

    def add(
        self, rule: Rule, effect: RuleEffect, scope: Caller, session_id: str | None = None, plugin: str | None = None
    ) -> Approval:
        """Save a rule, unless the same is there."""
        whom = scope.agent_id, scope.actor, scope.project_id, session_id
        new = Approval(new_id(), str(rule), effect, now(), *whom, plugin, scope.user_id)
        _parsed(new.rule)
        with self._document.edit() as saved:
            for old in saved.approvals:
                if old == new.replace(id=old.id, created_at=old.created_at):
                    return old
            saved.approvals.append(new)
        return new

    def copy_denials(self, session_id: str, fork_id: str) -> None:
        """Bind a fork by the deny rules that were saved for its parent alone."""
        if denials := [one for one in self.all() if (one.effect, one.session_id) == ("deny", session_id)]:
            with self._document.edit() as saved:
                saved.approvals += [one.replace(id=new_id(), session_id=fork_id) for one in denials]

    def remove(self, chosen: Callable[[Approval], bool]) -> list[Approval]:
        with self._document.edit() as saved:
            removed = list(filter(chosen, saved.approvals))
            saved.approvals = [approval for approval in saved.approvals if not chosen(approval)]
        return removed

    def forget_app(self, name: str) -> None:
        """Drop what was allowed to an app, so that another server with its name does not inherit that."""
        prefix = f"mcp__{name}__"
        self._drop(lambda one: one.effect == "allow" and f"{_parsed(one.rule).tool.lower()}__".startswith(prefix))

    def forget(self, plugin: str) -> None:
        """Drop what was allowed to a plugin, so that another with its id does not inherit that."""
        self._drop(lambda one: (one.plugin_id or "").partition(":app:")[0] == plugin)

    def _drop(self, chosen: Callable[[Approval], bool]) -> None:
        if any(map(chosen, self.all())):
            self.remove(chosen)
