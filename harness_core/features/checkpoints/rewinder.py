"""Going back to just before a turn, and undoing that.

A rewind first sets aside all that it will replace, then writes down what it will do, and only then does it. Each of its
steps can be repeated, so whoever next holds the session finishes one that was killed.
"""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import join

import msgspec

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.conversation import Conversation
from harness_core.agent.open_calls import OpenCalls
from harness_core.agent.runs import Runs
from harness_core.errors import Conflict, NotFound, Refused
from harness_core.features.checkpoints import restoring
from harness_core.features.checkpoints.calls import only_reads
from harness_core.features.checkpoints.diffs import file_diff
from harness_core.features.checkpoints.net_changes import NetChanges
from harness_core.features.checkpoints.reading import read_entries
from harness_core.features.checkpoints.recorder import recover
from harness_core.features.checkpoints.restoring import Plan
from harness_core.features.checkpoints.results import Conflicts, FileDiff, Rewound, SessionDiff
from harness_core.features.checkpoints.steps import PathState, Step, listed, shown
from harness_core.features.checkpoints.store import CheckpointStore
from harness_core.features.checkpoints.timeline import SOURCE, Recorded, Rewind, Timeline, Timelines
from harness_core.models.tokens import tokens_in
from harness_core.ports.conversations import ConversationStore
from harness_core.ports.observers import BackgroundSink
from harness_core.ports.transcripts import PartUpdate, TranscriptStore
from harness_core.run_events import AssistantSaid, ToolStarted, UserSaid
from harness_core.storage.document import Versioned, load, save
from harness_core.storage.files import storing
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots
from hookspecs import Message, UserMessage

_NO_FILES = "The conversation alone can go back: pass --no-files, or files=False."
_LIMITS = (
    "A rewind does not undo commits or other changes in .git, new ignored files, caches, installs, what background jobs"
    " wrote, or anything outside the working folders, such as requests, memory and plugins' state."
)
_NOT_SHOWN = "These are not shown, being ignored, outside a repository, a background job's or moved in: {}."
_IGNORED = "These are not rewound, or only in part, since they are ignored or were moved in: {}."
_UNRECOVERABLE = "These stay as they are, since they cannot be read or no copy could be kept: {}."
_BUSY = (
    "These stay as they are: {}. A background job wrote them, or they are ignored and are in use, have changed since,"
    " or belong with files that stay. To take them back too, and any file that you both changed, stop what uses them"
    " and run: harness sessions rewind {} --conflicts overwrite"
)


class _Conversation(Versioned):
    """A session's conversation, and as much of its transcript and its file as a rewind changes."""

    messages: list[Message]
    parts: list[PartUpdate]
    last_run_id: str | None
    context_tokens: int


class _Pending(Versioned):
    """`rewinding.json`. What it does to files is in its checkpoint."""

    rewind: Rewind
    talk: _Conversation | None


