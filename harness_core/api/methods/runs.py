"""`runs.…`: following the events of runs."""

from collections.abc import Callable

from harness_core.agent.catalog import SessionCatalog
from harness_core.agent.feed import Feed
from harness_core.agent.sessions import Listeners, Sessions
from harness_core.api.table import method
from harness_core.cancel import CancelToken
from harness_core.errors import UsageError
from harness_core.run_events import Listener, RunEvent
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

MAX_WAIT = 600


class EventPage(Frozen, frozen=True):
    """Pass `cursor` to get what follows."""

    events: list[RunEvent]
    cursor: str | None


class RunsMethods:
    def __init__(self, roots: Roots, catalog: SessionCatalog, sessions: Sessions, listeners: Listeners) -> None:
        self._roots = roots
        self._catalog = catalog
        self._sessions = sessions
        self._listeners = listeners

    @method
    def events(
        self,
        session_id: str,
        cursor: str | None = None,
        *,
        wait: float = 0,
        limit: int = 1000,
        user_id: str | None = None,
        cancel: CancelToken | None = None,
    ) -> EventPage:
        """A session's events after a cursor, `RUN_ID:SEQ`, or from its start. Waits `wait` seconds for the first."""
        if not 0 <= wait <= MAX_WAIT or limit < 1:
            raise UsageError(f"Wait for 0 to {MAX_WAIT} seconds, and for at least one event.")
        feed = self.listen(session_id, cursor, user_id=user_id)
        with (cancel or CancelToken()).calling(feed.close):
            return EventPage(feed.take(wait, limit), feed.cursor)

    def listen(self, session_id: str, cursor: str | None = None, *, user_id: str | None = None) -> Feed:
        """An iterator over a session's events, past and to come, whichever process on this device runs it."""
        self._sessions.recover()
        return Feed(self._roots, self._catalog, self._sessions, self._listeners, session_id, cursor, user_id)

    def subscribe(self, on_event: Listener, session_id: str | None = None) -> Callable[[], None]:
        """Hear this harness's runs from now on, all or one session's, in the run's own thread. The result stops it."""
        return self._listeners.add(on_event, session_id)
