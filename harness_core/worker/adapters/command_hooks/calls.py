"""The events round a tool call."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from hookspecs import Ask, Context, Deny, ToolCall, ToolResult

from . import responses, tools
from .answer import HookAnswer
from .firing import HookEvents, joined, refusal_in
from .handler import ENVIRONMENT, Handler

_UNAPPROVED = "The call was refused. It needs approval"
_NOT_RUN = ("The call was refused.", "Skipped:", "The result was withheld.")


class CallEvents:
    """Our hooks round a tool call, each of which fires Claude Code's events for that moment."""

    def __init__(self, events: HookEvents) -> None:
        self._events = events
        self._judged: dict[tuple[str, Handler], tuple[dict[str, Any], HookAnswer]] = {}
        """By call id, the arguments that each PreToolUse hook has seen or made, and its answer."""
        self._at_gate: set[str] = set()
        self._originals: dict[str, str | None] = {}
        """By call id, the text of the file that it is about to change."""
        self._batches: defaultdict[str | None, list[dict[str, Any]]] = defaultdict(list)

    def before(self, call: ToolCall, ctx: Context) -> ToolCall | Deny:
        self._forget(call)
        rewritten = call
        for handler, answer in self._ask(call, self._judges(call, ctx), ctx).items():
            args = call.args
            if answer.input is not None:
                rewritten = call.replace(args=(args := tools.our_args(call, answer.input, str(ctx.cwd))))
            self._judged[call.id, handler] = args, answer
        return refusal_in(self._said_of(call)) or rewritten

    def gate(self, call: ToolCall, ctx: Context) -> Deny | Ask | None:
        """A hook is asked again if the call has changed since it answered, so that no rewrite slips past it."""
        handlers = [handler for handler in self._judges(call, ctx) if handler.guards]
        stale = [handler for handler in handlers if self._judged.get((call.id, handler), (None,))[0] != call.args]
        for handler, answer in self._ask(call, stale, ctx).items():
            self._judged[call.id, handler] = call.args, answer
        reasons = joined(answer.ask for answer in self._said_of(call))
        return refusal_in(self._said_of(call)) or (Ask(reasons) if reasons else None)

    def with_exports(self, call: ToolCall, ctx: Context) -> ToolCall | None:
        """Put the hooks' exports before a command, so that the gate and the person see it as it will run."""
        exports, command = ctx.settings.get(ENVIRONMENT) and ctx.state.get("exports"), call.args.get("command")
        if not (exports and isinstance(command, str)):
            return None
        return call.replace(args=call.args | {"command": f"{exports}\n{command}"})

    def note_arrival(self, call: ToolCall) -> None:
        """A call that never came to the gate was malformed, which is no failure of the tool."""
        self._at_gate.add(call.id)

    def keep_original(self, call: ToolCall, ctx: Context) -> None:
        if self._matching(["PostToolUse"], call, ctx):
            self._originals[call.id] = responses.file_text(tools.their_input(call, str(ctx.cwd)).get("file_path", ""))

    def permission_request(self, call: ToolCall, ctx: Context) -> Deny | None:
        return refusal_in(self._fire("PermissionRequest", call, ctx))

    def succeeded(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
        original = self._originals.pop(call.id, None)
        if result.is_error:
            return None
        response = responses.their_response(call.name, tools.their_input(call, str(ctx.cwd)), result.text, original)
        answers = self._fire("PostToolUse", call, ctx, tool_response=response)
        for answer in answers:
            if answer.output not in (None, response):
                result = result.replace(text=responses.our_text(answer.output))
        return _with_notes(result, (note for answer in answers for note in (answer.block, answer.context)))

    def failed(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
        came_to_gate = call.id in self._at_gate
        self._at_gate.discard(call.id)
        if result.is_error and result.text.startswith(_UNAPPROVED):
            self._fire("PermissionDenied", call, ctx, reason=result.text)
        if not (result.is_error and came_to_gate) or result.text.startswith(_NOT_RUN):
            return None
        error = responses.their_error(call, result)
        answers = self._fire("PostToolUseFailure", call, ctx, error=error, is_interrupt=False)
        return _with_notes(result, (note for answer in answers for note in (answer.block, answer.context)))

    def add_early_context(self, call: ToolCall, result: ToolResult) -> ToolResult:
        notes = [answer.context for answer in self._said_of(call)]
        self._forget(call)
        return _with_notes(result, notes)

    def record(self, call: ToolCall, result: ToolResult, ctx: Context) -> None:
        agent_id, record = ctx.run_id if ctx.run_id in self._events.agents else None, self._events.runner.record
        use = {"id": call.id, "name": tools.names_of(call.name)[0], "input": tools.their_input(call, str(ctx.cwd))}
        outcome = {"tool_use_id": call.id, "content": result.text, "is_error": result.is_error}
        record("assistant", {"type": "tool_use", **use}, agent_id)
        record("user", {"type": "tool_result", **outcome}, agent_id)

    def add_to_batch(self, call: ToolCall, result: ToolResult, ctx: Context) -> None:
        self._batches[ctx.run_id].append(tools.their_call(call, str(ctx.cwd)) | {"tool_response": result.text})

    def end_batch(self, ctx: Context) -> list[HookAnswer]:
        batch = self._batches.pop(ctx.run_id, None)
        return self._events.fire("PostToolBatch", ctx, tool_calls=batch) if batch else []

    def skill_loaded(self, call: ToolCall, result: ToolResult, ctx: Context) -> None:
        if not result.is_error and not call.args.get("file"):
            self._events.use("skill", call.args["name"], ctx)

    def tasks_changing(self, call: ToolCall, ctx: Context) -> Deny | None:
        """The list is replaced whole, so its events are what differs from the list before."""
        before, answers = ctx.state.get("tasks", {}), []
        for number, (text, status) in enumerate(_tasks(call).items(), 1):
            if text not in before:
                answers += self._events.fire("TaskCreated", ctx, task_id=str(number), task_subject=text)
            if status == "completed" != before.get(text):
                answers += self._events.fire("TaskCompleted", ctx, task_id=str(number), task_subject=text)
        return refusal_in(answers)

    def tasks_changed(self, call: ToolCall, result: ToolResult, ctx: Context) -> None:
        if not result.is_error:
            ctx.state["tasks"] = _tasks(call)

    def _judges(self, call: ToolCall, ctx: Context) -> list[Handler]:
        inline = ["PreSkillShellCommand"] if call.id.startswith(tools.INLINE_CALL) else []
        return self._matching(["PreToolUse", *inline], call, ctx)

    def _matching(self, events: list[str], call: ToolCall, ctx: Context) -> list[Handler]:
        names, given = tools.names_of(call.name), tools.their_input(call, str(ctx.cwd))
        return [handler for handler in self._events.matching(events, names, ctx) if handler.wants(names, given)]

    def _fire(self, event: str, call: ToolCall, ctx: Context, **fields: Any) -> list[HookAnswer]:
        return list(self._ask(call, self._matching([event], call, ctx), ctx, **fields).values())

    def _ask(self, call: ToolCall, handlers: list[Handler], ctx: Context, **fields: Any) -> dict[Handler, HookAnswer]:
        return self._events.answers(handlers, ctx, **tools.their_call(call, str(ctx.cwd)), **fields)

    def _said_of(self, call: ToolCall) -> list[HookAnswer]:
        return [answer for (id, _), (_, answer) in self._judged.items() if id == call.id]

    def _forget(self, call: ToolCall) -> None:
        self._judged = {key: judged for key, judged in self._judged.items() if key[0] != call.id}


def _tasks(call: ToolCall) -> dict[str, str]:
    return {task["text"]: task.get("status", "pending") for task in call.args["tasks"]}


def _with_notes(result: ToolResult, notes: Iterable[str | None]) -> ToolResult:
    text = joined(notes)
    return result.replace(text=f"{result.text}\n\n[From a hook]\n{text}") if text else result
