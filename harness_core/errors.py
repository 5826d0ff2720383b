"""The one exception tree. An error says what failed and, where one exists, the command that fixes it."""

import sys
from collections.abc import Iterable

from harness_core.spelling import nearest


class HarnessError(Exception):
    """Something failed. `code` names the kind in JSON; `exit_status` is what the command exits with."""

    code = "failed"
    exit_status = 1

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(f"{message}\n{fix}" if fix else message)
        self.message = message
        self.fix = fix


class UsageError(HarnessError):
    """The request itself is wrong."""

    code = "invalid"
    exit_status = 2


class NotFound(HarnessError):
    """Nothing has that name."""

    code = "not_found"

    @classmethod
    def among(cls, what: str, name: str, known: Iterable[str], fix: str | None = None) -> NotFound:
        """The error for `name`, suggesting the nearest of `known`."""
        near = nearest(name := name[:200], known)
        return cls(f"There is no {what} {name!r}." + (f" Did you mean {near!r}?" if near else ""), fix)


class Conflict(HarnessError):
    """The request clashes with what is there, or with what someone else is doing."""

    code = "conflict"


class Refused(HarnessError):
    """The request is understood and not allowed."""

    code = "refused"


class StorageError(HarnessError):
    """A stored file is damaged, too new, or cannot be written."""

    code = "storage"


class PluginError(HarnessError):
    """A plugin is malformed, or its code failed."""

    code = "plugin"


class Stopped(HarnessError):
    """A plugin or a limit ended the turn, or kept it from starting."""

    code = "stopped"
    exit_status = 3


class Interrupted(HarnessError):
    """The person or the application ended the turn."""

    code = "interrupted"
    exit_status = 130


def not_unicode(error: UnicodeEncodeError) -> UsageError:
    """Python lets bytes that are not UTF-8 into an argument or a file's name. They show once the text is stored."""
    return UsageError(
        f"{error.object[max(error.start - 40, 0) : error.start + 40]!r} is not valid {error.encoding} text."
    )


def log_current(what: str) -> None:
    """Log the exception that is being handled. One of ours, such as a full disk, needs no traceback."""
    import logging

    if isinstance(error := sys.exception(), HarnessError):
        logging.getLogger("harness").error("%s: %s", what, error.message)
    else:
        logging.getLogger("harness").exception(what)
