"""Starting a Python that has seen nothing of the host: not its environment, its folder or its site packages."""

import marshal
import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from harness_core.worker.confine.bounds import ORDERS, PREFIX, Bounds

_PACKAGES = ("harness_core", "hookspecs", "pluggy", "msgspec", "fastjsonschema")


class Program(NamedTuple):
    argv: list[str]
    env: dict[str, str]


@cache
def package_paths() -> dict[str, Path]:
    """The folder or the file of each package that the clean process needs."""
    origins = {spec.name: Path(spec.origin) for spec in map(find_spec, _PACKAGES) if spec and spec.origin}
    return {name: origin.parent if origin.stem == "__init__" else origin for name, origin in origins.items()}


def clean_python(role: str, *words: str) -> list[str]:
    """The command that runs `worker/boot.py` in one of its roles."""
    folders = "\n".join(dict.fromkeys(os.path.realpath(path.parent) for path in package_paths().values()))
    _leave_bytecode()
    boot = os.path.realpath(package_paths()["harness_core"] / "worker/boot.py")
    return [sys.executable, "-I", "-S", "-u", "-X", "utf8", boot, folders, role, *words]


@cache
def _leave_bytecode() -> None:
    """uv installs none, and a sandbox cannot write its own, so it would compile its code again at every start."""
    for name in ("reaper", "append_only"):
        spec = find_spec(f"harness_core.worker.confine.{name}")
        if spec and spec.cached and not (sys.dont_write_bytecode or os.path.exists(spec.cached)):
            import_module(spec.name)


def kept_command(argv: Sequence[str], env: Mapping[str, str], bounds: Bounds | None = None) -> Program:
    """A program under a reaper, which ends all that it started on SIGTERM or when this process, its parent, dies."""
    orders = marshal.dumps((os.getpid(), bounds and tuple(bounds))).hex()
    variables = {PREFIX + name: value for name, value in env.items()}
    return Program(clean_python("program", *argv), {ORDERS: orders, **variables})
