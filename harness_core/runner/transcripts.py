"""The `TranscriptStore` on PostgreSQL."""

from collections.abc import Iterable, Sequence

import msgspec

from harness_core.ports.transcripts import Part, PartUpdate, Upserted, as_stored, in_order, merge
from harness_core.runner.bodies import decoded
from harness_core.runner.database import Database
from harness_core.storage.names import file_name, now

_TOUCHED = """
SELECT rev, parts, ARRAY(SELECT body FROM harness_parts WHERE session = transcript.session AND part = ANY(%s))
FROM harness_transcripts AS transcript WHERE session = %s
"""


class PostgresTranscriptStore:
    """A batch is merged here and written only if the session's `rev` still stands, so no lock outlasts a statement."""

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
        return in_order(_parts(body for (body,) in self._database.read(query, file_name(session_id), since_rev)))

    def get_parts(self, session_id: str) -> list[Part]:
        return self.get_delta(session_id, 0)

    def get_max_rev(self, session_id: str) -> int:
        rows = self._database.read("SELECT rev FROM harness_transcripts WHERE session = %s", file_name(session_id))
        return int(rows[0][0]) if rows else 0

    def delete_parts(self, session_id: str) -> None:
        self._database.write(self._database.claims.get(session_id), "harness_forget_parts", file_name(session_id))


def _parts(bodies: Iterable[bytes]) -> list[Part]:
    return [decoded(body, Part, "A transcript's part") for body in bodies]
