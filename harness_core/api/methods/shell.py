"""`shell.…`: a command of the person's own, as `!command` in the terminal runs it."""

import codecs
import os
import select
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.request import in_project, working_folder
from harness_core.agent.sessions import Sessions, check_owner
from harness_core.agent.steering import steer
from harness_core.api.table import method
from harness_core.cancel import CancelToken
from harness_core.errors import UsageError
from harness_core.host.command_output import without_controls
from harness_core.host.features import FeatureHooks
from harness_core.host.shell import SessionShell
from harness_core.redaction import Redactor
from harness_core.sandbox import process
from harness_core.storage.names import now
from hookspecs import Caller
from hookspecs.frozen import Frozen

MAX_KEPT = 30_000
"""Characters, from the end of the output."""
_TICK_MS = 100


class ShellResult(Frozen, frozen=True):
    """`output` has both streams. With `is_cut`, it is only their last lines."""

    status: int
    output: str
    is_cut: bool


class ShellMethods:
    def __init__(self, catalog: SessionCatalog, sessions: Sessions, features: FeatureHooks) -> None:
        self._sessions = sessions
        self._catalog = catalog
        self._features = features

    def has_jobs(self, session_id: str) -> bool:
        """Whether a command of the agent's may still be running, which `sessions.end` would end."""
        shell: SessionShell | None = self._sessions.resources(session_id).find(SessionShell)
        return bool(shell and shell.has_jobs())

    @method
    def run(
        self,
        command: str,
        *,
        cwd: str | Path | None = None,
        session_id: str | None = None,
        caller: Caller | None = None,
        on_output: Callable[[str], object] | None = None,
        cancel: CancelToken | None = None,
    ) -> ShellResult:
        """Run a command as the person: in their shell, with no input, no sandbox and no gate.

        With a `session_id`, the model is told of it with its next request, as with a steering message from "shell".
        """
        if not command.strip() or "\0" in command:
            raise UsageError("The command is empty, or holds a NUL character.")
        folder, shell, cancel = working_folder(cwd), os.environ.get("SHELL") or "/bin/sh", cancel or CancelToken()
        if session_id:
            self._admit(session_id, folder, in_project(caller, folder))
        try:
            running = process.start([shell, "-c", command], cwd=folder, env=None, stderr=subprocess.STDOUT)
        except OSError as error:
            raise UsageError(f"Cannot start {shell}: {error.strerror}.") from error
        output, is_cut = "", False
        with running:
            try:
                for piece in _printed(running, cancel):
                    if on_output:
                        on_output(piece)
                    if len(output := output + piece) > MAX_KEPT:
                        output, is_cut = output[-MAX_KEPT:], True
            finally:
                process.kill(running)
        status = running.returncode if running.returncode >= 0 else 128 - running.returncode
        if is_cut:  # half a secret would not be recognised
            output = output.partition("\n")[2]
        result = ShellResult(status, without_controls(output), is_cut)
        if session_id:
            steer(self._features.steering_queue(), session_id, _told(command, result), (), "shell")
        return result

    def _admit(self, session_id: str, folder: Path, caller: Caller) -> None:
        if session := self._catalog.get(session_id):
            check_owner(session_id, caller, session.caller)
        else:
            self._catalog.save(SessionFile(session_id, now(), now(), cwd=str(folder), caller=caller))


def _printed(running: subprocess.Popen[bytes], cancel: CancelToken) -> Iterator[str]:
    """Until it has ended or is cancelled. A job that it leaves behind may hold the pipe open, and is not waited for."""
    assert running.stdout
    pipe, decoder = running.stdout.fileno(), codecs.getincrementaldecoder("utf-8")("replace")
    poll, tick = select.poll(), _TICK_MS
    poll.register(pipe, select.POLLIN)
    while not cancel.cancelled:
        has_ended = running.poll() is not None
        if poll.poll(0 if has_ended else tick):
            if not (block := os.read(pipe, 1 << 20)):
                poll.unregister(pipe)
                tick = 5  # its end is near
            yield decoder.decode(block, final=not block)
        if has_ended:
            return


def _told(command: str, result: ShellResult) -> str:
    """The command had the person's whole environment, of which the session's redactor knows little."""
    redactor = Redactor()
    redactor.add_environment(os.environ)
    output = "[…]\n" * result.is_cut + result.output.rstrip()
    return redactor.text(f"The person ran a command, which exited with {result.status}.\n$ {command}\n{output}")
