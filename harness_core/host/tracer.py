"""Where a turn's steps begin and end, for a feature that traces them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from harness_core.run_events import RunResult
from hookspecs import AssistantMessage, Finish, Request, ToolCall, Usage

type Span[**Outcome] = AbstractContextManager[Callable[Outcome, None]]
"""A step runs in its block, and tells the function that this gives how it went. It can change nothing of the step."""

_UNTRACED = nullcontext(lambda *outcome: None)


class Tracer:
    """Opens a span round each step of one turn. This one does nothing."""

    def for_child(self) -> Tracer:
        return self

    def turn(self, run_id: str, model: str) -> Span[[str, RunResult]]:
        """Its outcome is the prompt, as the hooks accepted it, and the result."""
        return _UNTRACED

    def request(self, request: Request, *, is_typed: bool) -> Span[[Usage, Finish, AssistantMessage | None]]:
        """The reply is None if a guard has yet to pass it."""
        return _UNTRACED

    def tool(self, call: ToolCall, *, exists: bool) -> Span[[str | None, str | None]]:
        """Its outcome is the kind of error, if any, and the result's text, unless a guard has yet to pass that."""
        return _UNTRACED

    def hook(self, name: str, plugin_id: str) -> Span[[object]]:
        return _UNTRACED
