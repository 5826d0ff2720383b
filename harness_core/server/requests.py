"""A host's request, and the error that it may get."""

import sys
from typing import Any, Literal

import msgspec

from harness_core.errors import HarnessError, UsageError
from hookspecs.text import well_formed


class Request(msgspec.Struct, forbid_unknown_fields=True):
    v: Literal[1]
    id: int | str
    method: str
    params: dict[str, Any] | None = None


class Busy(HarnessError):
    """Too many requests are waiting."""

    code = "busy"


def request_in(message: dict[str, Any]) -> Request:
    try:
        return msgspec.convert(message, Request)
    except msgspec.ValidationError as error:
        raise UsageError(f'A request is {{"v": 1, "id": …, "method": …, "params": {{…}}}}: {error}.') from error


def error_for(id: object, error: Exception, *, debug: bool = False) -> dict[str, Any]:
    if isinstance(error, HarnessError):
        code, message, fix = error.code, error.message, error.fix
    elif isinstance(error, OSError):
        code, message, fix = "failed", str(error), None
    else:
        code, message, fix = "internal", f"Unexpected error: {error!r}", "For a traceback, run: harness --debug serve"
        if debug:
            sys.excepthook(type(error), error, error.__traceback__)
    body = {"code": code, "message": _encodable(message), "fix": fix and _encodable(fix)}
    return {"v": 1, "id": id if type(id) in (int, str) else None, "error": body}


def _encodable(text: str) -> str:
    return well_formed(text)
