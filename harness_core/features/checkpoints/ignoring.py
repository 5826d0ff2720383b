"""Which untracked paths git ignores."""

import os
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from harness_core.errors import HarnessError
from harness_core.features.checkpoints.borrowed import index_and_objects
from harness_core.sandbox.places import text_of
from harness_core.sandbox.repositories import Repository

if TYPE_CHECKING:
    from harness_core.storage.globs import IgnoreFile

type _Rules = tuple[tuple[bytes, IgnoreFile], ...]


class Ignores:
    """The ignore files of a repository and of those inside it, each as it is when it is first needed."""

    def __init__(self, top: bytes) -> None:
        self._top = top
        self._rules: dict[bytes, _Rules] = {}

    def match(self, path: bytes, is_folder: bool) -> bool:
        for folder, file in self._in_force(os.path.dirname(path)):
            if (ignored := file.ignores(os.fsdecode(path[len(folder) + 1 :]) + "/" * is_folder)) is not None:
                return ignored
        return is_folder and ignores_itself(path)

    def _in_force(self, folder: bytes) -> _Rules:
        """The nearest first."""
        if folder not in self._rules:
            files = [os.fsdecode(folder + b"/.gitignore")]
            outer: _Rules = ()
            if folder == self._top or os.path.lexists(folder + b"/.git"):
                files += Repository(Path(os.fsdecode(folder)), index_and_objects(folder)[1]).ignore_files()
            else:
                outer = self._in_force(os.path.dirname(folder))
            parsed = (_parsed(text_of(file)) for file in files)
            self._rules[folder] = (*((folder, file) for file in parsed if file), *outer)
        return self._rules[folder]


@lru_cache(64)
def compile_ahead(top: bytes) -> None:
    """Compile a repository's rules while its first sandbox starts, so that the first write need not wait for that."""

    def compile() -> None:
        with suppress(HarnessError, OSError):  # that write meets the same trouble
            Ignores(top).match(top + b"/.git", False)

    threading.Thread(target=compile, name="ignore rules", daemon=True).start()


def ignores_itself(folder: bytes) -> bool:
    """As a virtual environment does, and the caches of pytest and ruff."""
    return _patterns(text_of(os.fsdecode(folder + b"/.gitignore"))) == ["*"]


def _patterns(text: str) -> list[str]:
    return [line for line in text.removeprefix("\ufeff").splitlines() if line and line[0] != "#"]


@lru_cache(64)
def _parsed(text: str) -> IgnoreFile | None:
    """None if it has only comments, as git's own `info/exclude` does."""
    if not (lines := _patterns(text)):
        return None
    from harness_core.storage.globs import IgnoreFile

    return IgnoreFile(lines)
