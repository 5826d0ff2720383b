"""Making a fork. It has its own copy of all that it needs, so it outlives its parent."""

from collections.abc import Sequence
from contextlib import suppress

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.conversation import Conversation
from harness_core.agent.open_calls import OpenCalls
from harness_core.agent.tools.approvals import Approvals
from harness_core.api.methods.sessions import SessionsMethods
from harness_core.features.checkpoints.store import CheckpointStore
from harness_core.features.checkpoints.timeline import Inherited, Recorded, Timeline, Timelines
from harness_core.host.features import FeatureHooks
from harness_core.models.models import Models
from harness_core.models.tokens import tokens_in
from harness_core.ports.conversations import ConversationStore
from harness_core.ports.observers import BackgroundSink
from harness_core.ports.transcripts import PartUpdate, TranscriptStore
from harness_core.storage.document import save
from harness_core.storage.files import storing, write_atomic
from harness_core.storage.names import new_id, now
from hookspecs import Message, UserMessage

_NEW_WORKSPACE = "[This session is a fork, in a new workspace. Files from before it may be missing or different.]"


class Forker:
    """Copies a session's conversation, transcript, deny rules, accounts and checkpoints to a new one."""

    def __init__(
        self,
        catalog: SessionCatalog,
        conversations: ConversationStore,
        transcripts: TranscriptStore,
        sink: BackgroundSink,
        store: CheckpointStore,
        timelines: Timelines,
        open_calls: OpenCalls,
        approvals: Approvals,
        models: Models,
        features: FeatureHooks,
        sessions: SessionsMethods,
    ) -> None:
        self._sessions = sessions
        self._models = models
        self._features = features
        self._approvals = approvals
        self._open_calls = open_calls
        self._catalog = catalog
        self._conversations = conversations
        self._transcripts = transcripts
        self._sink = sink
        self._store = store
        self._timelines = timelines

    def fork(self, parent: SessionFile, run_id: str | None, title: str) -> SessionFile:
        """Fork a session that the caller holds. If that fails, what was made of the fork is erased."""
        source = self._timelines.of(parent.id)
        messages, later = (source.messages(), []) if run_id is None else source.before(run_id)
        at = now()
        fork = SessionFile(
            new_id(),
            created_at=at,
            updated_at=at,
            title=title,
            cwd=parent.cwd,
            caller=parent.caller,
            model=parent.model,
            reasoning=parent.reasoning,
            context_tokens=(source.tokens_without(later) or tokens_in(messages)) if later else parent.context_tokens,
            workspace=parent.workspace,
            bare=parent.bare,
            parent_id=parent.id,
        )
        try:
            self._begin(fork, parent.id)
            self._copy(parent, fork, messages, set(later))
            has_same_files = not (parent.workspace or parent.bare)
            self._inherit(source, self._timelines.of(fork.id), run_id, later, has_same_files=has_same_files)
        except BaseException:
            with suppress(Exception):  # whatever failed may fail again
                self._sessions.erase(fork.id, keep_workspace=True)
            raise
        return fork

    def _copy(self, parent: SessionFile, fork: SessionFile, messages: Sequence[Message], later: set[str]) -> None:
        """Copy what bounds the parent, and only then its conversation, so that half a fork is never the freer."""
        self._approvals.copy_denials(parent.id, fork.id)
        self._features.session_forked(parent_id=parent.id, fork_id=fork.id)
        self._models.assignments.copy(parent.id, fork.id)
        conversation = Conversation(self._conversations, fork.id)
        conversation.add(*messages)
        conversation.add(*self._open_calls.results(parent.id, conversation))
        if parent.workspace:
            conversation.add(UserMessage(_NEW_WORKSPACE, source="workspace"))
        self._copy_transcript(parent.id, fork.id, later)
        for name in ("prompt.json", "state.json"):
            path = self._catalog.folder(parent.id) / name
            with storing(path):
                if path.exists():
                    write_atomic(self._catalog.folder(fork.id) / name, path.read_bytes(), durable=False)

    def _begin(self, fork: SessionFile, parent_id: str) -> None:
        """Write the fork's file. It is staged in the parent's folder, so that what a kill leaves can be forgotten."""
        save(staged := self._catalog.folder(parent_id) / "fork.tmp/session.json", fork, durable=False)
        with storing(folder := self._catalog.folder(fork.id)):
            staged.parent.rename(folder)

    def _copy_transcript(self, parent_id: str, fork_id: str, later: set[str]) -> None:
        parts = [
            PartUpdate(part.id, part.role, part.type, part.content, part.tool, part.payload, part.created_at)
            for part in self._transcripts.get_parts(parent_id)
            if part.type != "rewound" and part.id.partition(":")[0] not in later
        ]
        if parts:
            self._sink.transcript_changed(fork_id, self._transcripts.upsert_parts(fork_id, parts).max_rev)

    def _inherit(
        self, source: Timeline, own: Timeline, run_id: str | None, later: list[str], *, has_same_files: bool
    ) -> None:
        """Copy the parent's timeline and checkpoints, so that the fork can be rewound to before it began."""
        after = set(source.since(run_id) if run_id else ())
        ids = [id for id in source.ids() if id not in after]
        turns = [id for id in source.turns() if id not in later]
        own.add(Inherited(ids, turns), *(record for record in source.all(Recorded) if record.id not in after))
        for kept in source.compacted(turns):
            own.keep_compacted(kept.run_id, kept.messages)
        if has_same_files:
            self._store.copy(ids, source.session_id, own.session_id)
