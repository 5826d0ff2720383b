"""The one pipeline from the model's call to the result that it reads."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import copy_context
from functools import cached_property
from itertools import groupby
from typing import Any

from harness_core.agent.tools.arguments import repaired
from harness_core.agent.tools.gate import Gate
from harness_core.agent.tools.tool import Tool
from harness_core.cancel import CancelToken
from harness_core.errors import Interrupted, NotFound
from harness_core.hidden_text import visible
from harness_core.host.call_context import RUNNING_CALL, CallContext, RunningCall
from harness_core.run_events import Denied, ToolFinished, ToolStarted
from hookspecs import Deny, ToolCall, ToolError, ToolMessage, ToolResult, ToolSchema
from hookspecs.frozen import Frozen

MAX_RESULT = 200_000
"""Characters. The model gets the head and tail of a longer result, and the path of the whole."""

_NAMED = 20
_SIDE_BY_SIDE = 8
_GRACE_SECONDS = 1
_SKIPPED = ToolResult("Skipped: a new message came first, so this call did not run. Heed that message.", is_error=True)


class ToolRouter:
    """Turns a call such as `mcp_call_tool` into the real one that it stands for. This one changes nothing."""

    def destinations(self) -> list[str]:
        """Where it can send calls, as the model is told."""
        return []

    def names(self) -> list[str]:
        """What rules can call its destinations, and their tools as far as those are known."""
        return []

    def route(self, call: ToolCall, tool: Tool) -> tuple[ToolCall, Tool]:
        """The real call that this one stands for, which is what hooks and the gate see. It may raise `ToolError`."""
        return call, tool

    def finished(self, call: ToolCall, result: ToolResult, denied: bool, seconds: float) -> None:
        """Hears of a result once it has passed the hooks."""


class Prepared(Frozen, frozen=True):
    """A call as it will run, with its tool; or as far as it got, with what keeps it from running."""

    call: ToolCall
    outcome: Tool | Deny | ToolResult
    asked_as: str
    """The name that the model used, which its answer must carry."""


class CallTracker:
    """Follows a reply's calls, so that a turn can leave some for later. This one leaves none."""

    def begin(self) -> None:
        """The calls that come next are answered in one go."""

    def prepare(self, call: ToolCall, tool: Tool | None, prepare: Callable[[bool], Prepared]) -> Prepared | None:
        """None leaves the call with no result. `prepare` is told whether the person has been asked about it."""
        return prepare(False)

    def starting(self, call_id: str) -> None:
        """The last thing before a tool runs. It may be called from any thread."""

    def settle(self, call_id: str) -> None:
        """For whoever stores the call's result to call once it has."""


_UNTRACKED = CallTracker()


