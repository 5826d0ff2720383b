"""The programs of a plugin's dependencies, such as `mypy`.

They name this machine's interpreter, so they cannot be among the files that are hashed. They are written anew, into
the temporary folder of each process that may run them.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from shlex import join, quote

from harness_core.sandbox.interpreter import package_paths
from harness_core.storage.files import storing
from harness_core.worker.contract import RESERVED

_SCRIPTS = re.compile(r"^\[(?:console|gui)_scripts\]\s*$((?:\n(?!\[).*)*)", re.MULTILINE)
_ENTRY = re.compile(r"^[ \t]*(\w[\w.+-]*)\s*=\s*([\w.]+)\s*:\s*([\w.]+)", re.MULTILINE)
_CALL = "import pkgutil, sys; sys.argv[0] = {!r}; sys.exit(pkgutil.resolve_name({!r})())"


def write(folder: Path, import_paths: Sequence[str]) -> tuple[str, str]:
    """Give the folder for PATH, and a Python that imports what the plugin does. That one is not on PATH."""
    programs, provided, python = folder / "bin", folder / "provided", folder / "python"
    search_path = os.pathsep.join([str(provided), *import_paths])
    with storing(folder):
        for each in (folder.parent, folder, programs, provided):
            each.mkdir(0o700, parents=True, exist_ok=True)
        for name in RESERVED:
            (provided / name).symlink_to(package_paths()[name])
        _script(python, f"export PYTHONPATH={quote(search_path)}\nexec {quote(sys.executable)} -S -B")
        for name, words in (found for path in import_paths for found in _programs(Path(path))):
            _script(programs / name, f"exec {join([str(python), '-P', *words])}")
    return str(programs), str(python)


def _programs(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Each one's name, with Python's arguments for it: the scripts that wheels ship, and their entry points."""
    for script in filter(Path.is_file, folder.glob("bin/*")):
        with open(script, "rb") as file:
            if file.readline(100) == b"#!/usr/bin/env python3\n":
                yield script.name, [str(script)]
    for listing in filter(Path.is_file, folder.glob("*.dist-info/entry_points.txt")):
        for name, module, function in _ENTRY.findall("".join(_SCRIPTS.findall(listing.read_text(errors="replace")))):
            yield name, ["-c", _CALL.format(name, f"{module}:{function}")]


def _script(path: Path, command: str) -> None:
    path.write_text(f'#!/bin/sh\n{command} "$@"\n')
    path.chmod(0o700)
