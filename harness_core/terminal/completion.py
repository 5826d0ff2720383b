"""Completing `/commands` and `@files`."""

import os
import re
from collections.abc import Iterator, Mapping
from heapq import nsmallest
from itertools import islice
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from harness_core.display.safe import one_line, printable
from harness_core.storage.walk import repository_of, walk

_MAX_FILES = 50_000
_MAX_SHOWN = 50


class Completions(Completer):
    """What Tab offers: the commands that it was last given, and the working folder's files."""

    def __init__(self) -> None:
        self.commands: Mapping[str, str] = {}
        self._paths: list[str] | None = None

    def offer(self, commands: Mapping[str, str]) -> None:
        """Each one's description, by its name."""
        self.commands = commands

    def forget_files(self) -> None:
        self._paths = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        if match := re.fullmatch(r"/([^\s/]*)", document.text_before_cursor):
            yield from self._commands(match[1].lower(), -len(match[0]))
        elif match := re.search(r"(?<!\S)@(\S*)$", document.current_line_before_cursor[-500:]):
            for path in self._files(match[1]):
                yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(match[0]), printable(path))

    def _commands(self, typed: str, start: int) -> Iterator[Completion]:
        found = [item for item in self.commands.items() if typed in item[0].lower()]
        for name, about in sorted(found, key=lambda item: not item[0].lower().startswith(typed)):
            yield Completion(f"/{name}", start, one_line(f"/{name}"), one_line(about[:200]))

    def _files(self, typed: str) -> list[str]:
        if typed.startswith(("/", "~", "./", "../")):
            return _in_folder(typed)
        if (paths := self._paths) is None:
            paths = self._paths = _project_files()
        # Each step excludes the letter that ends it, so nothing backtracks.
        letters = re.compile("".join(f"[^{re.escape(one)}]*+{re.escape(one)}" for one in typed.lower()))
        found = (path for path in paths if letters.match(path.lower()))
        return nsmallest(_MAX_SHOWN, found, key=lambda path: _rank(path.lower(), typed.lower()))


def _rank(path: str, typed: str) -> tuple[bool, bool, bool, int, str]:
    name = os.path.basename(path.rstrip("/"))
    return not name.startswith(typed), typed not in name, typed not in path, path.rstrip("/").count("/"), path


def _project_files() -> list[str]:
    top = repository_of(cwd := Path.cwd())
    entries = walk(str(cwd), lambda entry: False if entry.name == ".git" else None, str(top) if top else None)
    start = len(str(cwd).rstrip("/")) + 1
    return [entry.path[start:] + "/" * entry.is_dir(follow_symlinks=False) for entry in islice(entries, _MAX_FILES)]


def _in_folder(typed: str) -> list[str]:
    folder, start = os.path.split(typed)
    try:
        with os.scandir(os.path.expanduser(folder)) as entries:
            names = [entry.name + "/" * entry.is_dir() for entry in entries if entry.name.startswith(start)]
    except OSError, ValueError:
        return []
    return [os.path.join(folder, name) for name in nsmallest(_MAX_SHOWN, names)]
