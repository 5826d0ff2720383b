"""What the database holds of one user."""

from collections.abc import Collection
from typing import Any

from harness_core.agent.forgetting import digest_of
from harness_core.agent.request import check_user_id
from harness_core.api.table import to_json
from harness_core.errors import NotFound
from harness_core.runner.database import Database, from_json
from harness_core.runner.deferral import PostgresDeferralStore
from harness_core.runner.steering import PostgresSteeringQueue
from harness_core.runner.stores import PostgresConversationStore, PostgresTranscriptStore, check_ended, forget_session
from harness_core.storage.names import file_name

_TURNS = "SELECT id, request, result FROM harness_turns WHERE session_id = %s ORDER BY job"


class Users:
    """`client.users`: exporting and forgetting a user. Memory and runs' records are on the runners, and not here."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def export(self, user_id: str) -> dict[str, Any]:
        """A user's sessions as JSON, each with its messages, transcript and turns, and all that waits in it."""
        exported: dict[str, Any] = to_json({"userId": user_id, "sessions": [*map(self._held, self.sessions(user_id))]})
        return exported

    def forget(self, user_id: str) -> list[str]:
        """Delete a user's sessions, and have the runners delete all that they hold of the user."""
        check_ended(self._database, sessions := self.sessions(user_id))
        for id in sessions:
            forget_session(self._database, id)
        self.tell_runners(user_id)
        return sessions

    def sessions(self, user_id: str) -> list[str]:
        query = "SELECT DISTINCT session_id FROM harness_turns WHERE user_id = %s ORDER BY 1"
        return [id for (id,) in self._database.read(query, check_user_id(user_id))]

    def absent(self, session_ids: Collection[str]) -> set[str]:
        """Those of these sessions that have no turn, of any user's."""
        query = "SELECT DISTINCT session_id FROM harness_turns WHERE session_id = ANY(%s)"
        rows = self._database.read(query, [id for id in session_ids if id.isprintable()])
        return set(session_ids).difference(id for (id,) in rows)

    def check(self, session_id: str, user_id: str | None) -> None:
        """To a user, another's session is as one that does not exist. With no user, the application asks."""
        query = "SELECT 1 FROM harness_turns WHERE session_id = %s AND user_id = %s LIMIT 1"
        if user_id is not None and not (
            session_id.isprintable() and self._database.read(query, session_id, check_user_id(user_id))
        ):
            raise NotFound(f"There is no session {session_id[:200]!r}.")

    def tell_runners(self, user_id: str) -> None:
        self._database.write(None, "harness_note_forgotten", "user", digest_of(user_id))

    def _held(self, id: str) -> dict[str, Any]:
        database = self._database
        files = database.read("SELECT files FROM harness_sessions WHERE session = %s", file_name(id))
        return {
            "id": id,
            "messages": [stored.message for stored in PostgresConversationStore(database).get(id)],
            "transcript": PostgresTranscriptStore(database).get_parts(id),
            "steering": PostgresSteeringQueue(database).waiting(id),
            "questions": [stored.question for stored in PostgresDeferralStore(database).questions(id)],
            "files": _json(files[0][0]) if files else None,
            "turns": [
                {"runId": run_id, "request": _json(request), "result": _json(result)}
                for run_id, request, result in database.read(_TURNS, id)
            ],
        }


def _json(stored: bytes | None) -> object:
    return stored and from_json(stored, object, "A user's row")
