"""The conversation and transcript stores on PostgreSQL, and forgetting a session there."""

from collections.abc import Iterable, Sequence

import msgspec

from harness_core.agent.forgetting import digest_of
from harness_core.errors import Conflict
from harness_core.ports.conversations import Checkpoint, StoredMessage
from harness_core.ports.transcripts import Part, PartUpdate, Upserted, as_stored, in_order, merge
from harness_core.runner.database import Database, from_json
from harness_core.storage.names import file_name, new_id, now
from hookspecs import Message


def forget_session(database: Database, session_id: str) -> None:
    """Delete a session's conversation, transcript, files and turns. Each runner's `Eraser` sees to its own."""
    values = session_id, file_name(session_id), digest_of(session_id)
    if database.write(database.claims.get(session_id), "harness_forget", *values) != [(True,)]:
        raise _not_ended(session_id)


def check_ended(database: Database, session_ids: Iterable[str]) -> None:
    """Raise what `forget_session` would for any of them, before the first is gone."""
    query = "SELECT session_id FROM harness_turns WHERE session_id = ANY(%s) AND ended_at IS NULL LIMIT 1"
    if rows := database.read(query, [id for id in session_ids if id.isprintable()]):
        raise _not_ended(rows[0][0])


def _not_ended(session_id: str) -> Conflict:
    return Conflict(f"The session {session_id} has a turn that has not ended.", "Cancel it first.")


class PostgresConversationStore:
    """The `ConversationStore`: one row for each `append`, under an id that makes a repeated attempt harmless."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, session_id: str) -> list[StoredMessage]:
        query = "SELECT body FROM harness_messages WHERE session = %s ORDER BY position"
        rows = self._database.read_session(session_id, query)
        messages = (message for (body,) in rows for message in from_json(body, list[Message], "A message"))
        return [StoredMessage(seq, message) for seq, message in enumerate(messages, 1)]

    def append(self, session_id: str, messages: Sequence[Message]) -> None:
        self._database.write_session(session_id, "harness_append", new_id(), msgspec.json.encode(list(messages)), False)

    def replace(self, session_id: str, messages: Sequence[Message]) -> None:
        self._database.write_session(session_id, "harness_append", new_id(), msgspec.json.encode(list(messages)), True)

    def forget(self, session_id: str) -> None:
        """All that the database holds of the session goes, since its turns and files repeat the conversation."""
        forget_session(self._database, session_id)

    def get_checkpoint(self, session_id: str) -> Checkpoint | None:
        query = "SELECT checkpoint FROM harness_conversations WHERE session = %s AND checkpoint IS NOT NULL"
        rows = self._database.read_session(session_id, query)
        return from_json(rows[0][0], Checkpoint, "A checkpoint") if rows else None

    def set_checkpoint(self, session_id: str, checkpoint: Checkpoint | None) -> None:
        body = checkpoint and msgspec.json.encode(checkpoint)
        self._database.write_session(session_id, "harness_set_checkpoint", body)


_TOUCHED = """
SELECT rev, parts, ARRAY(SELECT body FROM harness_parts WHERE session = transcript.session AND part = ANY(%s))
FROM harness_transcripts AS transcript WHERE session = %s
"""


class PostgresTranscriptStore:
    """The `TranscriptStore`.

    A batch is merged here and written only if the session's `rev` still stands, so no lock outlasts a statement.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def upsert_parts(self, session_id: str, parts: Sequence[PartUpdate]) -> Upserted:
        updates, at, claim = as_stored(parts), now(), self._database.claims.get(session_id)
        session, keys = file_name(session_id), [file_name(update.id) for update in updates]
        while True:
            [(seen, count, bodies)] = self._database.read(_TOUCHED, keys, session, claim=claim) or [(0, 0, [])]
            old = {part.id: part for part in _parts(bodies)}
            if not (changed := merge(old, updates, count=count, rev=seen, at=at)):
                return Upserted(seen, [])
            revs, count = [part.rev for part in changed.values()], count + len(changed.keys() - old.keys())
            rows = list(map(file_name, changed)), revs, list(map(msgspec.json.encode, changed.values()))
            if self._database.write(claim, "harness_put_parts", session, seen, max(revs), count, *rows) == [(True,)]:
                return Upserted(max(revs), list(changed))

    def get_delta(self, session_id: str, since_rev: int) -> list[Part]:
        query = "SELECT body FROM harness_parts WHERE session = %s AND rev > %s"
        return in_order(_parts(body for (body,) in self._database.read_session(session_id, query, since_rev)))

    def get_parts(self, session_id: str) -> list[Part]:
        return self.get_delta(session_id, 0)

    def get_max_rev(self, session_id: str) -> int:
        rows = self._database.read("SELECT rev FROM harness_transcripts WHERE session = %s", file_name(session_id))
        return int(rows[0][0]) if rows else 0

    def delete_parts(self, session_id: str) -> None:
        self._database.write_session(session_id, "harness_forget_parts")


def _parts(bodies: Iterable[bytes]) -> list[Part]:
    return [from_json(body, Part, "A transcript's part") for body in bodies]
