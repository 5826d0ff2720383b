"""What the model has seen of each file, so that `write` never replaces what it has not.

A turn works on a copy in memory and saves it in the session's state when it ends, because a read should not wait for
the disk. A child turn starts with nothing and leaves nothing: what it read, its parent has not.
"""

from typing import Any

import msgspec
from blake3 import blake3

from hookspecs import Context, Host

Position = tuple[int, int]
"""A line and a column, both from 1."""
START: Position = (1, 1)
END: Position = (1 << 53, 1)

_MAX_FILES = 2000
_MAX_SPANS = 10


class SeenFile(msgspec.Struct, frozen=True, array_like=True):
    """The digest of a file as it was, and the stretches of it that the model was shown, in order."""

    digest: str
    spans: tuple[tuple[Position, Position], ...]

    @property
    def first_unseen(self) -> Position | None:
        reached = START
        for start, end in self.spans:
            reached = end if start <= reached else reached
        return None if reached == END else reached


class Seen:
    """One turn's record of the files that it has read and written."""

    def __init__(self, ctx: Context, host: Host) -> None:
        self._host = host
        self._turns: dict[str | None, dict[str, SeenFile]] = host.memo.setdefault("seen", {})
        self._files: dict[str, SeenFile] = self._turns.setdefault(ctx.run_id, {})

    def load(self, state: dict[str, Any]) -> None:
        self._files.update(msgspec.convert(state.get("seen", {}), dict[str, SeenFile]))

    def save(self, state: dict[str, Any]) -> None:
        if self._files:
            state["seen"] = msgspec.to_builtins(dict(list(self._files.items())[-_MAX_FILES:]))
        self._turns.clear()

    def of(self, path: str) -> SeenFile | None:
        return self._files.get(self._key(path))

    def note(self, path: str, data: bytes, start: Position = START, end: Position = END) -> None:
        """The model knows this stretch of a file that holds `data`."""
        key, current = self._key(path), digest(data)
        known = self._files.pop(key, None)
        spans: list[tuple[Position, Position]] = []
        for span in sorted([*(known.spans if known and known.digest == current else ()), (start, end)]):
            if spans and span[0] <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(spans[-1][1], span[1])
            else:
                spans.append(span)
        self._files[key] = SeenFile(current, tuple(spans[:_MAX_SPANS]))

    def note_altered(self, path: str) -> None:
        """What the model was shown was not the file's text, so it knows no stretch of it."""
        if known := self.of(path):
            self._files[self._key(path)] = SeenFile(known.digest, ())

    def _key(self, path: str) -> str:
        return digest(self._host.files.resolve(path).encode(errors="surrogateescape"))


def digest(data: bytes) -> str:
    return blake3(data).hexdigest(12)
