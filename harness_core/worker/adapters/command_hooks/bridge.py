"""Which of our hooks stands for which of Claude Code's events."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import msgspec

from hookspecs import hookimpl

from . import tools
from .calls import CallEvents
from .firing import HookEvents
from .handler import EVENTS, WITH_TOOL_HISTORY, Handler
from .runner import CommandRunner
from .turns import TurnEvents


class Bridge:
    """The entry of a plugin with command hooks. It has only the hooks that they need, so other calls never wake it."""

    def __init__(
        self, handlers: list[dict[str, Any]], is_plugin: bool, exports: bool = False, short_transcript: bool = False
    ) -> None:
        found = msgspec.convert(handlers, list[Handler])
        calls = CallEvents(events := HookEvents(found, CommandRunner(is_plugin)))
        turns = TurnEvents(events, calls)

        def of(*names: str) -> list[Handler]:
            return [handler for handler in found if handler.event in names]

        def unless_short(record: Callable[..., None]) -> Callable[..., None]:
            """A short transcript has only prompts and answers, for a Stop hook. The same hooks are registered."""
            return wraps(record)(lambda **_: None) if short_transcript else record

        in_files = [handler for handler in found if handler.scope]
        judges, failures = of("PreToolUse", "PreSkillShellCommand"), of("PostToolUseFailure", "PermissionDenied")
        prompts, tasks = of("UserPromptSubmit", "UserPromptExpansion"), of("TaskCreated", "TaskCompleted")
        self._listen("session_started", turns.session_started, of("SessionStart"))
        # Any hook may be told which agent it is working for, and that is learnt from the agent's task.
        of_agents = of("SubagentStart", "SubagentStop", "PreToolUse", "PostToolUse")
        self._listen("user_prompt", turns.user_prompt, prompts + in_files + of_agents, lenient=not prompts + in_files)
        record_prompt = turns.record_prompt if of("Stop") else unless_short(turns.record_prompt)
        self._listen("turn_started", record_prompt, found, lenient=True)
        self._listen("tool_call", calls.before, judges)
        self._listen("tool_call", calls.with_exports, of("SessionStart") if exports else [], only=["bash"])
        self._listen("tool_gate", calls.gate, judges)
        self._listen("tool_gate", calls.note_arrival, failures)
        of_changes = [each for each in of("PostToolUse") if each.matches(("Write", "Edit", "write", "edit"))]
        self._listen("tool_gate", calls.keep_original, of_changes, only=["write", "edit"], lenient=True)
        self._listen("tool_gate", calls.tasks_changing, tasks, only=["update_tasks"])
        self._listen("tool_result", calls.add_early_context, judges, lenient=True)
        self._listen("tool_result", calls.add_to_batch, of("PostToolBatch"))
        self._listen("tool_result", calls.succeeded, of("PostToolUse"))
        self._listen("tool_result", calls.failed, failures)
        self._listen("tool_result", calls.skill_loaded, in_files, only=["skill"])
        self._listen("tool_result", calls.tasks_changed, tasks, only=["update_tasks"])
        self._listen(
            "tool_result", unless_short(calls.record), of(*WITH_TOOL_HISTORY), only=["*"], lenient=True, last=True
        )
        self._listen("input_needed", turns.input_needed, of("Notification", "PermissionRequest"))
        self._listen("model_request", turns.model_request, of(*EVENTS))
        self._listen("model_failed", turns.model_failed, of("StopFailure"))
        self._listen("before_compact", turns.before_compact, of("PreCompact", "PostCompact", "SessionStart"))
        self._listen("turn_ending", turns.turn_ending, of("Stop"))
        self._listen("turn_ended", unless_short(turns.record_answer), [] if of("Stop") else found, lenient=True)
        self._listen("child_ending", turns.child_ending, of("SubagentStop"))
        self._listen("turn_ended", turns.turn_ended, of(*EVENTS))
        self._listen("session_ended", turns.session_ended, of("SessionEnd"))

    def _listen(
        self,
        hook: str,
        method: Callable[..., Any],
        handlers: Sequence[Handler],
        *,
        only: list[str] | None = None,
        lenient: bool = False,
        last: bool = False,
    ) -> None:
        if not handlers:
            return
        if only is None and hook.startswith("tool_") and all(handler.names for handler in handlers):
            only = sorted({tools.our_name(name) for handler in handlers for name in handler.names or ()})
        guards = not lenient and any(handler.guards for handler in handlers)
        mark = hookimpl(specname=hook, tools=only, trylast=last, on_error="refuse" if guards else "continue")
        setattr(self, f"hook_{method.__name__}", mark(wraps(method)(lambda **given: method(**given))))
