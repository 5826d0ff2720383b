"""Whether a command plainly deletes what no checkpoint holds: a file that git ignores, or one outside a repository."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import pairwise, takewhile
from pathlib import Path

from harness_core.features.modes.scripts import ShellState, UnknownWord, program_of, unquoted
from harness_core.storage.roots import inside

_REMOVERS = {"rm", "unlink", "shred"}
_COMPRESSORS = {"gzip", "gunzip", "bzip2", "bunzip2", "xz", "unxz"}
"""They replace a file with a new one, which a rewind would then remove."""
_RSYNC_VALUES = {"--exclude", "--include", "--exclude-from", "--include-from", "--filter", "-f", "-e"}
"""The options whose value often follows the destination."""


def loss_in(
    script: str, folders: Sequence[str], unrecoverable: Callable[[list[str]], list[str]], outputs: set[str]
) -> str | None:
    """Why the script should ask, if it should. `folders` are those that it can write, the working folder first.

    `outputs` are the files that earlier scripts made by redirection, which may be written again. This adds to it.
    """
    state = ShellState(folders[0])
    try:
        for words in state.follow(script):
            operands, name = _deleted_by(words)
            paths = {_real(path) for word in operands for path in state.paths(word) if os.path.lexists(path)}
            paths |= set(map(_real, _displaced_by(words, state, folders)))
            emptied = set(_emptied_by(words, state))
            outputs.update(path for path in emptied if not os.path.exists(path))
            paths |= {path for path in emptied - outputs if os.path.isfile(path) and os.path.getsize(path)}
            at_risk = unrecoverable(reached) if (reached := _within_reach(paths, folders)) else []
            if lost := next((path for path in at_risk if _holds_files(path, name)), None):
                shown = os.path.relpath(lost, folders[0]) if inside(lost, folders[0]) else lost
                shown += "/" if os.path.isdir(lost) else ""
                verb = "deletes" if operands else "would lose"
                return f"It {verb} {shown if name == '*' else f'files in {shown}'}, which no checkpoint holds."
    except UnknownWord as word:
        return f"It deletes files that are named only as it runs ({word}), so no checkpoint may hold them."
    return None


def loss_among(
    needed: list[str], folders: Sequence[str], unrecoverable: Callable[[list[str]], list[str]]
) -> str | None:
    """Why a command that needs to write these paths should ask. That is how it asks for what cannot be rewound."""
    for path in _within_reach(set(needed), folders):
        if path not in folders and "/.git/" not in f"{path}/" and unrecoverable([path]):
            return f"It could change {os.path.relpath(path, folders[0])} so that no rewind brings it back."
    return None


def _deleted_by(words: list[str]) -> tuple[list[str], str]:
    """The words that name what a command deletes, and a pattern for the names that it picks below them."""
    program, plain = program_of(words), list(map(unquoted, words[1:]))
    replaces = program in _COMPRESSORS and not any(re.match(r"-\w*[cklt]|--(keep|stdout)", word) for word in plain)
    if program in _REMOVERS or replaces:
        options_end = plain.index("--") if "--" in plain else len(plain)
        return [word for at, word in enumerate(words[1:]) if at > options_end or not word.startswith("-")], "*"
    if program == "find" and ("-delete" in plain or any(program_of([word]) in _REMOVERS for word in plain)):
        starts = list(takewhile(lambda word: unquoted(word)[:1] not in "-(!", words[1:]))
        return starts or ["."], _name_picked_by(plain)
    if program == "rsync" and any(word.startswith("--del") for word in plain):
        is_dry = any(re.match(r"-[a-zA-Z]*n|--dry-run", word) for word in plain)
        operands = [word for before, word in pairwise(words) if not (word.startswith("-") or before in _RSYNC_VALUES)]
        return [] if is_dry else operands[-1:], "*"
    if program == "git" and "clean" in plain[:3]:
        flags = "".join(word for word in plain if re.fullmatch(r"-\w+", word))
        if "x" in flags.lower() and "n" not in flags:
            return [word for word in words[plain.index("clean") + 2 :] if not word.startswith("-")] or ["."], "*"
    return [], "*"


def _displaced_by(words: list[str], state: ShellState, folders: Sequence[str]) -> list[str]:
    """The files that `cp` or `mv` puts others over, and what `mv` takes to a temporary folder, which will be gone."""
    program, operands = program_of(words), [word for word in words[1:] if not word.startswith("-")]
    is_careful = any(re.fullmatch(r"-[a-zA-Z]*[nibt].*|--(?:no-clobber|backup|target).*", word) for word in words)
    if program in ("cp", "mv") and len(operands) > 1 and not is_careful:
        with suppress(UnknownWord):
            sources = [path for word in operands[:-1] for path in state.paths(word) if os.path.lexists(path)]
            target = next(state.paths(operands[-1]), "/")
            if program == "mv" and not any(inside(os.path.realpath(target), folder) for folder in folders):
                return sources
            targets = (f"{target}/{os.path.basename(path)}" if os.path.isdir(target) else target for path in sources)
            return list(filter(os.path.isfile, targets))
    return []


def _emptied_by(words: list[str], state: ShellState) -> Iterator[str]:
    """The files that a command writes from the start, through any link. The sandbox itself guards git's."""
    program = program_of(words)
    appends = program == "tee" and any(re.fullmatch(r"-(?=\w*a)\w*+|--append", word) for word in words)
    if program in (">", "tee", "truncate", "dd") and not appends:
        for word in [word[3:] for word in words if word.startswith("of=")] if program == "dd" else words[1:]:
            with suppress(UnknownWord):
                yield from (path for path in map(os.path.realpath, state.paths(word)) if "/.git/" not in path)


def _name_picked_by(words: list[str]) -> str:
    """A `-name` that a file must pass before `find` acts on it, whatever its other tests are."""
    if not {"-o", "-or", ",", "("}.isdisjoint(words):
        return "*"
    tests = ["", *takewhile(lambda word: not word.startswith(("-delete", "-exec", "-ok")), words)]
    names = (
        name
        for before, test, name in zip(tests, tests[1:], tests[2:], strict=False)
        if test == "-name" and before not in ("-not", "!")
    )
    return next(names, "*")


def _real(path: str) -> str:
    """A path with the links in its folders resolved. If it is a link itself, that is what is deleted."""
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _within_reach(paths: set[str], folders: Sequence[str]) -> list[str]:
    """What the paths cover of the folders. Outside those, a command can delete only the sandbox's own files."""
    reached = {path for path in paths if any(inside(path, folder) for folder in folders)}
    return sorted(reached | {folder for folder in folders if any(inside(folder, path) for path in paths)})


def _holds_files(path: str, name: str) -> bool:
    """Whether a file at or below a path fits a pattern and is no cache, or a folder there cannot be listed."""
    unlisted: list[OSError] = []
    below = (Path(folder, file) for folder, _, names in os.walk(path, onerror=unlisted.append) for file in names)
    files = below if os.path.isdir(path) and not os.path.islink(path) else [Path(path)]
    named = (file for file in files if any(fnmatch(part, name) for part in file.parts))
    return not all(map(_is_cache, named)) or bool(unlisted)


def _is_cache(file: Path) -> bool:
    """Whether a file is in a cache. Tools such as pytest, mypy and cargo mark theirs with `CACHEDIR.TAG`."""
    return "__pycache__" in file.parts or any((folder / "CACHEDIR.TAG").exists() for folder in file.parents)
