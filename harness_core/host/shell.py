"""The agent's shell commands."""

import codecs
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from harness_core.host.context import CallContext
from harness_core.host.features import ShellAccess
from harness_core.host.outputs import folder_for
from harness_core.sandbox.credentials import shareable_environment
from harness_core.sandbox.interpreter import Program, kept_command
from harness_core.sandbox.shell_confinement import confined_shell
from harness_core.storage.roots import Roots
from hookspecs import ToolError

_KEPT = 4 << 20
"""Of what a command prints between two reads, this many bytes are kept from each end."""


class ShellProcess:
    """`keys` names the variables that the harness has read credentials from."""

    def __init__(
        self,
        command: str,
        given: Sequence[ShellAccess],
        roots: Roots,
        context: CallContext,
        keys: Collection[str],
        *,
        confined: bool,
    ) -> None:
        added = {name: value for access in reversed(given) for name, value in access.variables.items()}
        env, cwd = shareable_environment(keys) | added, context.cwd or Path.cwd()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._output = bytearray()
        self._dropped = 0
        self._status: int | None = None
        self._lock = threading.Lock()
        self._exited = threading.Event()
        self._reader = threading.Thread(target=self._collect, name="shell output", daemon=True)
        self._running = context.resources.keep("shells", set[ShellProcess], _kill_all)
        statuses, status = os.pipe()
        started: SimpleQueue[Exception | None] = SimpleQueue()
        try:
            if confined:
                launch = confined_shell(command, env, status, roots, cwd, _shown(given, roots, context))
            else:
                launch = kept_command(["bash", "-c", command], env, status=status)
            run = partial(self._run, launch, cwd, status, statuses, started.put)
            threading.Thread(target=run, name="shell", daemon=True).start()
            if error := started.get():
                raise error
        except (OSError, ValueError) as error:
            os.close(statuses)
            raise ToolError(f"Cannot start the command: {error}") from error
        finally:
            os.close(status)

    def wait(self, timeout: float) -> int | None:
        return self._status if self._exited.wait(timeout) else None

    def read(self) -> str:
        with self._lock:
            output, dropped, self._output, self._dropped = self._output, self._dropped, bytearray(), 0
        if dropped:
            output[_KEPT:_KEPT] = f"\n[{dropped:,} bytes were dropped here]\n".encode()
        return self._decoder.decode(output, final=self._exited.is_set())

    def kill(self) -> None:
        """Its keeper ends all that the command started, even what has left the group."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        # bubblewrap that is ended in its first moments leaves a child that does not yet know to die with it.
        if self._process.returncode is None or not self._exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._reader.join(1)

    def _run(
        self, launch: Program, cwd: Path, status: int, statuses: int, report: Callable[[Exception | None], None]
    ) -> None:
        """bubblewrap dies with the thread that started it, so this one starts the command and stays to its end."""
        try:
            self._process = subprocess.Popen(
                launch.argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env=launch.env,
                pass_fds=[status],
                start_new_session=True,
            )
        except Exception as error:
            return report(error)
        self._reader.start()
        self._running.add(self)
        report(None)
        with open(statuses, "rb") as lines:
            told = next((line for line in lines if line.strip().isdigit()), None)
        code = int(told) if told else self._process.wait()
        self._status = code if code >= 0 else 128 - code
        self._reader.join(0.2)  # a job that it left behind may hold the pipe open
        self._exited.set()
        self._process.wait()
        return self._running.discard(self)

    def _collect(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while block := os.read(pipe.fileno(), 1 << 16):
                with self._lock:
                    self._output += block
                    if (excess := len(self._output) - 2 * _KEPT) > _KEPT:
                        del self._output[_KEPT : _KEPT + excess]
                        self._dropped += excess


def _shown(given: Sequence[ShellAccess], roots: Roots, context: CallContext) -> list[Path]:
    """Of the harness's own files: the session's sockets, and the long outputs that were kept for it."""
    outputs = context.resources.keep("shell outputs", set[Path])
    outputs.add(folder_for(roots, context))
    return [*(path for access in given for path in access.sockets), *outputs]


def _kill_all(processes: set[ShellProcess]) -> None:
    for process in list(processes):
        process.kill()
