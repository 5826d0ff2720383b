"""Steering a turn that any runner may have."""

from collections.abc import Collection

import msgspec

from harness_core.agent.steering import SteeringMessage
from harness_core.errors import NotFound
from harness_core.runner.database import Database, from_json
from harness_core.storage.names import file_name

_WAITING = "SELECT body FROM harness_steering WHERE session = %s AND after_job < %s ORDER BY position"
_ANY_JOB = (1 << 63) - 1


class PostgresSteeringQueue:
    """The `SteeringQueue`. It is open from when a turn is submitted until that turn has its answer, or has ended."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, session_id: str, message: SteeringMessage) -> bool:
        values = session_id, file_name(session_id), message.id, msgspec.json.encode(message)
        running = self._database.write(None, "harness_steer", *values)[0][0] if session_id.isprintable() else None
        if running is None:
            raise NotFound(f"There is no session {session_id!r}.", "Run: harness runner status --database URL")
        return bool(running)

    def waiting(self, session_id: str) -> list[SteeringMessage]:
        return self._sent_before(session_id, _ANY_JOB)

    def remove(self, session_id: str, ids: Collection[str]) -> None:
        self._database.write_session(session_id, "harness_remove_steering", list(ids))

    def open(self, session_id: str) -> list[SteeringMessage]:
        claim = self._database.claims.get(session_id)
        return self._sent_before(session_id, claim.job if claim else _ANY_JOB)

    def close_if_empty(self, session_id: str) -> bool:
        claim = self._database.claims.get(session_id)
        return self._database.write_session(session_id, "harness_close_steering", claim and claim.job) == [(True,)]

    def close(self, session_id: str) -> None:
        """A turn that stops here has either ended, or goes on with another runner."""

    def _sent_before(self, session_id: str, job: int) -> list[SteeringMessage]:
        rows = self._database.read_session(session_id, _WAITING, job)
        return [from_json(body, SteeringMessage, "A steering message") for (body,) in rows]
