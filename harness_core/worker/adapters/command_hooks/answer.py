"""What a command hook said, by its exit status and its JSON."""

import json
import re
import signal
from typing import Any

from hookspecs.frozen import Frozen
from hookspecs.text import well_formed

from .handler import Handler

MAX_TEXT = 10_000
_WITH_PLAIN_CONTEXT = ("UserPromptSubmit", "UserPromptExpansion", "SessionStart", "PostModelSwitch", "PreCompact")
_IN_BACKGROUND = re.compile(r'\A\{\s*"async"\s*:\s*true\b[^{}]*\}\n(?=\s*\S)')
"""A first line with which a hook asks not to be waited for. Its answer follows."""
_REFUSES = r"(?i)(?:decision|behavior)\W?\s*:\s*\W?(?:deny|block|ask|defer)|continue\W?\s*:\s*false"
"""A script that pastes a command into its JSON would lose its refusal to any command with a quote in it."""


class HookFailed(Exception):
    """A command gave no answer: it could not start, was killed, or ran out of time."""


class HookAnswer(Frozen, frozen=True):
    """An `allow` has no field here, because it grants nothing."""

    block: str | None = None
    ask: str | None = None
    halt: str | None = None
    """Why the whole run should stop."""
    context: str = ""
    message: str = ""
    """For the person."""
    input: dict[str, Any] | None = None
    output: Any = None
    failed: bool = False


def read_answer(handler: Handler, status: int, stdout: str, stderr: str) -> HookAnswer:
    complaint = _text(stderr)
    said = _json(stdout := _IN_BACKGROUND.sub("", stdout))
    # With 126 and 127 the shell says that it could not start the command, and from 129 that a signal ended it.
    if not 0 <= status < 126 or (status not in (0, 2) and handler.on_failure == "block"):
        how = f"died ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
        raise HookFailed(how + (f": {complaint}" if complaint else ""))
    if status == 2 and handler.async_rewake:
        return HookAnswer(context=complaint or _text(stdout))
    blocks = status == 2 and handler.event != "PermissionRequest"
    if said is None:
        is_context = status == 0 and handler.event in _WITH_PLAIN_CONTEXT
        may_be_json = stdout.lstrip().startswith("{") if is_context else "{" in stdout
        if may_be_json and not blocks and re.search(_REFUSES, stdout):
            raise HookFailed(f"seems to refuse, in output that is not valid JSON: {_text(stdout)[:200]}")
        answer = HookAnswer(context=_text(stdout) if is_context else "")
        if status not in (0, 2):
            return _after_error(handler, status, complaint)
    else:
        answer = _of_json(said)
    return answer.replace(block=answer.block or complaint or "A hook blocked this.") if blocks else answer


def _after_error(handler: Handler, status: int, complaint: str) -> HookAnswer:
    """The answer for a status other than 0 or 2. A guard may have crashed, so a call asks and a prompt is refused.

    With nothing on standard error, the status is taken for a false test, as in `grep -q … && exit 2`, and passes.
    """
    ended = f"A {handler.event} hook ended with status {status}"
    if not (handler.guards and complaint) or handler.event == "PostToolUse" or handler.on_failure == "continue":
        return HookAnswer(message=f"{ended}, which blocks nothing. {complaint}", failed=True)
    reason = f"{ended}: {complaint}"
    if handler.event.startswith("UserPrompt"):
        return HookAnswer(block=reason, failed=True)
    return HookAnswer(ask=reason, failed=True)


def read_verdict(handler: Handler, reply: str) -> HookAnswer:
    """What the model said to a prompt hook. It may have put its JSON in a code block."""
    said = _json(reply[reply.find("{") : reply.rfind("}") + 1]) or {}
    if not isinstance(said.get("ok"), bool):
        raise HookFailed(f"the model gave no verdict, and said: {_text(reply)[:200]}")
    if said["ok"] or (said.get("impossible") is True and handler.event in ("Stop", "SubagentStop")):
        return HookAnswer()
    return HookAnswer(block=_text(said.get("reason")) or "A hook blocked this.")


def _of_json(said: dict[str, Any]) -> HookAnswer:
    specific = said["hookSpecificOutput"] if isinstance(said.get("hookSpecificOutput"), dict) else {}
    request = specific["decision"] if isinstance(specific.get("decision"), dict) else {}
    verdicts = specific.get("permissionDecision"), said.get("decision"), request.get("behavior")
    decisions = {_text(verdict).lower() for verdict in verdicts}
    reason = _text(specific.get("permissionDecisionReason") or said.get("reason") or request.get("message"))
    halts = said.get("continue") is False or ("deny" in decisions and request.get("interrupt") is True)
    if not isinstance(updated := specific.get("updatedInput"), dict | None):
        raise HookFailed("gave an updatedInput that is not an object")
    return HookAnswer(
        block=reason or "A hook blocked this." if decisions & {"deny", "block"} else None,
        ask=reason or "A hook asks for approval." if decisions & {"ask", "defer"} else None,
        halt=_text(said.get("stopReason")) or "A hook stopped the run." if halts else None,
        context=_text(specific.get("additionalContext")),
        message=_text(said.get("systemMessage")),
        input=updated,
        output=specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput")),
    )


def _json(stdout: str) -> dict[str, Any] | None:
    try:
        said: dict[str, Any] | None = json.loads(stdout, strict=False) if stdout.lstrip().startswith("{") else None
    except ValueError, RecursionError:
        return None
    return said


def _text(value: object) -> str:
    return well_formed(value.strip()[:MAX_TEXT]) if isinstance(value, str) else ""
