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

from .answer import HookAnswer, HookFailed, read_verdict
from .command import run
from .handler import Handler

_JUDGE = (
    'You judge one event of a coding agent by the rule that you are given. Reply only with JSON: {"ok": true} if the '
    'agent may go ahead, or {"ok": false, "reason": "…"}. Add "impossible": true if the rule can never be met.'
)


class CommandRunner:
    """Runs hooks. Scripts tell a plugin's from a working folder's by whether `CLAUDE_PLUGIN_ROOT` is set."""

    def __init__(self, is_plugin: bool) -> None:
        self._root = {"CLAUDE_PLUGIN_ROOT": os.environ["HARNESS_PLUGIN_ROOT"]} if is_plugin else {}
        self.late: list[HookAnswer] = []
        """What hooks in the background have said, and nobody has yet read."""
        self.questions: list[str] = []
        """What prompt hooks are asking the model now, which is no prompt of the person's."""

    def answers(self, handlers: Sequence[Handler], ctx: Context, /, **fields: Any) -> dict[Handler, HookAnswer]:
        """Each hook's answer, in their order. If one that guards fails, this raises."""
        if not handlers:
            return {}
        payload = {
            "session_id": ctx.session_id,
            "transcript_path": str(self._transcript(None)),
            "cwd": str(ctx.cwd),
            "permission_mode": "default",
        }
        settings = {name: _text(value) for name, value in ctx.settings.items() if value is not None}
        commands = [handler for handler in handlers if handler.type == "command"]
        faults = {handler: _script_fault(handler, ctx) for handler in commands}
        attempt = partial(_attempt, faults, payload=payload | fields, places=self._places(ctx), settings=settings)
        waited_for = [handler for handler in commands if not handler.background or handler.event == "SessionEnd"]
        for handler in set(commands).difference(waited_for):
            threading.Thread(target=self._in_background, args=(attempt, handler), daemon=True).start()
        with ThreadPoolExecutor(8) as pool:
            outcomes = dict(zip(waited_for, (pool.map if waited_for[1:] else map)(attempt, waited_for), strict=True))
        outcomes |= {each: self._verdict(each, payload | fields, ctx) for each in handlers if each.type == "prompt"}
        for handler, outcome in outcomes.items():
            if isinstance(outcome, HookFailed) and handler.guards:
                tell(ctx, faults.get(handler))
                raise outcome
        answers = {handler: _lenient(outcome) for handler, outcome in outcomes.items()}
        for answer in answers.values():
            tell(ctx, answer.message)
        return answers

    def record(self, role: str, content: str | dict[str, Any], agent_id: str | None = None) -> str:
        """Add to a transcript that hooks are pointed to, and give its path. The harness's own is out of their reach."""
        if role == "assistant" and isinstance(content, str):
            content = {"type": "text", "text": content}
        line = {"type": role, "message": {"role": role, "content": content if isinstance(content, str) else [content]}}
        with (path := self._transcript(agent_id)).open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")
        return str(path)

    def exports(self) -> str:
        """What hooks have written to CLAUDE_ENV_FILE."""
        path = self._folder / "environment.sh"
        return path.read_text(errors="replace").strip() if path.is_file() else ""

    def _verdict(self, handler: Handler, payload: Mapping[str, Any], ctx: Context) -> HookAnswer | HookFailed:
        given = json.dumps({**payload, "hook_event_name": handler.event}, ensure_ascii=False)
        prompt = handler.command if "$ARGUMENTS" in handler.command else f"{handler.command}\n\n$ARGUMENTS"
        self.questions.append(question := prompt.replace("$ARGUMENTS", given))
        try:
            return read_verdict(handler, ctx.run(question, system=_JUDGE, tools=[]))
        except (HookFailed, ToolError) as error:
            return HookFailed(f"A {handler.event} prompt hook failed: {error}")
        finally:
            self.questions.remove(question)

    def _transcript(self, agent_id: str | None) -> Path:
        (path := self._folder / f"{agent_id or 'transcript'}.jsonl").touch()
        return path

    @cached_property
    def _folder(self) -> Path:
        return Path(mkdtemp())

    def _places(self, ctx: Context) -> dict[str, str]:
        return {
            **self._root,
            "CLAUDECODE": "1",  # some hooks do nothing unless they recognise the agent
            "CLAUDE_PLUGIN_DATA": str(ctx.data_dir),
            "CLAUDE_CONFIG_DIR": str(ctx.data_dir),
            "CLAUDE_PROJECT_DIR": os.environ.get("HARNESS_PROJECT") or str(ctx.cwd),
            "CLAUDE_SESSION_ID": ctx.session_id or "",
            "CLAUDE_CODE_SESSION_ID": ctx.session_id or "",
            "CLAUDE_ENV_FILE": str(self._folder / "environment.sh"),
        }

    def _in_background(self, attempt: Callable[[Handler], HookAnswer | HookFailed], handler: Handler) -> None:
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


def _attempt(faults: Mapping[Handler, str | None], handler: Handler, **surroundings: Any) -> HookAnswer | HookFailed:
    if fault := faults[handler]:
        return HookFailed(f"A {handler.event} hook did not run. {fault}")
    try:
        return run(handler, **surroundings)
    except HookFailed as error:
        return HookFailed(f"The {handler.event} hook `{handler.line[:200]}` {error}")


def _lenient(outcome: HookAnswer | HookFailed) -> HookAnswer:
    return HookAnswer(message=str(outcome), failed=True) if isinstance(outcome, HookFailed) else outcome


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
