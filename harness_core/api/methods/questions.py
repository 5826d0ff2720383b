"""`questions.…`: what waits for a person."""

import builtins
from functools import cached_property

from harness_core.agent.deferral_store import DeferralStore, StoredAnswer
from harness_core.agent.questions import Questions, checked
from harness_core.api.table import method
from harness_core.errors import NotFound
from harness_core.host.features import FeatureHooks
from hookspecs import Question
from hookspecs.text import well_formed


class QuestionsMethods:
    def __init__(self, questions: Questions, features: FeatureHooks) -> None:
        self._questions = questions
        self._features = features

    @method
    def answer(
        self,
        id: str,
        answer: str | None,
        *,
        rule: str | None = None,
        reason: str | None = None,
        user_id: str | None = None,
    ) -> None:
        """Answer a question, with one of its options if it has any. Null dismisses it.

        "session" and "always" save `rule` in place of an approval's own, and "no" tells the model `reason`.
        A turn that is `waiting` goes on only once it is resumed.
        """
        is_theirs = user_id is None or any((one.id, one.user_id) == (id, user_id) for one in self._questions.waiting())
        if not (is_theirs and self._questions.answer(id, answer, rule, reason)):
            self._deferred.answer(id, answer, rule=rule, reason=reason, user_id=user_id)

    @method
    def list(
        self, session_id: str | None = None, *, answered: bool = False, user_id: str | None = None
    ) -> builtins.list[Question]:
        """The questions that are waiting: this process's, and those that any has deferred.

        With `answered`, the deferred ones that have an answer, and whose turns are still to be resumed.
        """
        live = [] if answered else [one for one in self._questions.waiting() if session_id in (None, one.session_id)]
        live = [one for one in live if user_id in (None, one.user_id)]
        return live + self._deferred.list(session_id, answered=answered, user_id=user_id)

    @cached_property
    def _deferred(self) -> DeferredQuestions:
        return DeferredQuestions(self._features.deferral_store())


class DeferredQuestions:
    """The same two methods on a store alone."""

    def __init__(self, store: DeferralStore) -> None:
        self._store = store

    def answer(
        self,
        id: str,
        answer: str | None,
        *,
        rule: str | None = None,
        reason: str | None = None,
        user_id: str | None = None,
    ) -> None:
        if (stored := self._store.find(id)) and user_id in (None, stored.question.user_id):
            checked(stored.question, answer, rule, reason)
            texts = (text and well_formed(text) for text in (answer, rule, reason))
            if self._store.answer(id, StoredAnswer(*texts)):
                return
        raise NotFound(f"No question {id[:200]!r} is waiting. It may have been answered or declined, or have expired.")

    def list(
        self, session_id: str | None = None, *, answered: bool = False, user_id: str | None = None
    ) -> builtins.list[Question]:
        theirs = (one for one in self._store.questions(session_id) if user_id in (None, one.question.user_id))
        return [one.question for one in theirs if (one.answer is not None) == answered]
