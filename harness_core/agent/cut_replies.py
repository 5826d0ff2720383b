"""Replies that the model did not get to the end of."""

from harness_core.errors import Stopped
from harness_core.models.model import ModelReply
from hookspecs.models import FinishReason

MAX_IN_A_ROW = 4
"""Replies whose calls were cut short, refused or malformed."""

_WHY = {
    "length": "The reply reached the model's limit on tokens, so the answer is cut short.",
    "refusal": "The model's service refused to finish the reply.",
    "malformed": "The model's tool call was malformed.",
    "other": "The model's service ended the reply early.",
}


class ReplyCut(Stopped):
    def __init__(self, reason: FinishReason, detail: str, times: int) -> None:
        repeats = f" It happened {times} times in a row." if times > 1 else ""
        super().__init__(_WHY[reason] + (f" ({detail})" if detail else "") + repeats)
        self.reason = reason


class CutReplies:
    """One turn's count of them. A call that went wrong may be made again, a few times; a cut answer ends the turn."""

    def __init__(self) -> None:
        self._in_a_row = 0

    def after(self, reply: ModelReply) -> str | None:
        """Raise `ReplyCut`, or return what to tell a model that has no call's result to learn it from."""
        calls, reason, detail = reply.message.calls, reply.finish.reason, reply.finish.detail
        if reason == "stop" and calls and all(call.malformed is not None for call in calls):
            reason = "malformed"
        self._in_a_row = 0 if reason == "stop" else self._in_a_row + 1
        if self._in_a_row == MAX_IN_A_ROW:
            raise ReplyCut(reason, detail, MAX_IN_A_ROW)
        if calls or reason == "stop":
            return None
        if reason != "malformed":
            raise ReplyCut(reason, detail, 1)
        return f"Your last tool call was malformed, so it did not run. Make it again, with care. {detail}".strip()
