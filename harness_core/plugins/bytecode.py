"""Compiling a plugin's dependencies ahead of time. A worker cannot write bytecode beside them."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness_core.errors import PluginError
from harness_core.sandbox.process import run_program
from harness_core.threads import in_thread
from hookspecs.programs import trusted_environment

_WORTHWHILE = 100_000
"""Less source than this, in bytes, compiles in about the time that checking its bytecode takes."""
_INSTALLERS = ("pip/", "setuptools/")
"""These are a third of the source that comes with `llm`, and a worker has no use for them."""


def compile_all(folder: Path, files: Iterable[str]) -> bool:
    """Compile in other processes, so that no source can exhaust this one. The result says whether it was tried."""
    sources = [path for path in files if path.endswith(".py") and "/tests/" not in path]
    sources = [path for path in sources if not (path.startswith(_INSTALLERS) or os.path.islink(f"{folder}/{path}"))]
    shares = sum(os.path.getsize(f"{folder}/{path}") for path in sources) // _WORTHWHILE
    count = min(shares, os.process_cpu_count() or 1)
    command = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "--invalidation-mode=unchecked-hash", "-i", "-"]

    def compile_share(paths: list[str]) -> None:
        with suppress(PluginError):  # what is not compiled still runs, from its source
            names = "".join(f"./{path}\n" for path in paths)
            run_program(command, folder, trusted_environment(), PluginError, minutes=5, input=names)

    for work in [in_thread(partial(compile_share, sources[at::count]), "compile") for at in range(count)]:
        work.result()
    return count > 0
