"""Storing skills in the person's registry, switched off. Nothing in them is run or followed."""

import base64
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness_core.errors import Conflict, UsageError
from harness_core.storage.files import names_in, staged, storing, write_atomic
from harness_core.storage.walk import walk
from hookspecs.frozen import Frozen

MAX_FILES = 2000
MAX_BYTES = 64 << 20
"""Both are for one skill."""

_NAME = re.compile(r"[^\W_][\w.-]{0,63}")


class SkillFile(Frozen, frozen=True, forbid_unknown_fields=True):
    """One file of a skill. `path` starts at the skill's folder, and `encoding` is "utf-8" or "base64"."""

    path: str
    content: str
    encoding: str = "utf-8"
    executable: bool = False


class SkillFolder(Frozen, frozen=True, forbid_unknown_fields=True):
    name: str
    files: tuple[SkillFile, ...]


def store(skills: Sequence[SkillFolder], home: Path, taken: set[str], switch_off: Callable[[str], None]) -> None:
    """Store all of the skills or, if one is refused, none. Each is off before its folder appears."""
    contents = [_checked(skill) for skill in skills]
    with staged(home) as staging:
        taken = {name.casefold() for name in (*taken, *names_in(home))}
        for skill in skills:
            if skill.name.casefold() in taken:
                raise Conflict(f"There is already a skill {skill.name!r}.", "To keep both, rename its folder.")
            taken.add(skill.name.casefold())
        for skill, content in zip(skills, contents, strict=True):
            folder = staging / skill.name
            for file in skill.files:
                write_atomic(folder / file.path, content[file.path])
                (folder / file.path).chmod(0o700 if file.executable else 0o600)
        for skill in skills:
            switch_off(skill.name)


def from_folder(folder: Path) -> SkillFolder:
    """A skill on disk, in the form that `store` takes."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Give the folder that holds SKILL.md.")
    with storing(folder):
        return SkillFolder(unicodedata.normalize("NFC", folder.name), tuple(_files_in(folder)))


def _files_in(folder: Path) -> Iterator[SkillFile]:
    count = size = 0
    for entry in walk(str(folder), lambda entry: entry.name not in (".git", "node_modules", "__pycache__")):
        if entry.is_dir(follow_symlinks=False):
            continue
        if not entry.is_file(follow_symlinks=False):
            raise UsageError(f"{entry.path} is a link or a special file. Put a copy in its place.")
        count, size = count + 1, size + entry.stat().st_size
        _check_size(folder.name, count, size)
        content = base64.b64encode(Path(entry.path).read_bytes()).decode()
        yield SkillFile(os.path.relpath(entry.path, folder), content, "base64", bool(entry.stat().st_mode & 0o100))


def _checked(skill: SkillFolder) -> dict[str, bytes]:
    if not _NAME.fullmatch(skill.name) or skill.name == "node_modules":
        raise UsageError(f"{skill.name[:100]!r} is not a name for a skill: use up to 64 letters, digits and '-'.")
    _check_size(skill.name, len(skill.files), 0)
    paths = [file.path.casefold() for file in skill.files]
    for file in skill.files:
        if not _is_plain(file.path):
            raise UsageError(f"The path {file.path[:200]!r} of {skill.name} is not a plain one inside its folder.")
    folders = {path[: slash.start()] for path in paths for slash in re.finditer("/", path)}
    if len(set(paths) - folders) < len(paths):
        raise UsageError(f"{skill.name} has one path twice, or as both a file and a folder.")
    content = {file.path: _decoded(file, skill.name) for file in skill.files}
    _check_size(skill.name, 0, sum(map(len, content.values())))
    if "skill.md" not in paths:
        raise UsageError(f"{skill.name} has no SKILL.md at its top.")
    return content


def _is_plain(path: str) -> bool:
    parts = path.split("/")
    if not path.isprintable() or len(path) > 1000 or re.search(r"\\|\A[A-Za-z]:", path):
        return False
    return all(part.lower() not in ("", ".", "..", ".git") and len(part.encode()) < 256 for part in parts)


def _decoded(file: SkillFile, skill: str) -> bytes:
    encoding = file.encoding.lower()
    try:
        if encoding not in ("utf-8", "utf8", "base64"):
            raise ValueError('the encoding is "utf-8" or "base64"')
        is_binary = encoding == "base64"
        content = base64.b64decode("".join(file.content.split()), validate=True) if is_binary else file.content.encode()
        if file.path.lower() == "skill.md":
            content.decode()
    except UnicodeDecodeError as error:
        raise UsageError(f"{file.path} of {skill} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise UsageError(f"{file.path} of {skill} cannot be decoded as {file.encoding[:20]!r}: {error}.") from error
    return content


def _check_size(name: str, files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        raise UsageError(f"{name} is too large: a skill may have {MAX_FILES} files and {MAX_BYTES >> 20} MiB.")
