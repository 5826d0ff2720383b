"""Asking the person about a host that a bundle or an app connects to for the first time."""

import threading
from collections.abc import Callable

from harness_core.agent.tools.rules import NETWORK, Rule
from harness_core.agent.turn import Turn
from harness_core.features.sandbox.permits import Permits
from harness_core.host.dispatch import HookDispatcher
from harness_core.network import Destination, HostPattern
from harness_core.storage.names import new_id
from hookspecs import Deny, Question
from hookspecs.payloads import PendingCall

_ALLOWING = ("once", "session", "always")


class PluginHosts:
    """One session's answers. No allow rule counts here: those are about the agent, and not a stranger's code."""

    def __init__(self, permits: Permits) -> None:
        self._permits = permits
        self._answers: dict[tuple[str, Destination, str | None], bool] = {}
        """By the turn that each holds for, or None for the session."""
        self._asking = threading.Lock()

    def ask(self, owner: str, destination: Destination, grant: Callable[[HostPattern], object]) -> Deny | None:
        with self._asking:
            turn = self._permits.attended
            for_session, for_turn = (owner, destination, None), (owner, destination, turn.id if turn else None)
            if turn and for_session not in self._answers and for_turn not in self._answers:
                choice = self._choice(turn, owner, destination, grant)
                self._answers[for_session if choice == "session" else for_turn] = choice in _ALLOWING
            is_allowed = self._answers.get(for_session) or self._answers.get(for_turn)
        return None if is_allowed else Deny(f"{owner.capitalize()} was not granted {destination}.")

    def _choice(self, turn: Turn, owner: str, destination: Destination, grant: Callable[[HostPattern], object]) -> str:
        """Hooks are not told of the question, since this very plugin may have one that is waiting for the answer."""
        answer = self._permits.put(turn, _question(owner, destination), HookDispatcher(()))
        if answer and answer.text == "always":
            edited = [rule.host for rule in answer.rules if rule.host]
            for host in edited or [HostPattern.for_(destination)]:
                grant(host)
        return answer.text if answer else "no"


def _question(owner: str, destination: Destination) -> Question:
    reason = f"It is {owner} that connects, and the answer is for that alone."
    rule = str(Rule(NETWORK, str(HostPattern.for_(destination))))
    call = PendingCall(new_id(), NETWORK, {"host": str(destination), "for": owner}, reason, rule)
    options = (*_ALLOWING, "no")
    return Question("", "approval", f"Let {owner} connect to {destination}?", reason, options, "no", "gate", call=call)
