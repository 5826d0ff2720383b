"""Completing `/commands` and `@files`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import chain, islice
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from harness_core.display.safe import one_line, printable
from harness_core.storage.walk import is_folder, repository_of, walk

_MAX_FILES = 500_000
_MAX_SHOWN = 50


class Completions(Completer):
    """What Tab offers: the commands that it was last given, and the working folder's files."""

    def __init__(self) -> None:
        self.commands: Mapping[str, str] = {}
        """Each one's description, by its name."""
        self.last_asked = ""
        """The text before the cursor, when completions were last sought."""
        self._files: _ProjectFiles | None = None

    def forget_files(self) -> None:
        self._files = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        self.last_asked = document.text_before_cursor
        if match := re.fullmatch(r"/([^\s/]*)", document.text_before_cursor):
            yield from self._commands(match[1].lower(), -len(match[0]))
        elif match := re.search(r"(?<!\S)@(\S*)$", document.current_line_before_cursor[-500:]):
            for path in self._paths(match[1]):
                yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(match[0]), printable(path))

    def _commands(self, typed: str, start: int) -> Iterator[Completion]:
        found = [item for item in self.commands.items() if typed in item[0].lower()]
        for name, about in sorted(found, key=lambda item: not item[0].lower().startswith(typed)):
            yield Completion(f"/{name}", start, one_line(f"/{name}"), one_line(about[:200]))

    def _paths(self, typed: str) -> list[str]:
        try:
            if typed.startswith(("/", "~", "./", "../")):
                return _in_folder(typed)
            files = self._files = self._files or _ProjectFiles()
        except OSError, ValueError:
            return []
        return files.best_for(typed.lower())


def is_unfinished(document: Document, offered: Sequence[Completion]) -> bool:
    """Whether the word at the cursor names nothing as it stands, and is the start of the first name that is offered."""
    word = document.get_word_before_cursor(WORD=True)
    typed, first = word[1:].lower(), offered[0].text[1:].strip('"').lower()
    if word.startswith("/"):
        is_whole = any(one.text[1:].lower() == typed for one in offered) or os.path.lexists(word)
    else:
        is_whole = os.path.lexists(os.path.expanduser(word[1:]))
    return bool(typed) and not is_whole and (first.startswith(typed) or _name_of(first).startswith(typed))


class _ProjectFiles:
    """What git would see below the working folder, the least deep first."""

    def __init__(self) -> None:
        folder = Path.cwd()
        top, start = repository_of(folder), len(str(folder).rstrip("/")) + 1
        found = walk(str(folder), lambda entry: False if entry.name == ".git" else None, str(top) if top else None)
        paths = [entry.path[start:] + "/" * entry.is_dir(follow_symlinks=False) for entry in islice(found, _MAX_FILES)]
        paths.sort(key=lambda path: (path.count("/", 0, -1), path.lower()))
        self._paths = [(path, path.lower()) for path in paths]

    def best_for(self, typed: str) -> list[str]:
        """First the names that start with it, then the names and the paths that hold it, then any with its letters."""
        holding = [(path, _name_of(lower)) for path, lower in self._paths if typed in lower]
        # Each step excludes the letter that ends it, so nothing backtracks.
        letters = re.compile("".join(f"[^{re.escape(one)}]*+{re.escape(one)}" for one in typed))
        ranked = chain(
            (path for path, name in holding if name.startswith(typed)),
            (path for path, name in holding if name.find(typed) > 0),
            (path for path, name in holding if typed not in name),
            (path for path, lower in self._paths if typed not in lower and letters.match(lower)),
        )
        return list(islice(ranked, _MAX_SHOWN))


def _name_of(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _in_folder(typed: str) -> list[str]:
    folder, start = os.path.split(typed)
    with os.scandir(os.path.expanduser(folder)) as entries:
        names = [entry.name + "/" * is_folder(entry) for entry in entries if entry.name.startswith(start)]
    return [os.path.join(folder, name) for name in nsmallest(_MAX_SHOWN, names)]
