"""What the model remembers of a session."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, Protocol

from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import CachedFile, remove_tree
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name
from hookspecs import Message
from hookspecs.frozen import Frozen


class StoredMessage(Frozen, frozen=True):
    seq: int
    message: Message


class Checkpoint(Frozen, frozen=True):
    """A provider's own handle on a conversation, good only for the same `owner` under the same `decision`.

    One with no `provider` only says whose the session is: its `owner` is the user's id.
    """

    handle: str
    provider: str
    owner: str | None
    decision: str


class ConversationStore(Protocol):
    def get(self, session_id: str) -> list[StoredMessage]:
        """The messages in order; none for an unknown session."""

    def append(self, session_id: str, messages: Sequence[Message]) -> None:
        """Add all of the messages or none. The store gives each the next `seq`, from 1."""

    def replace(self, session_id: str, messages: Sequence[Message]) -> None:
        """Put these in place of all the messages, in one step, and clear the checkpoint."""

    def forget(self, session_id: str) -> None:
        """Drop the messages and the checkpoint."""

    def get_checkpoint(self, session_id: str) -> Checkpoint | None: ...

    def set_checkpoint(self, session_id: str, checkpoint: Checkpoint | None) -> None: ...


class _Batch(Frozen, frozen=True):
    v: Literal[1]
    messages: Sequence[Message]


class _Saved(Versioned):
    checkpoint: Checkpoint | None = None


class _Messages:
    """One session's, which are decoded again only when someone else has changed their file."""

    def __init__(self, path: Path) -> None:
        self.journal = Journal(path, _Batch)
        self._cached = CachedFile(path, self._load)

    def get(self) -> list[StoredMessage]:
        return self._cached.read().copy()

    def append(self, messages: Sequence[Message]) -> None:
        def extended(known: list[StoredMessage]) -> list[StoredMessage]:
            known += _numbered(messages, len(known))
            return known

        with self.journal.writing() as writer, self._cached.changing(extended):
            writer.append([_Batch(1, messages)])

    def _load(self) -> list[StoredMessage]:
        return _numbered((message for batch in self.journal.read() for message in batch.messages), 0)


def _numbered(messages: Iterable[Message], after: int) -> list[StoredMessage]:
    return [StoredMessage(seq, message) for seq, message in enumerate(messages, after + 1)]


class FileConversationStore:
    """`sessions/<id>/messages.jsonl`, one line for each `append`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._open = lru_cache(32)(lambda id: _Messages(Path(folder, file_name(id), "messages.jsonl")))

    def get(self, session_id: str) -> list[StoredMessage]:
        return self._open(session_id).get()

    def append(self, session_id: str, messages: Sequence[Message]) -> None:
        self._open(session_id).append(messages)

    def replace(self, session_id: str, messages: Sequence[Message]) -> None:
        self.set_checkpoint(session_id, None)
        self._open(session_id).journal.replace([_Batch(1, messages)])

    def forget(self, session_id: str) -> None:
        remove_tree(self._saved(session_id).path)
        remove_tree(self._open(session_id).journal.path)
        self._open.cache_clear()

    def get_checkpoint(self, session_id: str) -> Checkpoint | None:
        return self._saved(session_id).read().checkpoint

    def set_checkpoint(self, session_id: str, checkpoint: Checkpoint | None) -> None:
        with self._saved(session_id).edit() as saved:
            saved.checkpoint = checkpoint

    def _saved(self, session_id: str) -> Document[_Saved]:
        return Document(self.folder / f"{file_name(session_id)}/checkpoint.json", _Saved)
