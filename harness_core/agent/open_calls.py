"""Giving a result to each call that a turn left without one, since providers refuse a history that lacks any.

The model is told that a call did not run only where a record says so. Of any other, that it may have.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import takewhile

from harness_core.agent.conversation import Conversation
from harness_core.agent.deferral_store import DeferralStore, StoredQuestion
from harness_core.agent.runs import Runs
from harness_core.errors import StorageError
from harness_core.host.features import FeatureHooks
from harness_core.run_events import AssistantSaid, RunEnded, ToolStarted
from harness_core.storage.roots import Roots
from hookspecs import AssistantMessage, ToolCall, ToolMessage

_UNKNOWN = "The turn was interrupted before this call gave a result. It may or may not have run: check before retrying."
_NOT_RUN = "The call did not run: the turn was interrupted before it began."
_DECLINED = "The call did not run. It was waiting for an answer, and was declined since the conversation went on."


class OpenCalls:
    def __init__(self, roots: Roots, features: FeatureHooks) -> None:
        self._runs = Runs(roots.data)
        self._features = features

    def results(
        self,
        session_id: str,
        conversation: Conversation,
        *,
        own_run: str | None = None,
        is_concurrent: Callable[[ToolCall], bool] = lambda call: True,
    ) -> list[ToolMessage]:
        """One for each open call. `own_run` is the run that asks, whose record is whole though it has not ended."""
        if not (calls := conversation.open_calls()):
            return []
        opening = conversation.opening()
        run_id = opening.turn.run_id if opening and opening.turn else None
        deferred, asked = self._store.turn(session_id), {one.call_id for one in self._store.questions(session_id)}
        if deferred and deferred.run_id == run_id:
            begun = {call.id for call in calls} - {call.id for call in deferred.unstarted}
        elif run_id and (recorded := self._started(run_id, conversation, is_whole=run_id == own_run)) is not None:
            begun = recorded
        else:  # calls run in order, and each result is stored before the next begins
            begun = {call.id for call in (calls[0], *takewhile(is_concurrent, calls))}

        def text(call: ToolCall) -> str:
            return _UNKNOWN if call.id in begun else _DECLINED if call.id in asked else _NOT_RUN

        return [ToolMessage(call.id, call.name, text(call), is_error=True) for call in calls]

    def withdraw(self, session_id: str, *, but: Collection[str] = ()) -> list[StoredQuestion]:
        """Take back a session's questions, but for those about the calls that are named."""
        if withdrawn := [one for one in self._store.questions(session_id) if one.call_id not in but]:
            self._store.remove(session_id, [one.question.id for one in withdrawn])
        return withdrawn

    @property
    def _store(self) -> DeferralStore:
        store: DeferralStore = self._features.deferral_store()
        return store

    def _started(self, run_id: str, conversation: Conversation, *, is_whole: bool) -> set[str] | None:
        """The calls of the last reply that the run's record shows to have begun. None if it may lack some."""
        replies: list[list[str]] = []
        started: set[str] = set()
        has_ended = False
        with suppress(StorageError):
            for event in self._runs.events(run_id):
                if event.type == AssistantSaid.TYPE:
                    replies.append([call["id"] for call in event.data.get("calls", ())])
                    started, has_ended = set(), False
                elif event.type == ToolStarted.TYPE:
                    started.add(event.data["callId"])
                has_ended |= event.type == RunEnded.TYPE
        # Another machine may have gone on with the turn, and some servers use one call id again in a later reply.
        own = _replies(conversation)
        return started if (is_whole or has_ended) and own and replies[-len(own) :] == own else None


def _replies(conversation: Conversation) -> Sequence[list[str]]:
    """The ids of the calls in each reply of the latest turn."""
    opening = conversation.opening()
    latest = list(takewhile(lambda message: message is not opening, reversed(conversation.messages)))
    return [[call.id for call in one.calls] for one in reversed(latest) if isinstance(one, AssistantMessage)]
