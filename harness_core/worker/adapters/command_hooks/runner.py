"""Running the command hooks of one event, side by side, in the surroundings that they expect."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from hookspecs import Context, ToolError

from .answer import HookAnswer, HookFailed, read_answer, read_verdict
from .handler import Handler
from .quoting import with_places, with_places_in_script

_JUDGE = (
    'You judge one event of a coding agent by the rule that you are given. Reply only with JSON: {"ok": true} if the '
    'agent may go ahead, or {"ok": false, "reason": "…"}. Add "impossible": true if the rule can never be met.'
)


class CommandRunner:
    def __init__(self, is_plugin: bool) -> None:
        """Scripts tell a plugin's hooks from a working folder's by whether `CLAUDE_PLUGIN_ROOT` is set."""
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

    def record(self, role: str, text: str, agent_id: str | None = None) -> str:
        """Add to a transcript that hooks are pointed to, and give its path. The harness's own is out of their reach."""
        content = text if role == "user" else [{"type": "text", "text": text}]
        line = {"type": role, "message": {"role": role, "content": content}}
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
            "CLAUDE_PLUGIN_DATA": str(ctx.data_dir),
            "CLAUDE_CONFIG_DIR": str(ctx.data_dir),
            "CLAUDE_PROJECT_DIR": os.environ.get("HARNESS_PROJECT") or str(ctx.cwd),
            "CLAUDE_SESSION_ID": ctx.session_id or "",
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


MAX_OUTPUT = 16 << 20

# On Linux the host finds a worker's processes wherever they are. Elsewhere they must stay in the worker's group.
_OWN_GROUP = sys.platform == "linux"
_VARIABLE = re.compile(r"\$\{([\w.-]+)\}")


def run(
    handler: Handler, payload: Mapping[str, Any], places: Mapping[str, str], settings: Mapping[str, str]
) -> HookAnswer:
    """Give a command its input and read its answer, or raise `HookFailed`."""
    options = {f"CLAUDE_PLUGIN_OPTION_{name.upper()}": value for name, value in settings.items()}
    payload = {**payload, "hook_event_name": handler.event}
    if handler.scope:
        places = {**places, "CLAUDE_SKILL_DIR": str(Path(os.environ["HARNESS_PLUGIN_ROOT"], handler.folder))}
    line = json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
    stdin, feed = os.pipe()  # given a file, Node closes it once it is read, and may then abort
    threading.Thread(target=_feed, args=(feed, line), daemon=True).start()
    try:
        process = subprocess.Popen(
            _words(handler, places, settings),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=places["CLAUDE_PROJECT_DIR"],
            env={**os.environ, **options, **places},
            process_group=0 if _OWN_GROUP else None,
        )
    except (OSError, ValueError) as error:
        raise HookFailed(f"could not start: {error}") from error
    finally:
        os.close(stdin)
    deadline = time.monotonic() + handler.timeout
    with process:
        try:
            stdout, stderr = _output(process, deadline)
            return read_answer(handler, process.wait(max(deadline - time.monotonic(), 0.01)), stdout, stderr)
        except TimeoutError, subprocess.TimeoutExpired:
            raise HookFailed(f"timed out after {handler.timeout:g} s and was killed") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    (os.killpg if _OWN_GROUP else os.kill)(process.pid, signal.SIGKILL)


def _feed(descriptor: int, line: bytes) -> None:
    with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(line)


def _words(handler: Handler, places: Mapping[str, str], settings: Mapping[str, str]) -> list[str]:
    if handler.args is None:
        return [shutil.which(handler.shell) or "sh", "-c", with_places(handler.command, places)]
    values = {**places, **{f"user_config.{name}": value for name, value in settings.items()}}
    words = with_places_in_script((handler.command, *handler.args), places)
    return [_VARIABLE.sub(lambda match: values.get(match[1], match[0]), word) for word in words]


def _output(process: subprocess.Popen[bytes], deadline: float) -> list[str]:
    """All that it prints until it ends. What it leaves in the background may hold the pipes for much longer."""
    printed = {pipe.fileno(): bytearray() for pipe in (process.stdout, process.stderr) if pipe}
    open_pipes = set(printed)
    while open_pipes:
        ended = process.poll() is not None
        ready = select.select(open_pipes, [], [], 0 if ended else 0.02)[0]
        if ended and not ready:
            break
        for pipe in ready:
            printed[pipe] += (piece := os.read(pipe, 1 << 16))
            if not piece:
                open_pipes.remove(pipe)
            if len(printed[pipe]) > MAX_OUTPUT:
                raise HookFailed(f"printed more than {MAX_OUTPUT >> 20} MiB")
        if not ended and time.monotonic() > deadline:
            raise TimeoutError
    return [content.decode("utf-8-sig", "replace") for content in printed.values()]
