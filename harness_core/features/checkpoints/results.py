"""What `sessions.rewind`, `undo_rewind`, `turns` and `diff` return."""

from typing import Literal

from hookspecs.frozen import Frozen

Conflicts = Literal["stop", "keep", "overwrite"]


class RewindPoint(Frozen, frozen=True):
    """`files` is how many its checkpoint shows it to have changed."""

    run_id: str
    prompt: str
    started_at: str | None
    files: int


class FileDiff(Frozen, frozen=True):
    """`path` is from the working folder, if it lies there. `diff` is in the unified form."""

    path: str
    status: Literal["added", "modified", "deleted"]
    diff: str


class SessionDiff(Frozen, frozen=True):
    files: list[FileDiff]
    not_covered: list[str]


class Rewound(Frozen, frozen=True):
    """`files` shows what the rewind does to each, and `conflicts` are those that the agent and the person both changed.

    `turns` are those that left the conversation, or in an undo came back. `prompt` is that of the run.
    """

    run_id: str
    prompt: str
    files: list[FileDiff]
    conflicts: list[str]
    not_covered: list[str]
    turns: list[str]