class ToolPipeline:
    """The steps of every tool call, whoever provides the tool and whoever makes the call.

        repair → router → `tool_call` hooks → the schema → the gate
               → run → `without_hidden` → redact → `tool_result` hooks → shorten → record

    `legible` gives a result in a form that the turn's model can take in. `denied` gathers the refused calls.
    """

    def __init__(
        self,
        tools: Mapping[str, Tool],
        router: ToolRouter,
        gate: Gate,
        context: CallContext,
        *,
        shorten: Callable[[str, int], str] = lambda text, limit: text,
        legible: Callable[[ToolResult], ToolResult] = lambda result: result,
        without_hidden: Callable[[Tool, ToolCall, str], str] = lambda tool, call, text: text,
        on_success: Callable[..., object] = lambda tool, call: None,
    ) -> None:
        self.tools = tools
        self.router = router
        self.gate = gate
        self.shorten = shorten
        self.denied: list[Denied] = []
        self.hidden: Collection[str] = ()
        self._hooks = gate.hooks
        self._context = context
        self._legible = legible
        self._without_hidden = without_hidden
        self._on_success = on_success

    @cached_property
    def schemas(self) -> list[ToolSchema]:
        return [tool.schema for tool in self.gate.unforbidden(self.tools.values()) if tool.offered]

    def keep_to(self, offered: Sequence[ToolSchema]) -> None:
        """Until the next request, refuse calls to the tools that plugins took out of this one."""
        is_whole = offered is self.schemas
        self.hidden = () if is_whole else {tool.name for tool in self.schemas} - {tool.name for tool in offered}

    def is_concurrent(self, call: ToolCall) -> bool:
        return call.name in self.tools and self.tools[call.name].info.concurrent

    def answer(
        self, calls: Sequence[ToolCall], skip_if: Callable[[], object] = bool, tracker: CallTracker = _UNTRACKED
    ) -> Iterator[ToolMessage]:
        """Answer each call, in order. Neighbours whose tools are `concurrent` run side by side.

        `skip_if` is asked before a call goes to the gate and again before it starts, since the gate may have waited.
        """

        def prepare(call: ToolCall) -> Prepared | None:
            def step(asked: bool) -> Prepared:
                return Prepared(call, _SKIPPED, call.name) if skip_if() else self._prepare(call, asked)

            return tracker.prepare(call, self.tools.get(call.name), step)

        def execute(prepared: Prepared) -> tuple[ToolResult, float]:
            is_skipped = isinstance(prepared.outcome, Tool) and skip_if()
            return (_SKIPPED, 0) if is_skipped else self._traced(prepared, tracker)

        tracker.begin()
        for concurrent, group in groupby(calls, self.is_concurrent):
            neighbours = list(group)
            ready = filter(None, map(prepare, neighbours))
            if concurrent and len(neighbours) > 1:
                yield from self._side_by_side(list(ready), execute)
            else:
                for prepared in ready:
                    yield self._finish(prepared, *execute(prepared))

    def _side_by_side(
        self, batch: list[Prepared], execute: Callable[[Prepared], tuple[ToolResult, float]]
    ) -> Iterator[ToolMessage]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_SIDE_BY_SIDE, "tool") as pool:
            try:
                running = [pool.submit(copy_context().run, execute, prepared) for prepared in batch]
                for prepared, executed in zip(batch, running, strict=True):
                    yield self._finish(prepared, *executed.result())
            except KeyboardInterrupt, SystemExit:
                self._context.cancel.cancel()
                raise
            finally:
                pool.shutdown(cancel_futures=True)

    def _prepare(self, call: ToolCall, asked: bool) -> Prepared:
        self._context.cancel.check()
        asked_as = call.name
        try:
            if (tool := self.tools.get(call.name)) is None:
                offered = [one.name for one in self.schemas if one.name not in self.hidden]
                some = ", ".join(offered[:_NAMED]) + ", …" * (len(offered) > _NAMED)
                raise ToolError(str(NotFound.among("tool", call.name, offered, some and f"The tools are {some}.")))
            if call.name in self.hidden:
                return Prepared(call, Deny(f"A plugin has withdrawn the tool {call.name} for now."), asked_as)
            call = repaired(call, tool.info.schema)
            call, routed = self.router.route(call, tool)
            call, tool = call if routed is tool else repaired(call, routed.info.schema), routed
            call, refusal = self._hooks.tool_call(call)
            if refusal is None:
                tool.check(call)
                refusal = self.gate.judge(tool, call, asked=asked)
        except ToolError as error:  # it may quote a schema
            return Prepared(call, ToolResult(visible(str(error)), is_error=True), asked_as)
        return Prepared(call, refusal or tool, asked_as)

    def _traced(self, prepared: Prepared, tracker: CallTracker) -> tuple[ToolResult, float]:
        call, outcome = prepared.call, prepared.outcome
        with self._context.tracer.tool(call, exists=prepared.asked_as in self.tools) as traced:
            result, seconds = self._execute(prepared, tracker)
            error = "denied" if isinstance(outcome, Deny) else "tool_error" if result.is_error else None
            traced(error, None if self._hooks.guards_results_of(call.name) else result.text)
        return result, seconds

    def _execute(self, prepared: Prepared, tracker: CallTracker) -> tuple[ToolResult, float]:
        call, outcome = prepared.call, prepared.outcome
        if isinstance(outcome, Deny):
            return ToolResult(f"The call was refused. {outcome.reason}", is_error=True), 0
        if isinstance(outcome, ToolResult):
            return outcome, 0
        self._context.cancel.check()
        self._context.emit(ToolStarted(call.id, call.name, self._shown(call)))
        self._context.cancel.check()  # a listener may have waited, or ended the turn
        tracker.starting(call.id)
        started = time.perf_counter()
        running = RunningCall(call.id, self._context.emit, self._hooks.guards_results_of(call.name))
        # Of an application's tool, only what it returns is meant to be seen.
        with RUNNING_CALL.set(running if outcome.owner.plugin.origin == "builtin" else None):
            return outcome.run(call), time.perf_counter() - started

    def _shown(self, call: ToolCall) -> dict[str, Any]:
        """A copy of a call's arguments for listeners and the record, without a secret that a hook has put in."""
        args: dict[str, Any] = self._context.redactor.json(call.args)
        return args

    def _past_hooks(self, call: ToolCall, result: ToolResult) -> ToolResult:
        """What a tool gave as its turn was interrupted still goes to the model, if the hooks pass it in a moment."""
        if not self._context.cancel.cancelled:
            return self._hooks.tool_result(call, result)
        grace = CancelToken()
        timer = threading.Timer(_GRACE_SECONDS, grace.cancel)
        timer.start()
        try:
            return self._hooks.under(grace).tool_result(call, result)
        except Interrupted:
            self._context.cancel.check()
            raise
        finally:
            timer.cancel()

    def _finish(self, prepared: Prepared, result: ToolResult, seconds: float) -> ToolMessage:
        call, denied, redact = prepared.call, isinstance(prepared.outcome, Deny), self._context.redactor.text
        if isinstance(prepared.outcome, Tool):
            result = result.replace(text=self._without_hidden(prepared.outcome, call, result.text))
        raw, result = result, self._past_hooks(call, result.replace(text=redact(result.text)))
        result = result.replace(text=redact(result.text))  # a hook may have added one
        if raw.is_error and redact(raw.text) not in result.text and isinstance(prepared.outcome, Tool):
            prepared.outcome.reword_failure(raw.text, result.text, seconds)
        result = self._legible(result)
        self.router.finished(call, result, denied, seconds)
        limit = prepared.outcome.info.max_result if isinstance(prepared.outcome, Tool) else None
        text = self.shorten(result.text, min(limit or MAX_RESULT, MAX_RESULT))
        if denied:
            self.denied.append(Denied(call.id, call.name, self._shown(call), text))
        self._context.emit(ToolFinished(call.id, call.name, text, result.is_error, denied, round(seconds, 4)))
        if isinstance(prepared.outcome, Tool) and not result.is_error:
            self._on_success(tool=prepared.outcome, call=call)
        return ToolMessage(call.id, prepared.asked_as, text, result.images, result.is_error)
