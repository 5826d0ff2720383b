"""For people who write plugins: starting a project, and checking one without running any of it."""

from hookspecs.frozen import Frozen


class CheckResult(Frozen, frozen=True):
    """What checking a plugin has found. `problems` must be mended, and `notes` say what could not be checked."""

    id: str
    ok: bool
    problems: list[str]
    notes: list[str]