class Rewinder:
    """Rewinds a session, undoes that, and shows its changes. But for `diff`, the caller holds the session."""

    def __init__(
        self,
        roots: Roots,
        catalog: SessionCatalog,
        conversations: ConversationStore,
        transcripts: TranscriptStore,
        sink: BackgroundSink,
        store: CheckpointStore,
        timelines: Timelines,
        open_calls: OpenCalls,
    ) -> None:
        self._open_calls = open_calls
        self._runs = Runs(roots.data)
        self._catalog = catalog
        self._conversations = conversations
        self._transcripts = transcripts
        self._sink = sink
        self._store = store
        self._timelines = timelines
        self._roots = roots

    def rewind(
        self, session: SessionFile, run_id: str, *, files: bool, conversation: bool, conflicts: Conflicts, preview: bool
    ) -> Rewound:
        timeline = self._timelines.of(session.id)
        since, prompts = timeline.since(run_id), timeline.prompts()
        history = self._history(timeline, since if files else [])
        plan = restoring.plan(history, overwrite=conflicts == "overwrite")
        if (plan.changes or plan.conflicts) and not os.path.isdir(session.cwd):  # an empty scratch folder is let go
            raise Refused(f"The files cannot go back, because the working folder {session.cwd} is gone.", _NO_FILES)
        messages, turns = timeline.before(run_id) if conversation else (timeline.messages(), [])
        prompt = prompts[run_id].text if run_id in prompts else ""
        result = self._result(session, run_id, prompt, turns, history, plan)
        if plan.busy:
            again = join([session.id, run_id, *([] if conversation else ["--no-conversation"])])
            result.not_covered.insert(0, _BUSY.format(listed(plan.busy, session.cwd), again))
        result.not_covered.append(_LIMITS if files else "The files stay as they are.")
        if files and set(turns) - set(timeline.ids()):
            result.not_covered.append("Some of these turns ran on another machine, and what they changed stays.")
        if preview:
            return result

        _stop_at(plan.conflicts if conflicts == "stop" else [], session.cwd)
        if not (turns or plan.changes):
            return result
        talk = None
        if turns:
            parts = [PartUpdate(id, type="rewound", content="", payload=None) for id in self._parts(session.id, turns)]
            kept = (id for id in reversed(timeline.runs()) if id not in turns and id in timeline.turns())
            tokens = timeline.tokens_without(turns) or tokens_in(messages)
            talk = _Conversation(messages, parts, next(kept, None), tokens)
        elif messages:
            closed = self._open_calls.results(session.id, Conversation(self._conversations, session.id))
            told = [*messages, *closed, _notice(prompt, plan, session.cwd)]
            talk = _Conversation(told, [], session.last_run_id, session.context_tokens)
        rewind = Rewind(new_id(), run_id, _latest(timeline), turns, len(talk.messages if talk else messages))
        return self._carry_out(session, _Pending(rewind, talk), history, plan, result)

    def undo(self, session: SessionFile, *, conflicts: Conflicts, preview: bool) -> Rewound:
        timeline = self._timelines.of(session.id)
        if not (rewinds := timeline.in_force()):
            raise NotFound(f"The session {session.id} has no rewind to undo.")
        last = rewinds[-1]
        if last.after != _latest(timeline) or last.length != len(timeline.messages()):
            raise Conflict("The rewind cannot be undone, because a turn has run since.")
        history = self._history(timeline, [last.id])
        plan = restoring.plan(history, overwrite=conflicts == "overwrite")
        result = self._result(session, last.run_id, "", last.turns, history, plan)
        if preview:
            return result

        _stop_at(plan.conflicts if conflicts == "stop" else [], session.cwd)
        talk = load(path, _Conversation) if (path := _set_aside(timeline, last)).exists() else None
        undo = Rewind(new_id(), last.run_id, last.after, [], 0, undoes=last.id)
        return self._carry_out(session, _Pending(undo, talk), history, plan, result)

    def diff(self, session: SessionFile, run_id: str | None) -> SessionDiff:
        timeline = self._timelines.of(session.id)
        ids = timeline.ids() if run_id is None else timeline.since(run_id)[:1]
        missing = self._missing(timeline, ids)
        history = self._changes_of(timeline, [id for id in ids if id not in missing])
        unseen = {path for path, changes in history.by_path.items() if all(one.is_backup for one in changes)}
        changed = sorted(item for item in history.by_path.items() if item[0] not in unseen)
        diffs = (file_diff(changes, lambda _, entry: history.content(entry), session.cwd) for _, changes in changed)
        notes = [f"This device has no checkpoint of the turns {', '.join(missing)}."] if missing else []
        if hidden := sorted(unseen | history.uncopied()):
            notes.append(_NOT_SHOWN.format(listed(hidden, session.cwd)))
        return SessionDiff([diff for diff in diffs if diff], [*notes, *history.gaps])

    def recover(self, session_id: str) -> None:
        """Finish what a process that died has left half done."""
        recover(self._roots, self._store, session_id)
        if (path := self._pending(session_id)).exists():
            self._finish(session_id, load(path, _Pending))

    def forget(self, session_id: str) -> None:
        self._timelines.of(session_id).forget()
        self._store.forget(session_id)

    def _history(self, timeline: Timeline, ids: Sequence[str]) -> NetChanges:
        if missing := self._missing(timeline, ids):
            raise Refused(
                f"The files cannot go back, because this device has no checkpoint of {missing[0]}. It ran elsewhere or"
                " with checkpoints off, or its checkpoint has made room for newer ones.",
                _NO_FILES,
            )
        return self._changes_of(timeline, ids)

    def _changes_of(self, timeline: Timeline, ids: Sequence[str]) -> NetChanges:
        return NetChanges([self._store.checkpoint(timeline.session_id, id) for id in ids])

    def _missing(self, timeline: Timeline, ids: Sequence[str]) -> list[str]:
        """Those that may have changed files, and have no checkpoint."""
        known, recorded = set(timeline.ids()), {record.id for record in timeline.all(Recorded)}
        absent = (id for id in ids if not self._store.checkpoint(timeline.session_id, id).journal.path.exists())
        return [id for id in absent if id in recorded or id not in known or self._has_written(id)]

    def _has_written(self, run_id: str) -> bool:
        calls = (event.body for event in self._runs.events(run_id) if event.type == ToolStarted.TYPE)
        return any(
            call.name in ("write", "edit") or (call.name == "bash" and not only_reads(call.args))
            for call in calls
            if isinstance(call, ToolStarted)
        )

    def _is_turn(self, run_id: str) -> bool:
        """A compaction or a command that failed has no prompt and no answer. It goes back too, but is not counted."""

        def is_said(body: object) -> bool:
            return isinstance(body, AssistantSaid) or (isinstance(body, UserSaid) and not body.source)

        events = self._runs.events(run_id)  # none if it was pruned, or ran elsewhere
        return not events or any(is_said(event.body) for event in events)

    def _result(
        self, session: SessionFile, run_id: str, prompt: str, turns: list[str], history: NetChanges, plan: Plan
    ) -> Rewound:
        cwd, turns = session.cwd, list(filter(self._is_turn, turns))

        def read(path: bytes, entry: PathState) -> bytes | None:
            if not (history.holds(entry) or entry.is_unread):  # so it is what the person has there now
                with suppress(OSError):
                    return os.readlink(path) if os.path.islink(path) else Path(os.fsdecode(path)).read_bytes()
            return history.content(entry)

        diffs: list[FileDiff] = [diff for change in plan.changes if (diff := file_diff([change], read, cwd))]
        notes = []
        if plan.unrecoverable:
            notes.append(_UNRECOVERABLE.format(listed(plan.unrecoverable, cwd)))
        if ignored := sorted(history.uncopied()):
            notes.append(_IGNORED.format(listed(ignored, cwd)))
        notes += history.gaps
        return Rewound(run_id, prompt, diffs, [shown(path, cwd) for path in plan.conflicts], notes, turns)

    def _carry_out(
        self, session: SessionFile, pending: _Pending, history: NetChanges, plan: Plan, result: Rewound
    ) -> Rewound:
        timeline, checkpoint = self._timelines.of(session.id), self._store.checkpoint(session.id, pending.rewind.id)
        with storing(checkpoint.folder):
            checkpoint.folder.mkdir(parents=True)
        changes, left, found = [], [], read_entries([change.path for change in plan.changes], checkpoint.add)
        for change in plan.changes:
            if (now := found[path := change.path]) != change.before:
                raise Conflict(f"{shown(path, session.cwd)} has just changed, so nothing was rewound.")
            unread = now.content if now and now.is_unread and not change.keeps_content else None
            if unread and not (checkpoint.link(path, unread) or checkpoint.copy(path, unread)):
                left.append(path)
            else:
                changes.append(change)
        for change in changes:
            if change.after and (holder := history.holders.get(change.after.content)):
                checkpoint.share(holder, change.after.content)
            elif change.after and change.after.is_unread and not change.keeps_content:
                checkpoint.copy(history.moved[change.after.content], change.after.content)
        checkpoint.journal.replace([Step(1, changes)])
        if pending.talk and not pending.rewind.undoes:
            parts = list(self._parts(session.id, pending.rewind.turns).values())
            talk = _Conversation(timeline.messages(), parts, session.last_run_id, session.context_tokens)
            save(_set_aside(timeline, pending.rewind), talk)
        save(self._pending(session.id), pending)
        if left := sorted([*left, *self._finish(session.id, pending)]):
            result.not_covered.insert(0, f"These could not be changed: {listed(left, session.cwd)}.")
        return result

    def _finish(self, session_id: str, pending: _Pending) -> set[bytes]:
        """The conversation goes first, so that if its store refuses, no file has changed."""
        rewind, talk, timeline = pending.rewind, pending.talk, self._timelines.of(session_id)
        if talk:
            self._put(session_id, talk)
        checkpoint = self._store.checkpoint(session_id, rewind.id)
        changes = [change for step in checkpoint.journal.read() for change in step.changes]
        if left := restoring.apply(changes, checkpoint):
            checkpoint.journal.replace([Step(1, [change for change in changes if change.path not in left])])
        if rewind not in timeline.all(Rewind):
            timeline.add(*([Recorded(rewind.id)] if changes else []), rewind)
        with storing(path := self._pending(session_id)):
            path.unlink()
        self._store.account([checkpoint])
        return left

    def _put(self, session_id: str, talk: _Conversation) -> None:
        before = [stored.message for stored in self._conversations.get(session_id)]
        try:
            self._conversations.replace(session_id, talk.messages)
        except Exception:
            if before != talk.messages and [one.message for one in self._conversations.get(session_id)] == before:
                self._pending(session_id).unlink()  # nothing has changed, so there is nothing to finish
            raise
        self._catalog.mark_user(self._catalog.stored(session_id))
        self._open_calls.withdraw(session_id)
        if talk.parts:
            self._sink.transcript_changed(session_id, self._transcripts.upsert_parts(session_id, talk.parts).max_rev)
        changed = {"last_run_id": talk.last_run_id, "context_tokens": talk.context_tokens}
        self._catalog.save(msgspec.structs.replace(self._catalog.stored(session_id), **changed))

    def _parts(self, session_id: str, run_ids: Collection[str]) -> dict[str, PartUpdate]:
        """The transcript's parts of these runs, as they stand."""
        parts = (part for part in self._transcripts.get_parts(session_id) if part.id.partition(":")[0] in run_ids)
        return {
            part.id: PartUpdate(part.id, type=part.type, content=part.content, payload=part.payload) for part in parts
        }

    def _pending(self, session_id: str) -> Path:
        return self._store.folder(session_id) / "rewinding.json"


def _latest(timeline: Timeline) -> str | None:
    return next(reversed(timeline.runs()), None)


def _set_aside(timeline: Timeline, rewind: Rewind) -> Path:
    return timeline.earlier / f"rewound-{rewind.id}.json"


def _stop_at(conflicts: list[bytes], cwd: str) -> None:
    if conflicts:
        raise Conflict(
            f"Nothing was changed, because both you and the agent have changed {listed(conflicts, cwd)}.",
            "To leave those as they are, pass --conflicts keep. To set your changes aside too, --conflicts overwrite.",
        )


def _notice(prompt: str, plan: Plan, cwd: str) -> UserMessage:
    """Word that the files are no longer as the conversation says."""
    turn = f"their prompt {prompt[:200]!r}" if prompt else "an earlier turn"
    names = listed([change.path for change in plan.changes], cwd)
    text = f"[The person has rewound the files to just before {turn}. Your changes since then are undone in: {names}."
    return UserMessage(f"{text} Read a file again before you rely on it.]", source=SOURCE)
