"""The `ConversationStore` on PostgreSQL."""

from collections.abc import Sequence

import msgspec

from harness_core.ports.conversations import Checkpoint, StoredMessage
from harness_core.runner import forgetting
from harness_core.runner.bodies import decoded
from harness_core.runner.database import Database
from harness_core.storage.names import file_name, new_id
from hookspecs import Message


class PostgresConversationStore:
    """One row for each `append`, under an id that makes a repeated attempt harmless."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, session_id: str) -> list[StoredMessage]:
        bodies = self._read("SELECT body FROM harness_messages WHERE session = %s ORDER BY position", session_id)
        messages = (message for body in bodies for message in decoded(body, list[Message], "A message"))
        return [StoredMessage(seq, message) for seq, message in enumerate(messages, 1)]

    def append(self, session_id: str, messages: Sequence[Message]) -> None:
        self._write("harness_append", session_id, new_id(), msgspec.json.encode(list(messages)), False)

    def replace(self, session_id: str, messages: Sequence[Message]) -> None:
        self._write("harness_append", session_id, new_id(), msgspec.json.encode(list(messages)), True)

    def forget(self, session_id: str) -> None:
        """All that the database holds of the session goes, since its turns and files repeat the conversation."""
        forgetting.forget(self._database, session_id)

    def get_checkpoint(self, session_id: str) -> Checkpoint | None:
        found = self._read("SELECT checkpoint FROM harness_conversations WHERE session = %s", session_id)
        return decoded(found[0], Checkpoint, "A checkpoint") if any(found) else None

    def set_checkpoint(self, session_id: str, checkpoint: Checkpoint | None) -> None:
        self._write("harness_set_checkpoint", session_id, checkpoint and msgspec.json.encode(checkpoint))

    def _read(self, query: str, session_id: str) -> list[bytes]:
        claim = self._database.claims.get(session_id)
        return [body for (body,) in self._database.read(query, file_name(session_id), claim=claim)]

    def _write(self, function: str, session_id: str, *values: object) -> None:
        self._database.write(self._database.claims.get(session_id), function, file_name(session_id), *values)
