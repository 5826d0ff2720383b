"""The gate: the host's own step, which sees a call last, as it will run."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from types import NoneType
from typing import TYPE_CHECKING

import msgspec

from harness_core.agent.questions import Answer
from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import DenyRules
from harness_core.agent.tools.rules import WRITERS, RepositoryRules, Rule, ToolName
from harness_core.agent.tools.subjects import PathSubject, Subject, subject_of, text_subject
from harness_core.agent.tools.tool import Tool
from harness_core.denials import Denials
from harness_core.host.dispatch import HookDispatcher
from harness_core.host.features import ShellAccess
from harness_core.ports.policy import ToolPolicy
from harness_core.worker.copies import copy_of
from hookspecs import Ask, Deny, Question, Session, ToolCall, ToolResult
from hookspecs.frozen import Frozen
from hookspecs.payloads import PendingCall

if TYPE_CHECKING:
    from harness_core.agent.tools.suggestions import Remedy

_LONGEST_DIFF = 1_000_000


class SessionRules(msgspec.Struct, frozen=True):
    """The rules that bind a turn: its own, and the saved ones that hold for its session, as they are at each call."""

    session: Session
    approvals: Approvals
    allow: Sequence[Rule] = ()
    deny: Sequence[Rule] = ()
    of_repository: RepositoryRules = RepositoryRules()
    """These are read once in a turn."""

    def allowing(self, tool: ToolName) -> list[Rule]:
        return [rule for rule in (*self.allow, *self.approvals.allowing(self.session, tool)) if rule.allows_tool(tool)]

    def denying(self) -> list[Rule]:
        return [*self.deny, *self.approvals.denying(self.session), *self.of_repository.deny]

    def denials(self, tool: str | None) -> Denials:
        """What the deny rules now close to one tool or, for None, to any reader."""
        return DenyRules(self.denying(), self.session.cwd, ToolName(tool) if tool else None)

    def settle(
        self, answer: Answer | None, offered: Sequence[Rule], what: str = "", tool: ToolName | None = None
    ) -> Deny | None:
        """Act on the answer to an approval: save the rules that it asks to, or say why `what` is refused."""
        if answer is None:
            return Deny(f"{what or 'It'} needs approval, and no answer came.")
        if answer.text == "no":
            said = f"{what} was not approved by the person." if what else "The person did not approve it."
            return answer.refusal or Deny(said + (answer.reason and f" They say: {answer.reason}"))
        session_id = self.session.id if answer.text == "session" else None
        for rule in (answer.rules or offered) if answer.text != "once" else ():
            holder = (tool.plugin or (tool.definition if rule.tool == tool.name else None)) if tool else None
            self.approvals.add(rule, "allow", self.session.caller, session_id, holder)
        return None


class Permit(msgspec.Struct, frozen=True):
    """A mode lets a call run unasked, unless a deny rule exists that it `may_hide` from."""

    may_hide: bool = False


class ModeRules:
    """What the session's mode says of a call. These are the rules of `ask`, which has nothing to add."""

    def judge(self, tool: Tool, call: ToolCall, subject: Subject) -> Permit | Ask | None:
        """`Ask` says why the mode does not permit it. An allow rule still may."""
        return None

    def refusal(self, tool: Tool, call: ToolCall) -> Deny | None:
        """Whether the mode, as it is now, forbids a call whoever approves it."""
        return None

    def access_for(self, command: str) -> ShellAccess | None:
        """The bounds on which the verdict on a shell command rests."""
        return None


