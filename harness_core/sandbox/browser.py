"""The person's browser. `webbrowser` runs what it finds on PATH, so it gets a process with the trusted one."""

import subprocess
import threading

from harness_core.sandbox import process
from hookspecs.programs import trusted_python


def is_installed() -> bool:
    return _call("webbrowser.get()", subprocess.DEVNULL).wait() == 0


def open_page(url: str) -> None:
    """Open it without waiting, since a browser may not return until it is closed."""
    threading.Thread(target=_call(f"webbrowser.open({url!a})", None).wait, daemon=True).start()


def _call(code: str, streams: int | None) -> subprocess.Popen[bytes]:
    command, env = trusted_python("-c", f"import webbrowser; {code}")
    return process.start(command, cwd="/", env=env, stdin=streams, stdout=streams, stderr=streams, own_group=False)
