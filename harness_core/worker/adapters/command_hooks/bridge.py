"""Which of our hooks stands for which event, and what an answer does there."""

from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Any

import msgspec

from hookspecs import (
    AddContext,
    Ask,
    Context,
    Continue,
    Deny,
    Prompt,
    Session,
    Stop,
    ToolCall,
    ToolResult,
    Turn,
    hookimpl,
)

from . import tools
from .answer import Answer
from .handler import EVENTS, Handler
from .runner import CommandRunner, tell


class Bridge:
    """It has only the hooks that its handlers need, so that other calls never wake the plugin."""

    def __init__(self, handlers: list[dict[str, Any]]) -> None:
        self._handlers = msgspec.convert(handlers, list[Handler])
        self._runner = CommandRunner()
        self._judged: dict[tuple[str, Handler], tuple[dict[str, Any], Answer]] = {}
        """By call id, the arguments that each PreToolUse hook has seen or made, and its answer."""
        self._halt: str | None = None
        self._compacted = False
        self._listen("session_started", self._session_started, "SessionStart")
        self._listen("user_prompt", self._user_prompt, "UserPromptSubmit")
        self._listen("tool_call", self._tool_call, "PreToolUse")
        self._listen("tool_gate", self._tool_gate, "PreToolUse")
        self._listen("tool_result", self._post_tool_use, "PostToolUse")
        self._listen("tool_result", self._add_early_context, "PreToolUse", lenient=True)
        self._listen("model_request", self._model_request, *EVENTS)
        self._listen("before_compact", self._before_compact, "PreCompact", "SessionStart")
        self._listen("turn_ending", self._turn_ending, "Stop")
        self._listen("turn_ended", self._turn_ended, *EVENTS)
        self._listen("session_ended", self._session_ended, "SessionEnd")

    def _session_started(self, session: Session, ctx: Context) -> AddContext | None:
        return _context(self._start("resume" if session.resumed else "startup", ctx))

    def _user_prompt(self, prompt: Prompt, ctx: Context) -> Deny | AddContext | None:
        answers = self._fire("UserPromptSubmit", ctx, prompt=prompt.text)
        if reason := _joined(answer.block or answer.halt for answer in answers):
            return Deny(reason)
        return _context(answers)

    def _tool_call(self, call: ToolCall, ctx: Context) -> ToolCall | Deny:
        self._forget(call)
        rewritten = call
        for handler, answer in self._ask_about(call, self._for_tool("PreToolUse", call, ctx), ctx).items():
            args = call.args
            if answer.input is not None:
                rewritten = call.replace(args=(args := tools.our_args(call, answer.input, str(ctx.cwd))))
            self._judged[call.id, handler] = args, answer
        return _refusal(self._said_of(call)) or rewritten

    def _tool_gate(self, call: ToolCall, ctx: Context) -> Deny | Ask | None:
        """A hook is asked again if the call has changed since it answered, so that no rewrite slips past it."""
        handlers = [handler for handler in self._for_tool("PreToolUse", call, ctx) if handler.guards]
        stale = [handler for handler in handlers if self._judged.get((call.id, handler), (None,))[0] != call.args]
        for handler, answer in self._ask_about(call, stale, ctx).items():
            self._judged[call.id, handler] = call.args, answer
        reasons = _joined(answer.ask for answer in self._said_of(call))
        return _refusal(self._said_of(call)) or (Ask(reasons) if reasons else None)

    def _post_tool_use(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
        if result.is_error:
            return None
        response = tools.their_response(call, result, str(ctx.cwd))
        answers = self._ask_about(call, self._for_tool("PostToolUse", call, ctx), ctx, tool_response=response).values()
        for answer in answers:
            if answer.output is not None:
                result = result.replace(text=tools.our_text(answer.output))
        return _with_notes(result, (note for answer in answers for note in (answer.block, answer.context)))

    def _add_early_context(self, call: ToolCall, result: ToolResult) -> ToolResult:
        notes = [answer.context for answer in self._said_of(call)]
        self._forget(call)
        return _with_notes(result, notes)

    def _model_request(self, ctx: Context) -> AddContext | Stop | None:
        """Here arrives what a hook said where ours could not pass it on."""
        answers = []
        while self._runner.late:
            answers.append(late := self._runner.late.pop(0))
            tell(ctx, late.message)
        if self._compacted:
            self._compacted = False
            answers += self._start("compact", ctx)
        return Stop(self._halt) if self._halt else _context(answers)

    def _before_compact(self, instructions: str | None, ctx: Context) -> None:
        self._compacted, trigger = True, "auto" if instructions is None else "manual"
        for answer in self._fire("PreCompact", ctx, [trigger], trigger=trigger, custom_instructions=instructions or ""):
            tell(ctx, answer.block and f"A PreCompact hook cannot hold compaction back. It said: {answer.block}")

    def _turn_ending(self, turn: Turn, ctx: Context) -> Continue | None:
        if not turn.continuations:
            self._runner.record("user", turn.prompt)
        self._runner.record("assistant", turn.answer)
        answers = self._fire("Stop", ctx, stop_hook_active=turn.continuations > 0, last_assistant_message=turn.answer)
        tell(ctx, self._halt)
        reason = _joined(answer.block for answer in answers)
        return Continue(reason) if reason and not self._halt else None

    def _turn_ended(self) -> None:
        self._halt = None

    def _session_ended(self, ctx: Context) -> None:
        for answer in self._fire("SessionEnd", ctx, ["other", "prompt_input_exit"], reason="other"):
            tell(ctx, answer.block)

    def _start(self, source: str, ctx: Context) -> list[Answer]:
        answers = self._fire("SessionStart", ctx, [source], source=source)
        tell(ctx, _joined(answer.block for answer in answers))
        return answers

    def _fire(self, event: str, ctx: Context, subjects: Collection[str] = (), **fields: Any) -> list[Answer]:
        handlers = [handler for handler in self._handlers if handler.event == event and handler.matches(subjects)]
        return list(self._answers(handlers, ctx, **fields).values())

    def _for_tool(self, event: str, call: ToolCall, ctx: Context) -> list[Handler]:
        names, given = tools.names_of(call.name), tools.their_input(call, str(ctx.cwd))
        handlers = (handler for handler in self._handlers if handler.event == event)
        return [handler for handler in handlers if handler.matches(names) and handler.wants(names, given)]

    def _ask_about(self, call: ToolCall, handlers: list[Handler], ctx: Context, **fields: Any) -> dict[Handler, Answer]:
        name, given = tools.names_of(call.name)[0], tools.their_input(call, str(ctx.cwd))
        return self._answers(handlers, ctx, tool_name=name, tool_input=given, tool_use_id=call.id, **fields)

    def _answers(self, handlers: list[Handler], ctx: Context, **fields: Any) -> dict[Handler, Answer]:
        answers = self._runner.answers(handlers, ctx, **fields)
        self._halt = self._halt or _joined(answer.halt for answer in answers.values())
        return answers

    def _said_of(self, call: ToolCall) -> list[Answer]:
        return [answer for (id, _), (_, answer) in self._judged.items() if id == call.id]

    def _forget(self, call: ToolCall) -> None:
        self._judged = {key: judged for key, judged in self._judged.items() if key[0] != call.id}

    def _listen(self, hook: str, method: Callable[..., Any], *events: str, lenient: bool = False) -> None:
        if not (handlers := [handler for handler in self._handlers if handler.event in events]):
            return
        names = None
        if hook.startswith("tool_") and all(handler.names for handler in handlers):
            names = sorted({tools.our_name(name) for handler in handlers for name in handler.names or ()})
        guards = not lenient and any(handler.guards for handler in handlers)
        mark = hookimpl(specname=hook, tools=names, on_error="refuse" if guards else "continue")
        setattr(self, f"hook{method.__name__}", mark(wraps(method)(lambda **given: method(**given))))


def _joined(texts: Iterable[str | None]) -> str | None:
    return "\n".join(dict.fromkeys(filter(None, texts))) or None


def _context(answers: Iterable[Answer]) -> AddContext | None:
    text = _joined(answer.context for answer in answers)
    return AddContext(text) if text else None


def _refusal(answers: Iterable[Answer]) -> Deny | None:
    reason = _joined(answer.block or answer.halt for answer in answers)
    return Deny(reason) if reason else None


def _with_notes(result: ToolResult, notes: Iterable[str | None]) -> ToolResult:
    text = _joined(notes)
    return result.replace(text=f"{result.text}\n\n[From a hook]\n{text}") if text else result
