"""Noticing a model that is going round in circles."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec

from harness_core.errors import Stopped
from hookspecs import AssistantMessage, ToolCall, ToolMessage

MAX_FAILURES = 8
"""Steps in which one call fails in the same way, with nothing new in between."""
MAX_FAILING_STEPS = 100
"""Steps in a row in which every call fails, however they differ."""
MAX_IDLE_STEPS = 250
"""Steps in a row that only repeat earlier calls and get the same results."""
MAX_EMPTY = 3
"""Replies in a row with neither text nor a call."""

_SLEEPS = r"\bsleep\b"
_INCIDENTAL = r"(?<!\d)\d++(?:[.:]\d+| ?m?s\b)|0x[0-9a-f]+|/outputs/\S+"
"""What differs between two runs of a command that fails in the same way: times, addresses and a kept output's name."""
_ADVICE = "Try another way, or stop and tell the person what is in the way. If you go on like this, the run is stopped."


class _Count(msgspec.Struct, frozen=True):
    number: int
    what: str
    warn_at: int
    stop_at: int


class RunawayDetector:
    """What one turn has tried."""

    def __init__(self) -> None:
        self._outcomes: set[int] = set()
        self._failures = Counter[int]()
        self._failing_steps = self._idle_steps = self._empty_replies = 0

    def after(self, reply: AssistantMessage, results: Sequence[ToolMessage]) -> str | None:
        """Raise `Stopped`, or return what to tell the model, if anything."""
        if not reply.calls and not reply.text.strip():
            return self._after_empty_reply()
        self._empty_replies = 0
        return self._after_calls(reply.calls, results) if reply.calls else None

    def _after_empty_reply(self) -> str:
        self._empty_replies += 1
        if self._empty_replies == MAX_EMPTY:
            raise Stopped(f"The model gave {MAX_EMPTY} empty replies in a row, so there is no answer.")
        return "Your reply was empty. Go on with the task, or give the person your answer."

    def _after_calls(self, calls: Sequence[ToolCall], results: Sequence[ToolMessage]) -> str | None:
        if any(result.name == "bash_job" and "[Still running]" in result.text for result in results):
            self._failures.clear()
            self._failing_steps = self._idle_steps = 0
            return None
        outcomes = {_outcome(call, result): result for call, result in zip(calls, results, strict=True)}
        new = [result for outcome, result in outcomes.items() if outcome not in self._outcomes]
        self._outcomes.update(outcomes)
        self._idle_steps = 0 if new else self._idle_steps + 1
        if new and not any(result.is_error for result in results):
            self._failures.clear()
            self._failing_steps = 0
            return None
        # A command that sleeps is waiting for something, so the same failure may yet end.
        is_waiting = any(re.search(_SLEEPS, str(call.args.get("command"))) for call in calls)
        if is_waiting or not all(result.is_error for result in new):
            self._failures.clear()
        self._failing_steps = self._failing_steps + 1 if all(one.is_error for one in results) and not is_waiting else 0
        failed = {outcome: result.name for outcome, result in outcomes.items() if result.is_error}
        self._failures.update(failed.keys())

        counts = [
            _Count(self._failures[outcome], f"calls of {name} have failed in the same way", 3, MAX_FAILURES)
            for outcome, name in failed.items()
        ]
        counts.append(_Count(self._failing_steps, "steps in a row have failed", 10, MAX_FAILING_STEPS))
        counts.append(_Count(self._idle_steps, "steps in a row have only repeated earlier ones", 10, MAX_IDLE_STEPS))
        for one in counts:
            if one.number >= one.stop_at:
                raise Stopped(f"The model was going round in circles: {one.number} {one.what}.")
        due = (one for one in counts if one.number == one.warn_at and not is_waiting)
        return next((f"{one.number} {one.what}. {_ADVICE}" for one in due), None)


def _outcome(call: ToolCall, result: ToolMessage) -> int:
    text = re.sub(_INCIDENTAL, "", result.text) if result.is_error else result.text
    return hash((call.name, repr(sorted(call.args.items())), call.malformed, text, result.images))
