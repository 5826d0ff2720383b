"""Starting the server's process, and following it until it is ready. A crash in llama.cpp stays in there."""

import os
import select
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator
from importlib.util import find_spec
from typing import IO, Any, Self

import msgspec

from hookspecs import Context, Host, ModelError, ModelInfo
from hookspecs.programs import trusted_python

_TICK = 0.1


class Server:
    """llama.cpp's server for one model. It belongs to the process that made this object, and not to a forked child."""

    def __init__(self, source: str, window: int) -> None:
        self.key = os.urandom(16).hex()
        """Other users of this machine can reach the port."""
        self.info: ModelInfo | None = None
        self._config = {"source": source, "window": window, "key": self.key}
        self._process: subprocess.Popen[bytes] | None = None
        self._url = ""
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._holders = 0
        self._holding = threading.Lock()

    def hold(self) -> Self:
        with self._holding:
            self._holders += 1
        return self

    def release(self) -> None:
        if os.getpid() != self._owner:
            return
        with self._holding:
            self._holders -= 1
            if self._holders == 0 and self._process:
                _end(self._process, self._owner)

    def await_address(self, ctx: Context, host: Host) -> str:
        """Start the server unless it is running."""
        while not self._lock.acquire(blocking=False):
            host.sleep(_TICK)
        try:
            if self._process is None or self._process.poll() is not None:
                self._start(ctx, host)
            return self._url
        finally:
            self._lock.release()

    def _start(self, ctx: Context, host: Host) -> None:
        if not (find_spec("xllamacpp") and find_spec("huggingface_hub")):
            raise ModelError("local: models need the local extra. In the harness's folder, run: pip install '.[local]'")
        command, env = trusted_python("-m", f"{__package__}.serve")
        with tempfile.TemporaryFile() as log:
            pipe = subprocess.PIPE
            process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=log, env=env, start_new_session=True
            )
            end = weakref.finalize(self, _end, process, self._owner)  # a holder that is no session never lets go
            try:
                assert process.stdin and process.stdout
                process.stdin.write(msgspec.json.encode(self._config) + b"\n")
                self._follow(_reports(process.stdout, host), log, ctx)
            except BaseException:
                end()
                raise
        self._process = process

    def _follow(self, reports: Iterator[dict[str, Any]], log: IO[bytes], ctx: Context) -> None:
        for report in reports:
            if "url" in report:
                self._url, self.info = report["url"], ModelInfo(report["window"], report["sees"])
                return
            if "error" in report:
                raise ModelError(report["error"])
            ctx.progress(report["progress"], report.get("fraction"))
        log.seek(0)
        ending = "\n".join(log.read().decode(errors="replace").splitlines()[-6:])
        raise ModelError(f"llama.cpp could not load {self._config['source']}:\n{ending}")


def _reports(pipe: IO[bytes], host: Host) -> Iterator[dict[str, Any]]:
    readable = select.poll()
    readable.register(pipe, select.POLLIN)
    while True:
        host.sleep(0)
        if readable.poll(_TICK * 1000):
            if not (line := pipe.readline()):
                return
            yield msgspec.json.decode(line)


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        with process:
            process.kill()
