"""Replies that the model did not get to the end of."""

from contextlib import suppress

from harness_core.agent.runs import Runs
from harness_core.agent.turn import Turn
from harness_core.errors import Stopped, StorageError
from harness_core.models.model import ModelReply
from harness_core.run_events import AssistantSaid, ModelRetry, ReplyRefused, RunStarted, TextDelta
from hookspecs import UserMessage
from hookspecs.models import FinishReason

MAX_IN_A_ROW = 4
"""Replies whose calls were cut short, refused or malformed."""

_WHY = {
    "length": "The reply reached the model's limit on tokens, so the answer is cut short.",
    "refusal": "The model's service refused to finish the reply.",
    "malformed": "The model's tool call was malformed.",
    "other": "The model's service ended the reply early.",
}
_UNFINISHED = "[Your last reply was cut off. The person saw this much of it:]\n{}\n[End of your reply]"
"""It marks its end, since some services join it to the prompt in one message."""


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


def unfinished_reply(turn: Turn, runs: Runs) -> list[UserMessage]:
    """What the person saw of the reply that the last turn ended in, since their next prompt may refer to it.

    It joins the conversation only with that prompt, so a resumed turn asks afresh. A plugin that rewrites replies has
    not seen it, so with one attached it is left out.
    """
    opening = turn.conversation.opening()
    if not (opening and opening.turn) or turn.conversation.answer() is not None:
        return []
    if any(loaded.rewrites for loaded, _ in turn.plugins.hooks.listeners("model_response")):
        return []
    pieces: list[str] = []
    with suppress(StorageError):
        for event in runs.events(opening.turn.run_id):
            match event.body:
                case TextDelta(text) if event.session_id == turn.session.id:
                    pieces.append(text)
                case AssistantSaid() | ModelRetry(discard=True) | ReplyRefused() | RunStarted():
                    pieces.clear()
    text = "".join(pieces).strip()
    return [UserMessage(_UNFINISHED.format(text), source="harness")] if text else []
