"""The mode of each session in this process."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness_core.agent.request import Mode, TurnRequest, check_mode, stricter
from harness_core.agent.turn import RunningTurns
from harness_core.agent.waking import Wakeups
from harness_core.errors import Refused, Stopped
from harness_core.plugins.policy import Policies
from harness_core.run_events import ModeChanged


class Modes:
    """Each session's mode. It is never stored, so no later process works more freely than it was asked to.

    A child turn has its parent's session, and so its mode at every moment.
    """

    def __init__(self, running: RunningTurns, policies: Policies, wakeups: Wakeups) -> None:
        self._wakeups = wakeups
        self._policies = policies
        self._running = running
        self._chosen: dict[str | None, Mode] = {}
        """By session, the mode for turns that name none."""
        self._in_turn: dict[str | None, Mode] = {}
        """By session, the mode of the turn that is running."""
        self._imposed: set[str | None] = set()
        """The sessions that a plugin has moved from `ask` to `plan`."""

    def of(self, session_id: str | None) -> Mode:
        mode = self._in_turn.get(session_id) or self._chosen.get(session_id, "ask")
        return "ask" if mode == "auto" and self.forbidden(mode) else mode

    def still_asks(self, session_id: str | None) -> bool:
        """Whether commands ask in `plan`, which they do if a plugin set it: it must not free what `ask` held back."""
        turn = self._running.in_session(session_id or "") if session_id in self._imposed else None
        return turn is not None and (turn.request.mode in (None, "ask") or turn.request.source is not None)

    def forbidden(self, mode: Mode) -> str | None:
        """Why the managed policy does not allow a mode."""
        return self._policies.read().forbids(mode)

    def choose(self, session_id: str, mode: Mode) -> None:
        """Set the mode of the running turn, and of later ones that name none."""
        check_mode(mode)
        self._chosen[session_id] = mode
        self.switch(session_id, mode)

    def switch(self, session_id: str, mode: Mode) -> None:
        """Set the mode of the running turn and of plugins' turns after it, and the session's if it has chosen one."""
        self._imposed.discard(session_id)
        self._wakeups.amend(session_id, mode=mode)
        self._apply(session_id, mode)

    def _apply(self, session_id: str, mode: Mode) -> None:
        before = self._in_turn.get(session_id, mode)
        for table in (self._chosen, self._in_turn):
            if session_id in table:
                table[session_id] = mode
        if mode != before and (turn := self._running.in_session(session_id)):
            turn.context.emit(ModeChanged(mode))

    def tighten(self, session_id: str, mode: Mode) -> None:
        """Set the mode for a plugin, which may make the running turn and later ones stricter but never freer."""
        if stricter(mode, now := self.of(session_id)) != mode:
            raise Refused(f"The mode is {now}, and a plugin can only make it stricter.")
        if why := self.forbidden(mode):
            raise Refused(why)
        later = stricter(mode, chosen := self._chosen.get(session_id, "ask"))
        if mode == "plan" and "ask" in (now, chosen):
            self._imposed.add(session_id)
        self._apply(session_id, mode)
        self._chosen[session_id] = later
        if last := self._wakeups.last_request(session_id):  # a plugin's turn may go to another runner
            self._wakeups.amend(session_id, mode=stricter(later, last.mode or later))

    def resume(self, session_id: str, mode: Mode) -> None:
        """Give a deferred turn the mode that it waited in, unless its present one is stricter."""
        if why := self.forbidden(mode):
            raise Stopped(why)
        self.tighten(session_id, stricter(mode, self.of(session_id)))

    def forget(self, session_id: str) -> None:
        self._chosen.pop(session_id, None)
        self._imposed.discard(session_id)

    @contextmanager
    def during(self, request: TurnRequest) -> Iterator[None]:
        id = request.session_id
        if why := self.forbidden(mode := request.mode or self.of(id)):
            raise Stopped(f"The turn did not start. {why}")
        # A plugin's turn is no freer than the session, whatever the last request named.
        self._in_turn[id] = stricter(mode, self._chosen.get(id, mode)) if request.source else mode
        try:
            yield
        finally:
            del self._in_turn[id]
