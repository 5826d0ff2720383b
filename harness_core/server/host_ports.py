"""The ports that a host supplies over the wire."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from harness_core.cancel import CancelToken
from harness_core.ports.policy import ToolPolicy
from harness_core.server.calls import Calls
from harness_core.server.outlet import Outlet
from hookspecs import Ask, Deny, Session, ToolCall
from hookspecs.frozen import Frozen


class HostSecrets:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    def get(self, key: str) -> str | None:
        value: str | None = self._calls.ask("secrets.get", {"key": key}, str | None)
        return value

    def set(self, key: str, value: str) -> None:
        self._calls.ask("secrets.set", {"key": key, "value": value}, Any)

    def delete(self, key: str) -> None:
        self._calls.ask("secrets.delete", {"key": key}, Any)


class _Verdict(Frozen, frozen=True, forbid_unknown_fields=True):
    decision: Literal["ask", "deny"]
    reason: str = ""


class HostPolicy(ToolPolicy):
    """Whatever goes wrong raises, which the gate takes for a refusal."""

    def __init__(self, calls: Calls, interrupt_of: Callable[[str], CancelToken | None]) -> None:
        self._calls = calls
        self._interrupt_of = interrupt_of

    def authorize(self, session: Session, tool: str) -> bool:
        return self._ask("authorize", session, bool, tool=tool) is True

    def scope(self, session: Session, call: ToolCall) -> Ask | Deny | None:
        if (verdict := self._ask("scope", session, _Verdict | None, call=_plain(call))) is None:
            return None
        if verdict.decision == "ask":
            return Ask(verdict.reason or "The application wants this call approved.")
        return Deny(verdict.reason or "The application does not allow this call.")

    def approval(self, session: Session, call: ToolCall) -> str | None:
        subject: str | None = self._ask("approval", session, str | None, call=_plain(call))
        return subject

    def connections(self, session: Session, available: Sequence[str]) -> Sequence[str]:
        allowed: list[str] = self._ask("connections", session, list[str], available=available)
        return allowed

    def _ask(self, name: str, session: Session, returns: Any, **params: object) -> Any:
        cancel = self._interrupt_of(session.id)
        return self._calls.ask(f"policy.{name}", {"session": session, **params}, returns, cancel)


class HostDirectory:
    """It knows no names, so that only those of `directory.set` count."""

    def name(self, kind: str, id: str) -> None:
        return None


class NoticeSink:
    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet

    def transcript_changed(self, session_id: str, max_rev: int) -> None:
        self._outlet.send({"v": 1, "notice": {"topic": "transcripts", "sessionId": session_id, "maxRev": max_rev}})

    def emit(self, channel: str, payload: Any) -> None:
        """The other channels repeat run events, which the host gets anyway."""
        if channel == "workspace.status":
            ids = {name: payload[name] for name in ("sessionId", "runId")}
            self._outlet.send({"v": 1, "event": {"type": channel, **ids, "data": {"message": payload["message"]}}})


def _plain(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "args": call.args}
