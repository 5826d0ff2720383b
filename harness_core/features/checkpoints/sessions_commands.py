"""`harness sessions turns`, `rewind`, `undo-rewind` and `diff`."""

from collections.abc import Iterator
from shlex import quote
from typing import TYPE_CHECKING, Any, get_args

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.options import Argument, Option
from harness_core.command_kit.output import Output, Table, warn
from harness_core.display.amounts import shortened
from harness_core.features.checkpoints.results import Conflicts

if TYPE_CHECKING:
    from harness_core.features.checkpoints.results import RewindPoint, Rewound, SessionDiff

_SHARED: dict[str, Any] = {
    "conflicts": Option(
        type=click.Choice(get_args(Conflicts)),
        show_default=True,
        help="What to do with files that you have changed too.",
    ),
    "preview": Option(help="Change nothing, and show the diff."),
}


def add_to(group: MethodGroup) -> None:
    group.method("sessions.turns", example="harness sessions turns fix")(turns)
    group.method(
        "sessions.rewind",
        session_id=Argument("session"),
        run_id=Argument("run"),
        files=Option("--files/--no-files", help="Whether the files go back."),
        conversation=Option("--conversation/--no-conversation", help="Whether the conversation goes back."),
        example=("harness sessions rewind fix RUN --preview", "harness sessions rewind fix RUN"),
        **_SHARED,
    )(rewind)
    group.method("sessions.undoRewind", "undo-rewind", example="harness sessions undo-rewind fix", **_SHARED)(undo)
    one_run = Option("--run", help="Only this run's.")
    group.method("sessions.diff", run_id=one_run, example="harness sessions diff fix")(diff)


def turns(found: list[RewindPoint]) -> Output:
    rows = [[turn.run_id, str(turn.files), shortened(turn.prompt, 60)] for turn in found]
    return Table(("RUN", "FILES", "PROMPT"), rows, "The session has no turns.")


def rewind(rewound: Rewound, session_id: str, preview: bool) -> Iterator[Output]:
    """Go back to just before a run: undo what the agent has changed since, and keep what you have."""
    yield _outcome(rewound, preview, "Turns out of the conversation")
    if not preview and (rewound.files or rewound.turns):
        yield f"To undo this, run: harness sessions undo-rewind {quote(session_id)}"


def undo(rewound: Rewound, preview: bool) -> Output:
    return _outcome(rewound, preview, "Turns back in the conversation")


def diff(changed: SessionDiff) -> Output:
    for note in changed.not_covered:
        warn(note)
    nothing = "There is no change to show." if changed.not_covered else "The agent has changed no file."
    return "".join(file.diff for file in changed.files).removesuffix("\n").removesuffix("\r") or nothing


def _outcome(rewound: Rewound, preview: bool, turns: str) -> Iterator[Output]:
    for file in rewound.files:
        yield file.diff if preview else f"{file.status:9}{file.path}"
    yield f"Files: {len(rewound.files)}. {turns}: {len(rewound.turns)}."
    if rewound.conflicts:
        yield f"Changed by both you and the agent: {', '.join(rewound.conflicts)}"
    yield from rewound.not_covered
    if preview:
        yield "This is a preview. Nothing was changed."
