"""The gate: the host's own step, which sees a call last, as it will run."""

import re
from collections.abc import Callable, Collection, Coroutine, Sequence
from copy import deepcopy
from pathlib import Path
from shlex import quote
from types import NoneType
from typing import NamedTuple

import msgspec

from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import DenyRules
from harness_core.agent.tools.rules import Rule, ToolName, exactly
from harness_core.agent.tools.subjects import PathSubject, Subject, subject_of, text_subject
from harness_core.agent.tools.tool import Tool
from harness_core.denials import Denials
from harness_core.host.dispatch import HookDispatcher
from harness_core.ports.policy import ToolPolicy
from hookspecs import Ask, Caller, Deny, Question, Session, ToolCall, ToolResult
from hookspecs.payloads import PendingCall

_LONGEST_RULE = 1000
_LONGEST_DIFF = 1_000_000


class SessionRules(NamedTuple):
    """The rules that bind a turn: its own, and the saved ones that hold for its session, as they are at each call."""

    session: Session
    approvals: Approvals
    allow: Sequence[Rule] = ()
    deny: Sequence[Rule] = ()

    def allowing(self, tool: ToolName) -> list[Rule]:
        return [rule for rule in (*self.allow, *self.approvals.allowing(self.session, tool)) if rule.allows_tool(tool)]

    def denying(self) -> list[Rule]:
        return [*self.deny, *self.approvals.denying(self.session)]

    def denials(self, tool: str | None) -> Denials:
        """What the deny rules now close to one tool or, for None, to any reader."""
        return DenyRules(self.denying(), self.session.cwd, ToolName(tool) if tool else None)

    def check_names(self, tools: Collection[str]) -> None:
        """Raise `UsageError` if one of the turn's own rules misspells the name of a tool."""
        for rule in (*self.allow, *self.deny):
            rule.check_name(tools)


