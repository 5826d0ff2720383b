"""`questions.…`: what waits for a person."""

import builtins

from harness_core.agent.questions import Questions
from harness_core.api.table import method
from hookspecs import Question


class QuestionsMethods:
    def __init__(self, questions: Questions) -> None:
        self._questions = questions

    @method
    def answer(self, id: str, answer: str | None, *, rule: str | None = None, reason: str | None = None) -> None:
        """Answer a question, with one of its options if it has any. Null dismisses it.

        "session" and "always" save `rule` in place of an approval's own, and "no" tells the model `reason`.
        """
        self._questions.answer(id, answer, rule, reason)

    @method
    def list(self, session_id: str | None = None) -> builtins.list[Question]:
        """The questions that are waiting."""
        return [question for question in self._questions.waiting() if session_id in (None, question.session_id)]
