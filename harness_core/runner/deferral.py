"""Questions that any client may answer, for turns that any runner may go on with."""

from collections.abc import Collection
from typing import Any

import msgspec

from harness_core.agent.deferral_store import DeferredTurn, StoredAnswer, StoredQuestion
from harness_core.runner.database import Database, from_json
from harness_core.storage.names import new_id

_QUESTIONS = "SELECT body, answer FROM harness_questions"


class PostgresDeferralStore:
    """The `DeferralStore`. A turn's options are left to its submission, which a runner holds to its limits."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def turn(self, session_id: str) -> DeferredTurn | None:
        rows = self._database.read_session(session_id, "SELECT body FROM harness_deferred WHERE session = %s")
        return _without_options(from_json(rows[0][0], DeferredTurn, "A deferred turn")) if rows else None

    def save_turn(self, session_id: str, turn: DeferredTurn) -> None:
        self._database.write_session(session_id, "harness_defer", msgspec.json.encode(_without_options(turn)))

    def questions(self, session_id: str | None) -> list[StoredQuestion]:
        if session_id is None:
            return _questions(self._database.read(f"{_QUESTIONS} ORDER BY id"))
        return _questions(self._database.read_session(session_id, f"{_QUESTIONS} WHERE session = %s ORDER BY id"))

    def has_questions(self, session_id: str, run_id: str) -> bool:
        return any(stored.question.run_id == run_id for stored in self.questions(session_id))

    def find(self, id: str) -> StoredQuestion | None:
        rows = self._database.read(f"{_QUESTIONS} WHERE id = %s", id) if id.isprintable() else []
        return _questions(rows)[0] if rows else None

    def add(self, session_id: str, question: StoredQuestion) -> None:
        asked = question.question
        self._database.write_session(session_id, "harness_ask", asked.id, asked.run_id, msgspec.json.encode(question))

    def answer(self, id: str, answer: StoredAnswer) -> bool:
        return self._database.write(None, "harness_answer", id, new_id(), msgspec.json.encode(answer)) == [(True,)]

    def remove(self, session_id: str, ids: Collection[str]) -> None:
        self._database.write_session(session_id, "harness_remove_questions", list(ids))


def _questions(rows: list[tuple[Any, ...]]) -> list[StoredQuestion]:
    return [
        from_json(body, StoredQuestion, "A question").replace(
            answer=answer and from_json(answer, StoredAnswer, "An answer")
        )
        for body, answer in rows
    ]


def _without_options(turn: DeferredTurn) -> DeferredTurn:
    return msgspec.structs.replace(turn, options=None)
