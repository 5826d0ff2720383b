"""Deleting a runner's own files of the sessions and users that the database has forgotten.

The database keeps a hash of each id with the time, so a runner that was away catches up. It deletes only what was
stored before that time, since the id may be in use again.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.forgetting import Forgotten, digest_of
from harness_core.agent.runs import Runs
from harness_core.agent.user_records import UserRecords
from harness_core.api.harness import Harness
from harness_core.host.features import FeatureHooks
from harness_core.ports.workspaces import ScratchWorkspaces, WorkspaceProvider
from harness_core.runner.database import Claim, Database
from harness_core.runner.users import Users
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import names_in
from harness_core.storage.names import file_name, iso_time

_POLL = 0.25
_RETRY = 15
"""Seconds between two looks at the database, and after a failure."""
_NEWS = "SELECT kind, digest, at, statement_timestamp() FROM harness_forgotten WHERE at > %s ORDER BY at"
_IS_AMONG_NEWS = "SELECT 1 FROM harness_forgotten WHERE at > %s AND digest = ANY(%s)"
_HAS_RUN = "SELECT 1 FROM harness_sessions WHERE session = %s"

log = logging.getLogger("harness.runner")


class _Progress(Versioned):
    done_until: datetime = datetime.fromtimestamp(0, UTC)


class Eraser:
    """Follows the table `harness_forgotten`. `forgotten.json` says how far it has come.

    `shares` is whether other runners use the same folders of the workspace `provider`.
    """

    def __init__(
        self,
        database: Database,
        harness: Harness,
        catalog: SessionCatalog,
        user_records: UserRecords,
        features: FeatureHooks,
        provider: WorkspaceProvider | None,
        shares: bool,
    ) -> None:
        self._features = features
        self._database = database
        self._harness = harness
        self._catalog = catalog
        self._user_records = user_records
        self._provider = provider
        self._shared_workspaces = shares and provider is not None
        self._progress = Document(harness.roots.state / "forgotten.json", _Progress)
        self._erasing = threading.Lock()
        self._closed = threading.Event()

    @contextmanager
    def following(self) -> Iterator[None]:
        """Leaving the block waits for a deletion that is under way, and not for a database that does not answer."""
        threading.Thread(target=self._follow, name="forgetting", daemon=True).start()
        try:
            yield
        finally:
            with self._erasing:
                self._closed.set()

    def before_turn(self, claim: Claim, session_id: str, user_id: str | None) -> None:
        """No turn may find what was forgotten of its session or its user. Other turns need not wait."""
        digests = [digest_of(id) for id in (session_id, user_id) if id]
        if self._database.read(_IS_AMONG_NEWS, self._progress.read().done_until, digests, claim=claim):
            self._catch_up()

    def before_first_turn(self, claim: Claim, session_id: str) -> None:
        """An id that is used again must not inherit a workspace or a backup that an absent runner has yet to delete."""
        if self._database.read(_IS_AMONG_NEWS, _Progress().done_until, [digest_of(session_id)], claim=claim):
            self._features.session_discarded(session_id=session_id)

    def _follow(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                self._catch_up()
                pause = _POLL
            except Exception as error:
                if not self._closed.is_set():
                    log.error("What was forgotten is not all deleted from this runner yet. %s", error)
                pause = _RETRY

    def _catch_up(self) -> None:
        asked = time.time()
        if not (rows := self._database.read(_NEWS, self._progress.read().done_until)):
            return
        *_, latest, answered = rows[-1]
        # The database answered between the question and now. If its clock says otherwise, the two clocks differ.
        skew = min(max(answered.timestamp(), asked), time.time()) - answered.timestamp()
        with self._erasing, self._progress.edit() as progress:
            if self._closed.is_set() or latest <= progress.done_until:
                return
            times: dict[str, dict[str, str]] = {"session": {}, "user": {}}
            for kind, digest, at, _ in rows:
                if at > progress.done_until:  # another thread may have been here meanwhile
                    times[kind][digest] = iso_time(at.timestamp() + skew)
            self._erase(Forgotten(times["session"]), Forgotten(times["user"]))
            progress.done_until = latest

    def _erase(self, sessions: Forgotten, users: Forgotten) -> None:
        """A session that cannot be deleted does not keep the rest."""
        self._harness.sessions.recover()
        failure = None
        for id in self._candidates(sessions, users):
            try:
                self._erase_session(id, sessions, users)
            except Exception as error:
                failure = error
        if users.times:
            self._user_records.erase(users)
        if failure:
            raise failure

    def _candidates(self, sessions: Forgotten, users: Forgotten) -> set[str]:
        """The sessions here that were forgotten, and those of forgotten users that the database does not hold."""
        folders = set(filter(sessions.covers_name, names_in(self._harness.roots.sessions)))
        if not (folders or users.times):
            return set()
        stored, runs = self._catalog.all(), Runs(self._harness.roots.data)
        # A folder may be named by a hash, and its own file be damaged, and then only a run has its id.
        ids = {*folders, *(one.id for one in stored), *filter(None, map(runs.session_of, runs.names()))}
        theirs = {one.id for one in stored if users.covers(one.caller.user_id)}
        return {id for id in ids if file_name(id) in folders} | Users(self._database).absent(theirs)

    def _erase_session(self, id: str, sessions: Forgotten, users: Forgotten) -> None:
        stored, first = SessionFile(id), None
        with skipping_damage():
            stored = self._catalog.get(id) or stored
            first = next(Runs(self._harness.roots.data).readable(self._catalog.runs(id)), None)
        # The runner that created it may have had a fast clock.
        began = min(stored.created_at, first.started_at if first else stored.created_at)
        is_local = (self._catalog.folder(id) / "messages.jsonl").exists()  # it only has the same id as the database's
        if not ((sessions.covers(id, began) and not is_local) or users.covers(stored.caller.user_id, began)):
            return
        is_private = stored.bare or stored.caller.user_id  # not for the next to take its id
        self._harness.sessions.end(id, keep_workspace=True)  # an attempt that was lost may still be in it
        keep = not is_private or (self._shared_workspaces and not Users(self._database).absent([id]))
        if not keep and isinstance(self._provider, ScratchWorkspaces) and self._database.read(_HAS_RUN, file_name(id)):
            self._provider.remove_local(id)  # the backup is now that of a new session with the same id
            keep = True
        self._harness.sessions.erase(id, keep_stores=True, keep_workspace=keep)
