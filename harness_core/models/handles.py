"""When a service's own handle on a conversation may stand in for the log."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from blake3 import blake3

from harness_core.models.accounts import AccountEntry
from harness_core.ports.conversations import Checkpoint, ConversationStore
from hookspecs import AssistantMessage, Message


class ServiceHandles(NamedTuple):
    """The owner is one sign-in of one account, which exists on one device. `decision` names the turn's permissions."""

    store: ConversationStore
    session_id: str
    entry: AccountEntry
    decision: str

    def resume(self, messages: Sequence[Message]) -> tuple[str | None, int]:
        """The handle and how many of the messages it stands for; None and 0 if the log must be replayed."""
        saved = self.store.get_checkpoint(self.session_id)
        if saved is None or saved != self._checkpoint(saved.handle):
            return None, 0
        try:
            handle, known, last = msgspec.json.decode(saved.handle, type=tuple[str, int, str])
        except msgspec.DecodeError:
            return None, 0
        return (handle, known) if 0 < known < len(messages) and digest(messages[known - 1]) == last else (None, 0)

    def save(self, handle: str | None, messages: Sequence[Message], reply: AssistantMessage) -> None:
        """The reply is not stored yet and may never be, so the handle says which message it ends with."""
        packed = msgspec.json.encode([handle, len(messages) + 1, digest(reply)]).decode()
        self.store.set_checkpoint(self.session_id, self._checkpoint(packed) if handle else None)

    def _checkpoint(self, handle: str) -> Checkpoint:
        return Checkpoint(handle, self.entry.provider, f"{self.entry.id}/{self.entry.sign_in}", self.decision)


def digest(value: object) -> str:
    return blake3(msgspec.json.encode(value, enc_hook=str)).hexdigest(12)
