"""`users.…`: all that is held of one of the application's users, with any agent."""

from pathlib import Path
from typing import Any

from harness_core.agent.catalog import SessionCatalog
from harness_core.agent.deltas import unpacked
from harness_core.agent.forgetting import Forgetting, Forgotten
from harness_core.agent.record import RunFile
from harness_core.agent.request import check_user_id
from harness_core.agent.runs import Runs
from harness_core.agent.sessions import Sessions
from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.user_records import UserRecords
from harness_core.api.methods.questions import QuestionsMethods
from harness_core.api.methods.sessions import SessionsMethods
from harness_core.api.table import method, to_json
from harness_core.host.ctx_services import PluginStates
from harness_core.host.features import FeatureHooks
from harness_core.ports.conversations import ConversationStore
from harness_core.ports.transcripts import TranscriptStore
from harness_core.storage.document import find
from harness_core.storage.files import storing, strict_glob
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen
from hookspecs.text import decoded


class ForgottenUser(Frozen, frozen=True):
    """What was deleted. `kept_pages` are the shared pages that the user's turns changed, which stay."""

    sessions: list[str]
    runs: list[str]
    pages: list[str]
    kept_pages: list[str]


class UsersMethods:
    """`harness.users`: exporting and forgetting one user."""

    def __init__(
        self,
        roots: Roots,
        catalog: SessionCatalog,
        core: Sessions,
        sessions: SessionsMethods,
        questions: QuestionsMethods,
        conversations: ConversationStore,
        transcripts: TranscriptStore,
        approvals: Approvals,
        forgetting: Forgetting,
        records: UserRecords,
        features: FeatureHooks,
    ) -> None:
        self._roots = roots
        self._runs = Runs(roots.data)
        self._catalog = catalog
        self._core = core
        self._sessions = sessions
        self._questions = questions
        self._conversations = conversations
        self._transcripts = transcripts
        self._approvals = approvals
        self._forgetting = forgetting
        self._records = records
        self._features = features

    @method
    def export(self, user_id: str) -> dict[str, Any]:
        """All that is held of a user, as JSON: `sessions`, `runs`, `approvals`, `pages` of memory and `inbox`."""
        runs = self._runs_of(check_user_id(user_id))
        held = {
            "userId": user_id,
            "sessions": [self._session(id, user_id) for id in self._sessions_of(user_id, runs)],
            "runs": [self._run(run) for run in runs],
            "approvals": [approval for approval in self._approvals.all() if approval.user_id == user_id],
        }
        for part in self._features.export_user(user_id=user_id):
            held |= part
        exported: dict[str, Any] = to_json(held)
        return exported

    @method
    def forget(self, user_id: str) -> ForgottenUser:
        """Delete all that is held of a user, for good. A call that was cut short is finished by making it again.

        Their turns in this process are interrupted. One in another process is a conflict.
        """
        runs = self._runs_of(check_user_id(user_id))
        sessions = self._sessions_of(user_id, runs)
        for id in sessions:
            self._sessions.end(id, keep_workspace=True)
        self._features.before_forgetting(session_ids=sessions)
        for id in sessions:
            with self._core.ended(id):  # a conflict must come before anything has gone
                pass
        # Erasing runs reads every fact, so it is done for all at once. Only a run may tell of a session with no file.
        stored = {session.id for session in self._catalog.all()}.intersection(sessions)
        ended = {run.id for run in runs if run.status != "running" and run.session_id in stored}
        written = set(self._forgetting.erase_loose_runs(ended))
        for id in sessions:
            written.update(self._sessions.erase(id, keep_stores=self._catalog.is_anothers(id, user_id)).pages)
        pages = self._records.erase(Forgotten.wholly(user_id))
        self._features.user_forgotten(user_id=user_id)
        return ForgottenUser(sessions, [run.id for run in runs], pages, sorted(written.difference(pages)))

    def _sessions_of(self, user_id: str, runs: list[RunFile]) -> list[str]:
        """A user's sessions. A run still says whose its session is when the session's own file is damaged or gone."""
        owners = {run.session_id: user_id for run in runs if run.session_id}
        known = owners | {session.id: session.caller.user_id for session in self._catalog.all()}
        local = [id for id, owner in known.items() if owner == user_id]
        shared = self._features.user_sessions(user_id=user_id, local=local)
        return sorted(local if shared is None else shared)

    def _runs_of(self, user_id: str) -> list[RunFile]:
        theirs = (run for run in self._runs.listed() if run.caller.user_id == user_id)
        return sorted(theirs, key=lambda run: (run.started_at, run.id))

    def _session(self, id: str, user_id: str) -> dict[str, Any]:
        session, is_theirs = self._catalog.get(id), not self._catalog.is_anothers(id, user_id)
        return (to_json(self._catalog.view(session)) if session else {"id": id}) | {
            "messages": [stored.message for stored in self._conversations.get(id)] if is_theirs else [],
            "transcript": self._transcripts.get_parts(id) if is_theirs else [],
            "steering": self._features.steering_queue().waiting(id),
            "questions": self._questions.list(id) + self._questions.list(id, answered=True),
            "state": find(self._catalog.folder(id) / "state.json", PluginStates),
        }

    def _run(self, run: RunFile) -> dict[str, Any]:
        outputs = sorted(strict_glob(self._roots.run_folder(run.id), "outputs/*.txt"))
        return {
            **to_json(run),
            "events": list(unpacked(self._runs.events(run.id))),
            "outputs": list(map(_text, outputs)),
        }


def _text(path: Path) -> str:
    with storing(path):
        return decoded(path.read_bytes(), "replace")
