"""What the harness asks of its host over the wire: the calls, and the ports that are built on them."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, Literal

import msgspec

from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError
from harness_core.ports.policy import ToolPolicy
from harness_core.server.lines import LineWriter
from hookspecs import Ask, Deny, Session, ToolCall, ToolError
from hookspecs.frozen import Frozen

_PREFIX = "call-"
_ENDED = {"error": "its input has ended"}


class HostError(HarnessError):
    """The host gave an error, a wrong answer, or none."""

    code = "host"


class HostCalls:
    """The calls that the harness makes to its host. Each waits for its reply, for `timeout` seconds at most."""

    def __init__(self, writer: LineWriter, timeout: float) -> None:
        self._writer = writer
        self._timeout = timeout
        self._numbers = count(1)
        self._waiting: dict[str, SimpleQueue[dict[str, Any]]] = {}
        self._ended = False

    def ask(
        self, name: str, params: object, returns: Any, cancel: CancelToken | None = None, timeout: float | None = None
    ) -> Any:
        """The result of the reply, which must be a `returns`."""
        reply = self._exchange(name, params, cancel, timeout or self._timeout)
        if (error := reply.get("error")) is not None:
            said = error.get("message", error) if isinstance(error, dict) else error
            raise HostError(f"The host failed on {name}: {str(said)[:10_000]}")
        if "result" not in reply and name.startswith("policy."):  # a handler that forgot to return must not allow
            raise HostError(f"The host's reply to {name} has no result.")
        try:
            return msgspec.convert(reply.get("result"), returns)
        except msgspec.ValidationError as wrong:
            raise HostError(f"The host's result for {name} is wrong: {wrong}.") from wrong

    def call_tool(
        self, params: object, returns: Any, cancel: CancelToken | None = None, timeout: float | None = None
    ) -> Any:
        """Run one of the host's tools. The error in its reply is meant for the model."""
        try:
            return self.ask("tools.call", params, returns, cancel, timeout)
        except HostError as error:
            raise ToolError(str(error)) from error

    @staticmethod
    def owns(id: object) -> bool:
        return isinstance(id, str) and id.startswith(_PREFIX)

    def settle(self, id: str, reply: dict[str, Any]) -> None:
        """Only the first reply counts, and one that comes late is dropped."""
        if (waiting := self._waiting.pop(id, None)) is not None:
            waiting.put(reply)

    def end(self) -> None:
        """No reply can come any more."""
        self._ended = True
        for id in self._waiting.copy():
            self.settle(id, _ENDED)

    def _exchange(self, name: str, params: object, cancel: CancelToken | None, timeout: float) -> dict[str, Any]:
        if cancel:
            cancel.check()
        id = f"{_PREFIX}{next(self._numbers)}"
        waiting = self._waiting.setdefault(id, SimpleQueue())
        try:
            if self._ended:
                return _ENDED
            self._writer.send({"v": 1, "id": id, "call": name, "params": params})
            with cancel.on_cancel(lambda: waiting.put({})) if cancel else nullcontext():
                return waiting.get(timeout=timeout)
        except Empty:
            raise HostError(f"The host did not answer {name} within {timeout:g} s.") from None
        finally:
            if self._waiting.pop(id, None) is not None and not self._ended:
                self._writer.send({"v": 1, "notice": {"topic": "call", "id": id}})


class HostSecrets:
    """The `SecretStore` of a host that keeps the credentials itself."""

    def __init__(self, calls: HostCalls) -> None:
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
    """The host's `ToolPolicy`. Whatever goes wrong raises, which the gate takes for a refusal."""

    def __init__(self, calls: HostCalls, cancel_token_of: Callable[[str], CancelToken | None]) -> None:
        self._calls = calls
        self._cancel_token_of = cancel_token_of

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
        cancel = self._cancel_token_of(session.id)
        return self._calls.ask(f"policy.{name}", {"session": session, **params}, returns, cancel)


class HostDirectory:
    """A `Directory` that knows no names, so that only those of `directory.set` count."""

    def name(self, kind: str, id: str) -> None:
        return None


class NoticeSink:
    """The `EventSink` that tells the host of new transcript parts, and of a workspace being made."""

    def __init__(self, writer: LineWriter) -> None:
        self._writer = writer

    def transcript_changed(self, session_id: str, max_rev: int) -> None:
        self._writer.send({"v": 1, "notice": {"topic": "transcripts", "sessionId": session_id, "maxRev": max_rev}})

    def emit(self, channel: str, payload: Any) -> None:
        """The other channels repeat run events, which the host gets anyway."""
        if channel == "workspace.status":
            ids = {name: payload[name] for name in ("sessionId", "runId")}
            self._writer.send({"v": 1, "event": {"type": channel, **ids, "data": {"message": payload["message"]}}})


def _plain(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "args": call.args}
