"""Running one hook's command: its arguments, its input, its output and its time limit."""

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
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .answer import HookAnswer, HookFailed, read_answer
from .handler import Handler
from .quoting import with_places, with_places_in_script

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
