"""What `sessions.rewind`, `undo_rewind`, `turns` and `diff` return."""

from typing import Literal

from hookspecs.frozen import Frozen

Conflicts = Literal["stop", "keep", "overwrite"]


class RewindPoint(Frozen, frozen=True):
    """A turn that a session can go back to just before. `files` is how many it changed."""

    run_id: str
    prompt: str
    started_at: str | None
    files: int


class FileDiff(Frozen, frozen=True):
    """One file's changes, as a unified diff. `path` is from the working folder, if it lies there."""

    path: str
    status: Literal["added", "modified", "deleted"]
    diff: str


class SessionDiff(Frozen, frozen=True):
    files: list[FileDiff]
    not_covered: list[str]


class Rewound(Frozen, frozen=True):
    """What a rewind, or its undoing, did or would do.

    `files` shows the change to each, and `conflicts` are those that the agent and the person both changed.
    `turns` are those that left the conversation, or in an undo came back. `prompt` is that of the run.
    """

    run_id: str
    prompt: str
    files: list[FileDiff]
    conflicts: list[str]
    not_covered: list[str]
    turns: list[str]
