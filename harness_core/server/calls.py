"""The harness's own calls to the host, and their replies."""

from contextlib import nullcontext
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

import msgspec

from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError
from harness_core.server.outlet import Outlet
from hookspecs import ToolError

_PREFIX = "call-"
_ENDED = {"error": "its input has ended"}


class HostError(HarnessError):
    """The host gave an error, a wrong answer, or none."""

    code = "host"


class Calls:
    def __init__(self, outlet: Outlet, timeout: float) -> None:
        self._outlet = outlet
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
            self._outlet.send({"v": 1, "id": id, "call": name, "params": params})
            with cancel.on_cancel(lambda: waiting.put({})) if cancel else nullcontext():
                return waiting.get(timeout=timeout)
        except Empty:
            raise HostError(f"The host did not answer {name} within {timeout:g} s.") from None
        finally:
            if self._waiting.pop(id, None) is not None and not self._ended:
                self._outlet.send({"v": 1, "notice": {"topic": "call", "id": id}})
