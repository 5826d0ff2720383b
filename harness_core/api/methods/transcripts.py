"""`transcripts.…`: the view of a session that a user interface shows."""

from harness_core.agent.catalog import SessionCatalog
from harness_core.api.table import method
from harness_core.ports.transcripts import Part, TranscriptStore
from hookspecs.frozen import Frozen


class Delta(Frozen, frozen=True):
    """Pass `max_rev` as the next `since_rev`. If it is lower than the last, the transcript was deleted."""

    parts: list[Part]
    max_rev: int


class TranscriptsMethods:
    def __init__(self, transcripts: TranscriptStore, catalog: SessionCatalog) -> None:
        self._catalog = catalog
        self._transcripts = transcripts

    @method
    def get(self, session_id: str, since_rev: int = 0, *, user_id: str | None = None) -> Delta:
        """A session's parts that changed after `since_rev`; by default, all."""
        self._catalog.check_user(session_id, user_id)
        store = self._transcripts
        before = store.get_max_rev(session_id)  # read first, so that no change falls between the two
        parts = store.get_delta(session_id, since_rev)
        return Delta(parts, max([before, *(part.rev for part in parts)]))
