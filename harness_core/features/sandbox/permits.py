"""Deciding, by the rules and then the person, on a host or on one more path."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote

from harness_core.agent.questions import Answer, Questions
from harness_core.agent.tools.gate import SessionRules
from harness_core.agent.tools.rules import NETWORK, Rule, ToolName, exactly
from harness_core.agent.tools.subjects import Address, PathSubject
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, UsageError
from harness_core.host.call_context import CallContext
from harness_core.host.dispatch import HookDispatcher
from harness_core.host.features import ShellAccess
from harness_core.network import Destination, HostPattern
from harness_core.sandbox import places, protected
from harness_core.sandbox.closed import ClosedPaths
from harness_core.sandbox.repositories import survey
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots
from harness_core.worker.confine.bounds import within
from hookspecs import Deny, Question, ToolError
from hookspecs.payloads import PendingCall

_NEEDS = "Write read(PATH), write(PATH) or network(HOST:PORT), with no wildcard."
_ALLOWING = ("once", "session", "always")

type _Grant = Callable[[HostPattern], object]


class Permits:
    """Decides which hosts and paths one session's commands and plugins get beyond their bounds.

    Its jobs outlast its turns: between two, the last one's rules hold and nobody is asked.
    """

    def __init__(self, roots: Roots, running: RunningTurns, questions: Questions, session_id: str | None) -> None:
        self._roots = roots
        self._running = running
        self._questions = questions
        self._session_id = session_id or ""
        self._closed = ClosedPaths()
        self._last_rules: SessionRules | None = None
        self._answers: dict[str, dict[Destination, Deny | None]] = {}
        """What the person has told each command. A program connects many times, and is asked about once."""
        self._plugin_answers: dict[tuple[str, Destination, str | None], bool] = {}
        """What the person has told each plugin, by the turn that it holds for, or None for the session."""
        self._asking = threading.RLock()
        self._asking_for_plugin = threading.Lock()
        """A lock of its own, since a plugin's hook may connect while it is told of another question."""
        self._dismiss = CancelToken()

    def for_command(self, context: CallContext, command: str, needs: Sequence[str]) -> ShellAccess:
        """What the rules close and open to a command. Raises `ToolError` unless it is given all that it needs."""
        asker = {"command": command}
        self._answers.pop(repr(asker), None)
        paths: dict[str, list[str]] = {"read": [], "write": []}
        ports = [host.local_port for rule in self._allowing(NETWORK) if (host := rule.host)]
        for kind, target in list(map(_parsed, needs)):
            if isinstance(target, HostPattern):
                destination = Destination(target.host, target.port or 443).classified()
                refusal = self.connection(destination, asker)
                ports.append(target.local_port)
            else:
                paths[kind].append(path := PathSubject(target, context.folders[0]).text)
                refusal = self._path(context, kind, path, asker)
            if refusal:
                raise ToolError(f"The command did not run. {refusal.reason}")
        denials = context.denials(None)
        folders = (*context.folders, *paths["read"], *paths["write"])
        hidden, frozen = self._closed.find(denials, folders)
        return ShellAccess(
            read=tuple(paths["read"]),
            write=tuple(paths["write"]),
            hidden=hidden,
            frozen=frozen,
            ports=tuple(port for port in ports if port and not denials.connecting(Destination("127.0.0.1", port))),
        )

    def connection(self, destination: Destination, asker: Mapping[str, str]) -> Deny | None:
        destination = destination._replace(command="")
        if (rules := self._rules) is None:
            return Deny(f"{destination} is refused: outside a turn, no rule allows a host.")
        if rule := rules.denials(None).connecting(destination):
            return Deny(f"The rule {rule} denies {destination}.")
        answers = {} if "url" in asker else self._answers.setdefault(repr(asker), {})
        if self._allows(destination, asker) or answers.get(destination, True) is None:
            return None
        with self._asking:  # the answer to another connection's question may settle this one too
            if self._allows(destination, asker):
                return None
            if destination in answers:
                return answers[destination]
            allowing = Rule(NETWORK, str(HostPattern.for_(destination)))
            reason = "That is this machine, or a private network." * destination.is_private
            args = {"host": str(destination), **asker}
            refusal = self._ask(
                f"Connect to {destination}?", f"The connection to {destination}", allowing, args, reason
            )
            if self._attended:
                answers[destination] = refusal
            return refusal

    def plugin_connection(
        self, context: CallContext, destination: Destination, owner: str, is_granted: bool, grant: _Grant | None
    ) -> Deny | None:
        """Judge a plugin's connection, in the `context` that started it. Allow rules are only for the agent."""
        denials = rules.denials(None) if (rules := self._rules) else context.denials(None)
        if rule := denials.connecting(destination):
            return Deny(f"The rule {rule} denies {destination}.")
        is_for_everyone = not context.caller.user_id  # as a grant would be
        if is_granted or (grant and is_for_everyone and self._lets_plugin(owner, destination, grant)):
            return None
        return Deny(f"{owner.capitalize()} was not granted {destination}.")

    def _reply_to(self, turn: Turn, question: Question, hooks: HookDispatcher) -> Answer | None:
        """Ask from any thread. There is no answer once the turn ends."""
        with suppress(HarnessError), self._dismiss.child() as cancel, turn.context.cancel.on_cancel(cancel.cancel):
            return self._questions.reply(turn.context.replace(cancel=cancel), hooks, question)
        return None

    def end_turn(self, turn: Turn) -> None:
        """A job's question is withdrawn while the record that shows it is still open."""
        self._last_rules = turn.pipeline.gate.rules
        self._dismiss.cancel()
        with self._asking:
            self._dismiss = CancelToken()

    @property
    def _rules(self) -> SessionRules | None:
        turn = self._running.in_session(self._session_id)
        return turn.pipeline.gate.rules if turn else self._last_rules

    @property
    def _attended(self) -> Turn | None:
        """The turn in which the person can now be asked."""
        turn = self._running.in_session(self._session_id)
        is_open = turn and turn.context.interactive and turn.pipeline.gate.rules is not self._last_rules
        return turn if is_open else None

    def _lets_plugin(self, owner: str, destination: Destination, grant: _Grant) -> bool:
        """Hooks are not told of the question, since this very plugin may have one that is waiting for the answer."""
        with self._asking_for_plugin:
            turn, answers = self._attended, self._plugin_answers
            for_session, for_turn = (owner, destination, None), (owner, destination, turn.id if turn else None)
            if turn and for_session not in answers and for_turn not in answers:
                answer = self._reply_to(turn, _plugin_question(owner, destination), HookDispatcher(())) or Answer("no")
                if answer.text == "always":
                    for host in [rule.host for rule in answer.rules if rule.host] or [HostPattern.for_(destination)]:
                        grant(host)
                answers[for_session if answer.text == "session" else for_turn] = answer.text in _ALLOWING
            return answers.get(for_session) or answers.get(for_turn, False)

    def _allowing(self, tool: str) -> list[Rule]:
        return rules.allowing(ToolName(tool)) if (rules := self._rules) else []

    def _allows(self, destination: Destination, asker: Mapping[str, str]) -> bool:
        for rule in self._allowing(NETWORK):
            host = rule.host or HostPattern("*" if rule.is_whole else "")
            if host.allows(destination) if "url" in asker else host.allows_socket(destination):
                return True
        if "url" not in asker or destination.is_private:
            return False
        rules = self._allowing("web_fetch")  # the model could as well fetch a redirect's address itself
        return any(rule.is_whole for rule in rules) or Address(asker["url"]).allowed_by(rules)

    def _path(self, context: CallContext, kind: str, path: str, asker: Mapping[str, str]) -> Deny | None:
        if not os.path.exists(path):
            return Deny(f"{path} does not exist. Ask for the folder that is to hold it.")
        if within(path, places.private(self._roots)):
            return Deny(f"{path} is private to the harness.")
        denials, is_folder = context.denials(None), os.path.isdir(path)
        if denying := (denials.reading if kind == "read" else denials.writing)(path + "/" * is_folder):
            return Deny(f"The rule {denying} closes {path}.")
        is_closed = kind == "write" and protected.is_protected(path, context.folders)
        # A git folder can be opened, since its hooks stay protected.
        if is_closed and not any(Path(path) == each.git_folder for each in survey(context.folders).repositories):
            return Deny(f"{path} is protected, since it runs later outside the sandbox.")
        # A rule for the whole tool does not count, and one for a folder must cover whatever is in it.
        subject = PathSubject(f"{path}/{new_id()}/{new_id()}" if is_folder else path, context.folders[0])
        if within(path, context.folders) or subject.allowed_by([r for r in self._allowing(kind) if not r.is_whole]):
            return None
        rule = Rule(kind, exactly(path).rstrip("/") + "/*" * is_folder)
        reason = f"The command would {kind} this outside its sandbox."
        with self._asking:
            title, what = f"Let a command {kind} {path}?", f"{kind}({path})"
            return self._ask(title, what, rule, {"path": path, **asker}, reason)

    def _ask(self, title: str, what: str, rule: Rule, args: Mapping[str, str], reason: str) -> Deny | None:
        if (turn := self._attended) is None:
            fix = f"To permit it, pass --allow {quote(str(rule))}"
            return Deny(f"{what} needs approval, and nobody is there to give it. {fix}")
        redactor, caller = turn.context.redactor, turn.session.caller
        saved = str(rule) if redactor.text(str(rule)) == str(rule) else None
        call = PendingCall(new_id(), rule.tool, redactor.json(dict(args)), reason, saved, caller)
        detail = "\n".join([reason, *(f"{name}: {value}" for name, value in call.args.items())]).strip()
        options = (*_ALLOWING, "no") if saved else ("once", "no")
        question = Question("", "approval", redactor.text(title), detail, options, "no", "gate", call=call)
        return turn.pipeline.gate.rules.settle(self._reply_to(turn, question, turn.plugins.hooks), [rule], what)


def _plugin_question(owner: str, destination: Destination) -> Question:
    title = f"Let {owner} connect to {destination}?"
    reason = f"It is {owner} that connects, and the answer is for that alone."
    rule = str(Rule(NETWORK, str(HostPattern.for_(destination))))
    call = PendingCall(new_id(), NETWORK, {"host": str(destination), "for": owner}, reason, rule)
    return Question("", "approval", title, reason, (*_ALLOWING, "no"), "no", "gate", call=call)


def _parsed(need: str) -> tuple[str, str | HostPattern]:
    with suppress(UsageError, ValueError):
        rule = Rule.stored(need)
        kind, target = rule.tool, rule.pattern
        if target and "*" not in target.removesuffix("/*") and kind in ("read", "write", NETWORK):
            return kind, HostPattern.parse(target) if kind == NETWORK else target.removesuffix("*")
    raise ToolError(f"{need!r} is not a need. {_NEEDS}")
