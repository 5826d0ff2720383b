"""Running the command hooks of one event, side by side, in the surroundings that they expect."""

import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from hookspecs import Context, ToolError

from .answer import Answer, HookFailed
from .handler import Handler
from .process import run


class Runner:
    def __init__(self) -> None:
        self.late: list[Answer] = []
        """What hooks in the background have said, and nobody has yet read."""

    def answers(self, handlers: Sequence[Handler], ctx: Context, **fields: Any) -> dict[Handler, Answer]:
        """Each hook's answer, in their order. If one that guards fails, this raises."""
        if not handlers:
            return {}
        payload = {
            "session_id": ctx.session_id,
            "transcript_path": str(self._transcript),
            "cwd": str(ctx.cwd),
            "permission_mode": "default",
            "hook_event_name": handlers[0].event,
        }
        settings = {name: _text(value) for name, value in ctx.settings.items() if value is not None}
        faults = {handler: _script_fault(handler, ctx) for handler in handlers}
        attempt = partial(_attempt, faults, payload=payload | fields, places=self._places(ctx), settings=settings)
        waited_for = [handler for handler in handlers if not handler.background or handler.event == "SessionEnd"]
        for handler in set(handlers).difference(waited_for):
            threading.Thread(target=self._in_background, args=(attempt, handler), daemon=True).start()
        with ThreadPoolExecutor(8) as pool:
            outcomes = dict(zip(waited_for, (pool.map if waited_for[1:] else map)(attempt, waited_for), strict=True))
        for handler, outcome in outcomes.items():
            if isinstance(outcome, HookFailed) and handler.guards:
                tell(ctx, faults[handler])
                raise outcome
        answers = {handler: _lenient(outcome) for handler, outcome in outcomes.items()}
        for answer in answers.values():
            tell(ctx, answer.message)
        return answers

    def record(self, role: str, text: str) -> None:
        """Add to the transcript that hooks are pointed to. The harness's own record is out of a plugin's reach."""
        content = text if role == "user" else [{"type": "text", "text": text}]
        line = {"type": role, "message": {"role": role, "content": content}}
        with self._transcript.open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")

    @cached_property
    def _transcript(self) -> Path:
        (path := Path(mkdtemp(), "transcript.jsonl")).touch()
        return path

    def _places(self, ctx: Context) -> dict[str, str]:
        return {
            "CLAUDE_PLUGIN_ROOT": os.environ["HARNESS_PLUGIN_ROOT"],
            "CLAUDE_PLUGIN_DATA": str(ctx.data_dir),
            "CLAUDE_CONFIG_DIR": str(ctx.data_dir),
            "CLAUDE_PROJECT_DIR": str(ctx.cwd),
            "CLAUDE_ENV_FILE": str(self._transcript.with_name("environment")),
        }

    def _in_background(self, attempt: Callable[[Handler], Answer | HookFailed], handler: Handler) -> None:
        self.late.append(_lenient(attempt(handler)))


def tell(ctx: Context, message: str | None) -> None:
    if message:
        ctx.log(message)
        ctx.notify(message, "warning")


def _script_fault(handler: Handler, ctx: Context) -> str | None:
    """Why the hook may not run, if it names a script in the working folder that is not trusted as it is now."""
    try:
        ctx._ask("scripts.check", {"command": handler.line})
    except ToolError as error:
        return str(error).removeprefix("ctx.scripts.check: ")
    return None


def _attempt(faults: Mapping[Handler, str | None], handler: Handler, **surroundings: Any) -> Answer | HookFailed:
    if fault := faults[handler]:
        return HookFailed(f"A {handler.event} hook did not run. {fault}")
    try:
        return run(handler, **surroundings)
    except HookFailed as error:
        return HookFailed(f"The {handler.event} hook `{handler.line[:200]}` {error}")


def _lenient(outcome: Answer | HookFailed) -> Answer:
    return Answer(message=str(outcome)) if isinstance(outcome, HookFailed) else outcome


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
