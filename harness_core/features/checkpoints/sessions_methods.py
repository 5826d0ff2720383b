"""`sessions.turns`, `rewind`, `undo_rewind` and `diff`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.runs import Runs
from harness_core.agent.sessions import Sessions
from harness_core.api.table import method
from harness_core.errors import UsageError
from harness_core.features.checkpoints.net_changes import NetChanges
from harness_core.features.checkpoints.results import Conflicts, RewindPoint, Rewound, SessionDiff
from harness_core.features.checkpoints.rewinder import Rewinder
from harness_core.features.checkpoints.store import CheckpointStore
from harness_core.features.checkpoints.timeline import Timelines
from harness_core.host.features import FeatureHooks
from harness_core.models.models import Models
from harness_core.storage.roots import Roots


class CheckpointsMethods:
    def __init__(
        self,
        roots: Roots,
        catalog: SessionCatalog,
        sessions: Sessions,
        store: CheckpointStore,
        timelines: Timelines,
        rewinder: Rewinder,
        models: Models,
        features: FeatureHooks,
    ) -> None:
        self._models = models
        self._features = features
        self._runs = Runs(roots.data)
        self._catalog = catalog
        self._sessions = sessions
        self._store = store
        self._timelines = timelines
        self._rewinder = rewinder

    @method
    def turns(self, session_id: str, *, user_id: str | None = None) -> list[RewindPoint]:
        """The turns that a session can be rewound or forked to just before, oldest first."""
        self._catalog.check_user(session_id, user_id)
        prompts = self._timelines.of(self._catalog.stored(session_id).id).prompts()
        started = {run.id: run.started_at for run in self._runs.readable(prompts)}
        return [
            RewindPoint(id, one.text, started.get(id), self._changed(session_id, id)) for id, one in prompts.items()
        ]

    @method
    def rewind(
        self,
        session_id: str,
        run_id: str,
        *,
        files: bool = True,
        conversation: bool = True,
        conflicts: Conflicts = "stop",
        preview: bool = False,
        user_id: str | None = None,
    ) -> Rewound:
        """Go back to just before a run: undo what the agent has changed since, and keep what the person has.

        Where both changed a file, nothing is done, unless `conflicts` says to `keep` or to `overwrite` such files.
        A `preview` changes nothing, and shows what would happen.
        """
        self._catalog.check_user(session_id, user_id)
        if not files and not conversation:
            raise UsageError("With neither the files nor the conversation, there is nothing to rewind.")
        with self._held(session_id, conflicts) as session:
            rewound = self._rewinder.rewind(
                session, run_id, files=files, conversation=conversation, conflicts=conflicts, preview=preview
            )
            rewound = self._redacted(session_id, rewound)
            is_empty = not self._timelines.of(session_id).messages()
        if is_empty and rewound.turns and not preview and not session.workspace:
            self._sessions.end(session_id)  # so that `session_started` hooks give their context again
        return rewound

    @method
    def undo_rewind(
        self, session_id: str, *, conflicts: Conflicts = "stop", preview: bool = False, user_id: str | None = None
    ) -> Rewound:
        """Bring back the files and the conversation that the latest rewind set aside, if no turn has run since."""
        self._catalog.check_user(session_id, user_id)
        with self._held(session_id, conflicts) as session:
            return self._redacted(session_id, self._rewinder.undo(session, conflicts=conflicts, preview=preview))

    @method
    def diff(self, session_id: str, run_id: str | None = None, *, user_id: str | None = None) -> SessionDiff:
        """What the agent has changed in a session, or in one run, without the person's changes."""
        self._catalog.check_user(session_id, user_id)
        return self._redacted(session_id, self._rewinder.diff(self._catalog.stored(session_id), run_id))

    def _redacted[T: (Rewound, SessionDiff)](self, session_id: str, result: T) -> T:
        """A command may have written a secret into a file."""
        if not result.files:
            return result
        redactor = self._sessions.resources(session_id).redactor
        self._models.hide_keys(redactor)
        self._features.hide_secrets(redactor=redactor)
        return result.replace(files=[file.replace(diff=redactor.text(file.diff)) for file in result.files])

    @contextmanager
    def _held(self, session_id: str, conflicts: str) -> Iterator[SessionFile]:
        if conflicts not in get_args(Conflicts):
            raise UsageError("conflicts is stop, keep or overwrite.")
        with self._sessions.held(session_id):
            self._rewinder.recover(session_id)
            yield self._catalog.stored(session_id)

    def _changed(self, session_id: str, run_id: str) -> int:
        segments = NetChanges([self._store.checkpoint(session_id, run_id)]).by_path.values()
        return sum(any(not entry.is_folder for one in changes for entry in one.entries) for changes in segments)
