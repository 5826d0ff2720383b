"""Unpacking a stranger's archive: only files, folders and links, all inside the target, within a plugin's limits."""

import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from harness_core.errors import PluginError
from harness_core.plugins.tree import check_limits, keeps_link


class _Member(NamedTuple):
    """An archive's entry. With nothing to `open`, it is a folder."""

    name: str
    size: int = 0
    executable: bool = False
    open: Callable[[], IO[bytes] | None] | None = None
    link: str | None = None


def unpack(archive: Path, target: Path, *, strip: int = 0) -> None:
    """Unpack a zip or a tar file, compressed or not, dropping the first `strip` folders of each name."""
    try:
        if archive.suffix in (".zip", ".whl"):
            with zipfile.ZipFile(archive) as zip:
                _unpack(_zip(zip), target, strip)
        else:
            with tarfile.open(archive, mode="r|*") as tar:
                _unpack(_tar(tar), target, strip)
    except (FileExistsError, NotADirectoryError) as error:
        raise PluginError("The archive has two entries for one path.") from error
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise PluginError(f"The archive is damaged: {error}.") from error


def _unpack(entries: Iterator[_Member], target: Path, strip: int) -> None:
    links: dict[Path, str] = {}
    size = 0
    for count, entry in enumerate(entries, 1):
        check_limits(count, size := size + entry.size)
        if (parts := _parts(entry.name)[strip:]) and entry.open:
            (path := target.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
            if entry.link is not None:
                links[path] = entry.link
            elif content := entry.open():
                with content, open(path, "xb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o755 if entry.executable else 0o644)
    _link(links, target)


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in name.replace("\\", "/").split("/"):
        raise PluginError(f"The archive's entry {name!r} leads out of the plugin's folder.")
    return path.parts


def _link(links: dict[Path, str], target: Path) -> None:
    """Links come last, when every folder exists, so nothing is ever written through one."""
    for path, destination in links.items():
        path.symlink_to(destination or ".")
    for path in [path for path in links if not keeps_link(path, target)]:
        path.unlink()


def _zip(opened: zipfile.ZipFile) -> Iterator[_Member]:
    for info in opened.infolist():
        mode = info.external_attr >> 16
        if info.is_dir():
            yield _Member(info.filename)
            continue
        link = os.fsdecode(opened.open(info).read(4096)) if stat.S_ISLNK(mode) else None
        yield _Member(info.filename, info.file_size, bool(mode & stat.S_IXUSR), partial(opened.open, info), link)


def _tar(opened: tarfile.TarFile) -> Iterator[_Member]:
    for info in opened:
        if info.isfile() or info.issym():
            link = info.linkname if info.issym() else None
            yield _Member(info.name, info.size, bool(info.mode & stat.S_IXUSR), partial(opened.extractfile, info), link)
        elif info.isdir():
            yield _Member(info.name)
        else:
            raise PluginError(f"The archive's entry {info.name!r} is not a regular file.")
