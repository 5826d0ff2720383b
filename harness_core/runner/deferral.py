"""Questions that any client may answer, for turns that any runner may go on with."""

from collections.abc import Collection

import msgspec

from harness_core.agent.deferral_store import DeferredTurn, StoredAnswer, StoredQuestion
from harness_core.runner.database import Database, from_json
from harness_core.storage.names import file_name, new_id


class PostgresDeferralStore:
    """The `DeferralStore`. A turn's options are left to its submission, which a runner holds to its limits."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def turn(self, session_id: str) -> DeferredTurn | None:
        query, claim = "SELECT body FROM harness_deferred WHERE session = %s", self._database.claims.get(session_id)
        rows = self._database.read(query, file_name(session_id), claim=claim)
        return _without_options(from_json(rows[0][0], DeferredTurn, "A deferred turn")) if rows else None

    def save_turn(self, session_id: str, turn: DeferredTurn) -> None:
        self._write("harness_defer", session_id, msgspec.json.encode(_without_options(turn)))

    def questions(self, session_id: str | None) -> list[StoredQuestion]:
        if session_id is None:
            return self._questions("true")
        return self._questions("session = %s", file_name(session_id), session_id=session_id)

    def find(self, id: str) -> StoredQuestion | None:
        return next(iter(self._questions("id = %s", id)), None) if id.isprintable() else None

    def add(self, session_id: str, question: StoredQuestion) -> None:
        asked = question.question
        self._write("harness_ask", session_id, asked.id, asked.run_id, msgspec.json.encode(question))

    def answer(self, id: str, answer: StoredAnswer) -> bool:
        return self._database.write(None, "harness_answer", id, new_id(), msgspec.json.encode(answer)) == [(True,)]

    def remove(self, session_id: str, ids: Collection[str]) -> None:
        self._write("harness_remove_questions", session_id, list(ids))

    def _questions(self, condition: str, *values: object, session_id: str = "") -> list[StoredQuestion]:
        query = f"SELECT body, answer FROM harness_questions WHERE {condition} ORDER BY id"
        return [
            from_json(body, StoredQuestion, "A question").replace(
                answer=answer and from_json(answer, StoredAnswer, "An answer")
            )
            for body, answer in self._database.read(query, *values, claim=self._database.claims.get(session_id))
        ]

    def _write(self, function: str, session_id: str, *values: object) -> None:
        self._database.write(self._database.claims.get(session_id), function, file_name(session_id), *values)


def _without_options(turn: DeferredTurn) -> DeferredTurn:
    return msgspec.structs.replace(turn, options=None)
