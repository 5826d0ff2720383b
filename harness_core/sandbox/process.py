"""Running the programs that fetch files: git, npm and uv."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness_core.errors import HarnessError


class Finished(NamedTuple):
    status: int
    output: str
    complaint: str
    """Its standard error, without the password of any address in it."""


def run_program(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str] | None,
    error: type[HarnessError],
    *,
    minutes: int,
    input: str = "",
) -> Finished:
    """`error` is raised if it cannot start, or does not finish in time."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, cwd=cwd, env=env, input=os.fsencode(input), capture_output=True, timeout=minutes * 60
        )
    except FileNotFoundError as cause:
        raise error(
            f"{name} is not installed, and this source needs it." if cause.filename == command[0] else f"{cause}."
        ) from cause
    except subprocess.TimeoutExpired as cause:
        raise error(f"{name} did not finish within {minutes} minutes.") from cause
    return Finished(
        done.returncode, os.fsdecode(done.stdout), without_credentials(done.stderr.decode(errors="replace").strip())
    )


def without_credentials(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)
