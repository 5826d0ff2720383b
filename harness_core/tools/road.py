"""The one road from the model's call to the result that it reads."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from itertools import groupby
from typing import Any, NamedTuple

from harness_core.errors import NotFound
from harness_core.host.hooks import Hooks
from harness_core.host.occasion import Occasion
from harness_core.tools.gate import Gate
from harness_core.tools.toolbox import Tool
from hookspecs import Deny, ToolCall, ToolError, ToolMessage, ToolResult
from hookspecs.frozen import Frozen

MAX_RESULT = 200_000
"""Characters. The model gets the head and tail of a longer result, and the path of the whole."""

_SIDE_BY_SIDE = 8


class Denied(Frozen, frozen=True):
    call_id: str
    tool: str
    args: dict[str, Any]
    reason: str


class Junction:
    """Where connected apps meet the road. This one changes nothing."""

    def route(self, call: ToolCall, tool: Tool) -> tuple[ToolCall, Tool]:
        """The real call that this one stands for, which is what hooks and the gate see. It may raise `ToolError`."""
        return call, tool

    def finished(self, call: ToolCall, result: ToolResult, denied: bool, seconds: float) -> None:
        """Hears of a result once it has passed the hooks."""


class _Prepared(NamedTuple):
    """A call as it will run, with its tool; or as far as it got, with what keeps it from running."""

    call: ToolCall
    outcome: Tool | Deny | ToolResult
    asked_as: str
    """The name that the model used, which its answer must carry."""


class Road:
    def __init__(
        self, tools: dict[str, Tool], hooks: Hooks, gate: Gate, occasion: Occasion, shorten: Callable[[str, int], str]
    ) -> None:
        self.tools = tools
        self.denied: list[Denied] = []
        self.junction = Junction()
        self.legible: Callable[[ToolResult], ToolResult] = lambda result: result
        """Gives a result in a form that the turn's model can take in."""
        self.without_key: Callable[[str], str] = str
        """Takes the model's key out of a text."""
        self.on_success: list[Callable[[Tool, ToolCall], None]] = []
        """Each hears of a call that ran and gave no error, after its result is recorded."""
        self._hooks = hooks
        self._gate = gate
        self._occasion = occasion
        self._shorten = shorten
        occasion.denials = gate.denials

    def beside(self, tools: dict[str, Tool], hooks: Hooks, gate: Gate) -> "Road":
        """A road in the same run for calls that are not the model's."""
        return Road(tools, hooks, gate, self._occasion, self._shorten)

    def redact(self, text: str) -> str:
        """A text without the secrets that the harness knows, before any hook sees it."""
        return self.without_key(self._occasion.redactor.text(text))

    def answer(self, calls: Sequence[ToolCall]) -> Iterator[ToolMessage]:
        """Answer each call, in order. Neighbours whose tools are `concurrent` run side by side."""
        for concurrent, group in groupby(
            calls, lambda call: call.name in self.tools and self.tools[call.name].info.concurrent
        ):
            neighbours = list(group)
            if concurrent and len(neighbours) > 1:
                yield from self._side_by_side([self._prepare(call) for call in neighbours])
            else:
                for prepared in map(self._prepare, neighbours):
                    yield self._finish(prepared, *self._execute(prepared))

    def _side_by_side(self, batch: list[_Prepared]) -> Iterator[ToolMessage]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_SIDE_BY_SIDE, "tool") as pool:
            try:
                running = [pool.submit(copy_context().run, self._execute, prepared) for prepared in batch]
                for prepared, executed in zip(batch, running, strict=True):
                    yield self._finish(prepared, *executed.result())
            except KeyboardInterrupt:
                self._occasion.interrupt.fire()
                raise
            finally:
                pool.shutdown(cancel_futures=True)

    def _prepare(self, call: ToolCall) -> _Prepared:
        self._occasion.interrupt.check()
        asked_as = call.name
        try:
            if (tool := self.tools.get(call.name)) is None:
                raise ToolError(NotFound.among("tool", call.name, self.tools).message)
            if call.malformed is not None:
                raise ToolError("The arguments were cut short or are not a JSON object, so the tool did not run.")
            call, tool = self.junction.route(call, tool)
            call, refusal = self._hooks.tool_call(call)
            if refusal is None:
                tool.check(call)
                refusal = self._gate.judge(tool, call)
        except ToolError as error:
            return _Prepared(call, ToolResult(str(error), is_error=True), asked_as)
        return _Prepared(call, refusal or tool, asked_as)

    def _execute(self, prepared: _Prepared) -> tuple[ToolResult, float]:
        call, outcome, _ = prepared
        if isinstance(outcome, Deny):
            return ToolResult(f"The call was refused. {outcome.reason}", is_error=True), 0
        if isinstance(outcome, ToolResult):
            return outcome, 0
        self._occasion.interrupt.check()
        self._occasion.emit("tool.started", callId=call.id, name=call.name, args=self._shown(call))
        self._occasion.interrupt.check()  # a listener may have waited, or ended the turn
        started = time.perf_counter()
        return outcome.run(call), time.perf_counter() - started

    def _shown(self, call: ToolCall) -> dict[str, Any]:
        """A copy of a call's arguments for listeners and the record, without a secret that a hook has put in."""
        args: dict[str, Any] = self._occasion.redactor.json(call.args)
        return args

    def _finish(self, prepared: _Prepared, result: ToolResult, seconds: float) -> ToolMessage:
        call, denied = prepared.call, isinstance(prepared.outcome, Deny)
        raw, result = result, self._hooks.tool_result(call, result.replace(text=self.redact(result.text)))
        result = result.replace(text=self.redact(result.text))  # a hook may have added one
        if raw.is_error and self.redact(raw.text) not in result.text and isinstance(prepared.outcome, Tool):
            prepared.outcome.reword_failure(raw.text, result.text, seconds)
        result = self.legible(result)
        self.junction.finished(call, result, denied, seconds)
        text = self._shorten(result.text, MAX_RESULT)
        if denied:
            self.denied.append(Denied(call.id, call.name, self._shown(call), text))
        self._occasion.emit(
            "tool.finished",
            callId=call.id,
            name=call.name,
            text=text,
            isError=result.is_error,
            denied=denied,
            seconds=round(seconds, 4),
        )
        if isinstance(prepared.outcome, Tool) and not result.is_error:
            for tell in self.on_success:
                tell(prepared.outcome, call)
        return ToolMessage(call.id, prepared.asked_as, text, result.images, result.is_error)