class Gate(Frozen, frozen=True):
    """Decides whether a tool call may run. `ask` puts a question to the person, and is None if nobody is there."""

    hooks: HookDispatcher
    policy: ToolPolicy
    rules: SessionRules
    free_to_read: Callable[[str], bool]
    """Whether a resolved path outside the working folder may be read without asking."""
    ask: Callable[[Question], Answer | None] | None
    mode: ModeRules = ModeRules()
    why_unwritable: Callable[[str], str | None] = lambda path: None
    """Why `write` and `edit` would refuse a resolved path. Nobody is asked about such a call."""
    doubt: Callable[[ToolName], Ask | None] = lambda tool: None
    """Whether a restriction that names no tool seems to be meant for this one."""

    def judge(self, tool: Tool, call: ToolCall, *, asked: bool = False) -> Deny | None:
        """Plugins, the policy, the deny rules, the mode, the allow rules, the person. None can undo a refusal.

        A call about which the person has been `asked` stays theirs to decide, whatever would now allow it.
        """
        if isinstance(by_plugins := self.hooks.tool_gate(call), Deny):
            return by_plugins
        if refusal := self._unauthorized(call):
            return refusal
        try:
            by_policy = _answer(self.policy.scope(self.session, copy_of(call)), "scope", Ask, Deny, NoneType)
            if isinstance(by_policy, Deny):
                return by_policy
            named = _answer(self.policy.approval(self.session, copy_of(call)), "approval", str, NoneType)
        except Exception as error:
            return _policy_failed(error)
        own = subject_of(tool.info, call, self.session.cwd)
        subject = text_subject(tool.info, named) if named else own
        subjects = [own, subject] if named else [own]
        if refusal := self._denied(tool, call, subjects):
            return refusal
        by_mode = self.mode.judge(tool, call, own)
        why = by_mode.reason if isinstance(by_mode, Ask) else ""
        verdicts = by_plugins, by_policy, self._by_ask_rule(tool, call, subjects), self.doubt(tool.name)
        if reasons := [verdict.reason for verdict in verdicts if verdict]:
            why = "\n".join([*reasons, why]).strip()
            refusal = self._futile(tool, own) or self._put_to_person(tool, call, why, None)
        elif not asked and (self._is_free(tool, own, by_mode) or self._allowed(tool.name, subject, own)):
            return None
        else:
            from harness_core.agent.tools.suggestions import remedy_for  # most turns ask nothing

            narrow = bool(named) or not (tool.info.effect == "none" or tool.owner.plugin.third_party)
            remedy = remedy_for(tool, subject if narrow else None, self.rules.allowing(tool.name), exact=bool(named))
            may_hide = by_mode.may_hide if isinstance(by_mode, Permit) else own.opaque
            if not why and may_hide and self._has_deny_rule(tool.name):
                why = "It is too complex to check against the deny rules."
            refusal = self._futile(tool, own) or self._put_to_person(tool, call, why, remedy)
        # The person may have taken an hour.
        return refusal or self._unauthorized(call) or self._denied(tool, call, subjects)

    @property
    def session(self) -> Session:
        return self.rules.session

    def unforbidden(self, tools: Iterable[Tool]) -> list[Tool]:
        """Those of which no rule denies every call."""
        rules = [rule for rule in self.rules.denying() if rule.is_whole]
        return [tool for tool in tools if not any(rule.denies_tool(tool.name) for rule in rules)]

    def unasked(self, hooks: HookDispatcher) -> Gate:
        """The same gate with other hooks, which refuses where this one would ask."""
        return self.replace(hooks=hooks, ask=None)

    def _unauthorized(self, call: ToolCall) -> Deny | None:
        try:
            answer = _answer(self.policy.authorize(self.session, call.name), "authorize", bool, Deny)
        except Exception as error:
            return _policy_failed(error)
        if answer is True:
            return None
        return answer if isinstance(answer, Deny) else Deny("The application does not allow this tool.")

    def _denied(self, tool: Tool, call: ToolCall, subjects: Sequence[Subject]) -> Deny | None:
        if (
            call.name == "bash"
            and call.args.get("unconfined")
            and (why := self.rules.approvals.policies.read().forbids("unconfined"))
        ):
            return Deny(why)
        rule = DenyRules(self.rules.denying(), self.session.cwd, tool.name).against(tool.info, call, subjects)
        return Deny(f"The rule {rule} denies it.") if rule else self.mode.refusal(tool, call)

    def _by_ask_rule(self, tool: Tool, call: ToolCall, subjects: Sequence[Subject]) -> Ask | None:
        """It is read as widely as a deny rule."""
        rules = self.rules.of_repository.ask
        rule = rules and DenyRules(rules, self.session.cwd, tool.name).against(tool.info, call, subjects)
        return Ask(f"The rule {rule} asks about it.") if rule else None

    def _allowed(self, tool: ToolName, subject: Subject, own: Subject) -> bool:
        """A rule for the whole tool does not reach a call that could be hiding from a deny rule."""
        rules = self.rules.allowing(tool)
        if any(rule.is_whole for rule in rules) and not (self._has_deny_rule(tool) and own.opaque):
            return True
        return subject.allowed_by([rule for rule in rules if not rule.is_whole])

    def _has_deny_rule(self, tool: ToolName) -> bool:
        return any(rule.denies_tool(tool) for rule in (*self.rules.denying(), *self.rules.of_repository.ask))

    def _is_free(self, tool: Tool, subject: Subject, by_mode: Permit | Ask | None) -> bool:
        if tool.gated:
            return False
        if isinstance(by_mode, Permit):
            return not (by_mode.may_hide and self._has_deny_rule(tool.name))
        if tool.info.effect == "read" and isinstance(subject, PathSubject):
            return subject.relative is not None or self.free_to_read(subject.text)
        return tool.info.effect == "none"

    def _futile(self, tool: Tool, subject: Subject) -> Deny | None:
        is_write = tool.name.is_own(*WRITERS) and isinstance(subject, PathSubject)
        if is_write and (why := self.why_unwritable(subject.text)):
            return Deny(f"{subject.text} {why}")
        return None

    def _put_to_person(self, tool: Tool, call: ToolCall, reason: str, remedy: Remedy | None) -> Deny | None:
        way_out, rules, covers = remedy or ("No rule can allow it.", (), "")
        if self.ask is None:
            why = f" ({reason})" if reason else ""
            return Deny(f"It needs approval{why}, and nobody is there to give it. {way_out}")
        redactor, offered = tool.owner.context.redactor, ", ".join(map(str, rules))
        diff, instead = self._diff(tool, call)
        reason = redactor.text(f"{reason} {instead}".strip())
        pending = PendingCall(call.id, call.name, redactor.json(call.args), reason, None, self.session.caller, diff)
        if offered and redactor.text(offered) == offered:  # or it would keep a secret
            pending = pending.replace(rule=offered, covers=covers)
        return self.rules.settle(self.ask(_question(pending)), rules, tool=tool.name)

    def _diff(self, tool: Tool, call: ToolCall) -> tuple[str | None, str]:
        """What a call would change, or else its size in words.

        A diff quotes a file and is recorded, so redacting plugins see it as a `read`. They can hide it, not reword it.
        """
        if not (diff := tool.preview(call)):
            return None, ""
        diff = tool.owner.context.redactor.text(diff)
        read = ToolCall(f"{call.id}.diff", "read", {"path": call.args.get(tool.info.subject or "")})
        if len(diff) <= _LONGEST_DIFF and diff in self.hooks.tool_result(read, ToolResult(diff), trim=False).text:
            return diff, ""
        added, removed = (diff.count(f"\n{sign}") for sign in "+-")
        return None, f"It changes the file by +{added} -{removed} lines. The diff is too long or too private to show."


class _UnclearAnswer(Exception):
    """A policy answered with something that is neither a yes nor a no."""


def _answer[T](value: T, method: str, *kinds: type) -> T:
    if isinstance(value, kinds):
        return value
    if isinstance(value, Coroutine):
        value.close()
        raise _UnclearAnswer(f"{method} must not be async")
    raise _UnclearAnswer(f"{method} returned a {type(value).__name__}")


def _policy_failed(error: Exception) -> Deny:
    cause = error if isinstance(error, _UnclearAnswer) else type(error).__name__
    return Deny(f"The application's policy failed ({cause}).")


def _question(call: PendingCall) -> Question:
    args = msgspec.json.format(msgspec.json.encode(call.args)).decode()
    options = ("once", "session", "always", "no") if call.rule else ("once", "no")
    covers = call.covers and f"Session and always cover {call.covers}."
    detail = "\n".join(filter(None, (call.reason, args, call.diff, covers))).strip()
    return Question("", "approval", f"Run {call.tool}?", detail, options, "no", "gate", call=call)