class Gate(NamedTuple):
    """Decides whether a tool call may run. `ask` puts a question to the person, and is None if nobody is there."""

    hooks: HookDispatcher
    policy: ToolPolicy
    rules: SessionRules
    free_to_read: Callable[[str], bool]
    """Whether a resolved path outside the working folder may be read without asking."""
    ask: Callable[[Question], str | None] | None

    def judge(self, tool: Tool, call: ToolCall) -> Deny | None:
        """Plugins, then the policy, then the rules, then the person. No later step can undo a refusal."""
        if isinstance(by_plugins := self.hooks.tool_gate(call), Deny):
            return by_plugins
        if refusal := self._unauthorized(call):
            return refusal
        try:
            by_policy = _answer(self.policy.scope(self.session, deepcopy(call)), "scope", Ask, Deny, NoneType)
            if isinstance(by_policy, Deny):
                return by_policy
            named = _answer(self.policy.approval(self.session, deepcopy(call)), "approval", str, NoneType)
        except Exception as error:
            return _policy_failed(error)
        own = subject_of(tool.info, call, Path(self.session.cwd))
        subject = text_subject(tool.info, named) if named else own
        subjects = [own, subject] if named else [own]
        if refusal := self._denied(tool, call, subjects):
            return refusal
        if reasons := [verdict.reason for verdict in (by_plugins, by_policy) if verdict is not None]:
            refusal = self._put_to_person(tool, call, "\n".join(reasons), None, "No rule can allow it.")
        elif self._is_free(tool, own) or self._allowed(tool.name, subject, opaque=own.opaque):
            return None
        else:
            narrow = bool(named) or not (tool.info.effect == "none" or tool.owner.plugin.third_party)
            refusal = self._put_to_person(tool, call, "", *_remedy(str(tool.name), subject if narrow else None))
        # The person may have taken an hour.
        return refusal or self._unauthorized(call) or self._denied(tool, call, subjects)

    @property
    def session(self) -> Session:
        return self.rules.session

    def forbids(self, tool: Tool) -> bool:
        """Whether a rule denies every call of a tool."""
        return any(rule.is_whole and rule.denies_tool(tool.name) for rule in self.rules.denying())

    def unasked(self, hooks: HookDispatcher) -> Gate:
        """The same gate with other hooks, which refuses where this one would ask."""
        return self._replace(hooks=hooks, ask=None)

    def _unauthorized(self, call: ToolCall) -> Deny | None:
        try:
            answer = _answer(self.policy.authorize(self.session, call.name), "authorize", bool, Deny)
        except Exception as error:
            return _policy_failed(error)
        if answer is True:
            return None
        return answer if isinstance(answer, Deny) else Deny("The application does not allow this tool.")

    def _denied(self, tool: Tool, call: ToolCall, subjects: Sequence[Subject]) -> Deny | None:
        rule = DenyRules(self.rules.denying(), self.session.cwd, tool.name).against(tool.info, call, subjects)
        return Deny(f"The rule {rule} denies it.") if rule else None

    def _allowed(self, tool: ToolName, subject: Subject, *, opaque: bool) -> bool:
        """A rule for the whole tool does not reach a call that could be hiding from a deny rule."""
        rules = self.rules.allowing(tool)
        may_hide = opaque and any(rule.denies_tool(tool) for rule in self.rules.denying())
        if any(rule.is_whole for rule in rules) and not may_hide:
            return True
        return subject.allowed_by([rule for rule in rules if not rule.is_whole])

    def _is_free(self, tool: Tool, subject: Subject) -> bool:
        if tool.gated:
            return False
        if tool.info.effect == "read" and isinstance(subject, PathSubject):
            return subject.relative is not None or self.free_to_read(subject.text)
        return tool.info.effect == "none"

    def _put_to_person(self, tool: Tool, call: ToolCall, reason: str, rule: Rule | None, way_out: str) -> Deny | None:
        if self.ask is None:
            why = f" ({reason})" if reason else ""
            return Deny(f"It needs approval{why}, and nobody is there to give it. {way_out}")
        redactor = tool.owner.context.redactor
        if rule and redactor.text(str(rule)) != str(rule):
            rule = None  # it would keep a secret
        shown = call.replace(args=redactor.json(call.args))
        diff, instead = self._diff(tool, call)
        reason = redactor.text(f"{reason} {instead}".strip())
        answer = self.ask(_question(shown, reason, rule, self.session.caller, diff))
        if rule and answer in ("session", "always"):
            session_id = self.session.id if answer == "session" else None
            self.rules.approvals.add(rule, "allow", self.session.caller, session_id, tool.name.plugin)
        if answer in ("once", "session", "always"):
            return None
        return Deny("The person did not approve it." if answer else "It needs approval, and no answer came.")

    def _diff(self, tool: Tool, call: ToolCall) -> tuple[str | None, str]:
        """What a call would change, or else its size in words.

        A diff quotes a file and is recorded, so redacting plugins see it as a `read`. They can hide it, not reword it.
        """
        if not (diff := tool.preview(call)):
            return None, ""
        diff = tool.owner.context.redactor.text(diff)
        read = ToolCall(call.id, "read", {"path": call.args.get(tool.info.subject or "")})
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


def _remedy(tool: str, subject: Subject | None) -> tuple[Rule | None, str]:
    """The narrowest rule to save for a call, and how to permit it with nobody there."""
    if not re.fullmatch(r"[\w./:-]+", tool):
        return None, "No rule can name this tool."
    if subject and not 0 < len(subject.text) <= _LONGEST_RULE:
        return None, f"To permit it, pass --allow {tool}"
    rule = shown = Rule(tool, exactly(subject.text) if subject else None)
    if isinstance(subject, PathSubject) and subject.relative and not subject.relative.startswith(("~", "!")):
        shown = Rule(tool, exactly(subject.relative))
    return rule, f"To permit it, pass --allow {quote(str(shown))}"


def _question(call: ToolCall, reason: str, rule: Rule | None, caller: Caller, diff: str | None) -> Question:
    args = msgspec.json.format(msgspec.json.encode(call.args)).decode()
    options = ("once", "session", "always", "no") if rule else ("once", "no")
    pending = PendingCall(call.id, call.name, call.args, reason, str(rule) if rule else None, caller, diff)
    detail = f"{reason}\n{args}\n{diff or ''}".strip()
    return Question("", "approval", f"Run {call.name}?", detail, options, "no", "gate", call=pending)
