"""The one way that the host starts a process, and ends it with all that it started."""

import os
import signal
import socket
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError
from harness_core.redaction import without_credentials

_cancel: ContextVar[CancelToken | None] = ContextVar("cancel", default=None)


class Finished(NamedTuple):
    status: int
    output: str
    complaint: str
    """Its standard error, without the password of any address in it."""


def start(
    command: Sequence[str],
    *,
    cwd: Path | str,
    env: Mapping[str, str] | None,
    stdin: int | None = DEVNULL,
    stdout: int | None = PIPE,
    stderr: int | None = PIPE,
    pass_fds: Collection[int] = (),
    own_group: bool = True,
    buffered: bool = True,
) -> subprocess.Popen[bytes]:
    """With its `own_group`, the person's Ctrl-C does not reach it, and it cannot ask at their terminal."""
    return subprocess.Popen(
        command,
        bufsize=-1 if buffered else 0,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        cwd=cwd,
        env=env,
        pass_fds=pass_fds,
        start_new_session=own_group,
    )


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Our end and another process's. That one blocks, whatever default timeout the application has set."""
    ours, theirs = socket.socketpair()
    os.set_blocking(theirs.fileno(), True)
    return ours, theirs


def kill(process: subprocess.Popen[bytes], *, grace: float = 0) -> None:
    """End a process, and its group if it has its own. It is first asked to, if it has `grace` seconds for that."""
    if grace:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace)
    if process.returncode is None:  # it is not reaped, so its id is still its own
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


@contextmanager
def ended_by(cancel: CancelToken) -> Iterator[None]:
    """Inside the block, the token ends a `run_program`. The program then cannot ask at the person's terminal."""
    before = _cancel.set(cancel)
    try:
        yield
    finally:
        _cancel.reset(before)


def run_program(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str] | None,
    error: type[HarnessError],
    *,
    minutes: float,
    input: str = "",
) -> Finished:
    """Run a program such as git, npm or uv to its end. `error` is raised if it cannot start, or takes too long."""
    name, given = Path(command[0]).name, _cancel.get()
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # every status would read as 0
        raise error(f"This program ignores SIGCHLD, so it cannot learn whether {name} has failed.")
    try:
        process = start(command, cwd=cwd, env=env, stdin=PIPE, own_group=bool(given))  # else it may ask for a password
    except FileNotFoundError as cause:
        raise error(
            f"{name} is not installed, and this source needs it." if cause.filename == command[0] else f"{cause}."
        ) from cause
    cancel = given or CancelToken()
    with process, cancel.calling(lambda: kill(process)):
        try:
            output, complaint = process.communicate(os.fsencode(input), minutes * 60)
        except subprocess.TimeoutExpired as cause:
            raise error(f"{name} did not finish within {minutes:g} minutes.") from cause
        finally:
            kill(process)
    cancel.check()
    return Finished(
        process.returncode, os.fsdecode(output), without_credentials(complaint.decode(errors="replace").strip())
    )
