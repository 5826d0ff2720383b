"""The view of a session that a user interface reads."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Protocol

import msgspec
from msgspec import UNSET, UnsetType

from harness_core.errors import StorageError, UsageError
from harness_core.storage.files import Stamp, remove_tree, storing
from harness_core.storage.forks import in_each_process
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name, new_id, now
from hookspecs.frozen import Frozen

_HEAD = 48
"""The first bytes of a journal, which take in the id of its first batch."""


class Part(Frozen, frozen=True):
    """`seq` and `created_at` stay as they were first stored; `rev` is the session's at the part's last change."""

    id: str
    seq: int
    rev: int
    created_at: str
    role: str = ""
    type: str = "text"
    content: str = ""
    tool: str | None = None
    payload: Any = None


class PartUpdate(Frozen, frozen=True):
    """A new part, or changes to one. Fields that are left out stay as they were. `created_at` is ISO 8601."""

    id: str
    role: str | UnsetType = UNSET
    type: str | UnsetType = UNSET
    content: str | UnsetType = UNSET
    tool: str | UnsetType | None = UNSET
    payload: Any = UNSET
    created_at: str | UnsetType = UNSET


class Upserted(Frozen, frozen=True):
    max_rev: int
    changed: list[str]


class TranscriptStore(Protocol):
    """The store alone assigns `seq` and `rev`. Reads are ordered by `created_at`, then `seq`."""

    def upsert_parts(self, session_id: str, parts: Sequence[PartUpdate]) -> Upserted:
        """Apply a batch as one transaction. Every change raises the session's `rev`."""

    def get_delta(self, session_id: str, since_rev: int) -> list[Part]:
        """The parts that changed after `since_rev`."""

    def get_parts(self, session_id: str) -> list[Part]: ...

    def get_max_rev(self, session_id: str) -> int:
        """0 for a session with no parts."""

    def delete_parts(self, session_id: str) -> None: ...


def as_stored(parts: Sequence[PartUpdate]) -> list[PartUpdate]:
    """The updates as a reader will find them, so that nothing is written which cannot be read."""
    try:
        updates = [msgspec.json.decode(msgspec.json.encode(part), type=PartUpdate) for part in parts]
        for update in updates:
            if update.created_at is not UNSET:
                _moment(update.created_at)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UsageError(f"A part cannot be stored: {error}.") from error
    return updates


def merge(
    parts: Mapping[str, Part], updates: Sequence[PartUpdate], *, count: int, rev: int, at: str
) -> dict[str, Part]:
    """The parts that a batch changes, for any store. `count` and `rev` are the session's; `parts` has those named."""
    changed: dict[str, Part] = {}
    for update in updates:
        given = {name: value for name, value in msgspec.structs.asdict(update).items() if value is not UNSET}
        created_at = given.pop("created_at", at)
        old = changed.get(update.id) or parts.get(update.id)
        count += old is None
        if (new := (old or Part(update.id, count, 0, created_at)).replace(**given)) != old:
            changed[update.id] = new.replace(rev=(rev := rev + 1))
    return changed


def in_order(parts: Iterable[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: (_moment(part.created_at), part.seq))


class _Batch(Frozen, frozen=True):
    """`id` tells a journal from one that was deleted, and that another process then began again."""

    v: Literal[1]
    id: str
    at: str
    updates: Sequence[PartUpdate]


_Growth = tuple[Literal[2], int, str]
"""A batch that only adds to the end of a part, as a stream does many times a second: `v`, its `seq`, and the text."""


class _Transcript:
    """The parts of one session, kept level with its journal of updates."""

    def __init__(self, path: Path) -> None:
        self.journal = Journal[_Batch | _Growth](path, _Batch | _Growth)
        self.lock = threading.Lock()
        self.parts: dict[str, Part] = {}
        self._ids: dict[int, str] = {}
        self.rev = self._offset = 0
        self._head = b""
        self._stamp: Stamp | None = None

    def catch_up(self) -> None:
        if (current := self.journal.stamp()) == self._stamp:
            return
        if (head := self._read_head()) != self._head:
            self.parts, self._ids, self.rev, self._offset, self._head = {}, {}, 0, 0, head
        batches, self._offset = self.journal.read_from(self._offset)
        for batch in batches:
            self._keep(self._changes(batch))
        self._stamp = current

    def write(self, batch: _Batch) -> list[str]:
        with self.journal.writing() as writer:
            self.catch_up()
            if changes := self._changes(batch):
                writer.append([self._as_growth(changes) or batch])
                self._keep(changes)
                self._offset, self._stamp = writer.size, self.journal.stamp()
                self._head = self._head or self._read_head()
            return list(changes)

    def _changes(self, batch: _Batch | _Growth) -> dict[str, Part]:
        if isinstance(batch, _Batch):
            return merge(self.parts, batch.updates, count=len(self.parts), rev=self.rev, at=batch.at)
        _, seq, text = batch
        if (id := self._ids.get(seq)) is None:
            raise StorageError(f"{self.journal.path} is damaged: it has no part {seq}.")
        return {id: self.parts[id].replace(content=self.parts[id].content + text, rev=self.rev + 1)}

    def _as_growth(self, changes: dict[str, Part]) -> _Growth | None:
        new = next(iter(changes.values()))
        if old := self.parts.get(new.id):
            growth: _Growth = 2, old.seq, new.content[len(old.content) :]
            return growth if self._changes(growth) == changes else None
        return None

    def _keep(self, changes: dict[str, Part]) -> None:
        self.parts |= changes
        self._ids |= {part.seq: id for id, part in changes.items()}
        self.rev = max((part.rev for part in changes.values()), default=self.rev)

    def _read_head(self) -> bytes:
        with storing(self.journal.path), suppress(FileNotFoundError), open(self.journal.path, "rb") as file:
            return file.read(_HEAD)
        return b""


class FileTranscriptStore:
    """`sessions/<id>/transcript.jsonl`, one line for each batch."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder)
        in_each_process(self._reset)

    def _reset(self) -> None:
        folder = self._folder
        self._open = lru_cache(128)(lambda id: _Transcript(folder / f"{file_name(id)}/transcript.jsonl"))

    def upsert_parts(self, session_id: str, parts: Sequence[PartUpdate]) -> Upserted:
        transcript, batch = self._open(session_id), _Batch(1, new_id(), now(), as_stored(parts))
        with transcript.lock:
            changed = transcript.write(batch)
            return Upserted(transcript.rev, changed)

    def get_delta(self, session_id: str, since_rev: int) -> list[Part]:
        transcript = self._open(session_id)
        with transcript.lock:
            transcript.catch_up()
            changed = [part for part in transcript.parts.values() if part.rev > since_rev]
        return in_order(changed)

    def get_parts(self, session_id: str) -> list[Part]:
        return self.get_delta(session_id, 0)

    def get_max_rev(self, session_id: str) -> int:
        transcript = self._open(session_id)
        with transcript.lock:
            transcript.catch_up()
            return transcript.rev

    def delete_parts(self, session_id: str) -> None:
        remove_tree(self._open(session_id).journal.path)


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
