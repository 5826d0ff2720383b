"""Where pages lie, and whose they are."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from blake3 import blake3

from harness_core.errors import Refused, UsageError
from harness_core.storage.files import storing
from harness_core.storage.names import is_conflict_copy
from harness_core.worker.letter_case import as_listed, folded

HOME = "home.md"
PENDING = ".history/pending.json"
FOLDERS = ("library", "projects", "facts", "blocks")
MAX_DEPTH = 12
MAX_BLOCK = 2000
"""Characters."""
MAX_BLOCKS = 12
"""For each agent, and as many shared."""

Kind = Literal["page", "fact", "block"]

CURRENT = ("page", "fact", "block")
SUPERSEDED = "superseded"
"""The kinds that a search knows. A fact that another has corrected is of its own kind."""

_KINDS: dict[str, Kind] = {"facts": "fact", "blocks": "block"}
# A turn imports this module, so its patterns are compiled only when they are used.
_CONTROL = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]"
_LINK = r"\[\[([^\[\]|#\n]{1,300}+)[^\[\]\n]{0,300}+\]\]|\]\((?![a-z]+:)<?([^()<>#\n]{1,300}\.md)[>#) ]"


def page_path(given: str) -> str:
    """A path as it is stored. `.md` may be left out."""
    path = given.strip().removeprefix("./").lstrip()
    segments = (path if path.lower().endswith(".md") else f"{path}.md").split("/")
    if not _fits(segments):
        raise UsageError(
            f"{given[:200]!r} is not a page's path.",
            f"Give one like library/tea.md: relative, at most {MAX_DEPTH} deep, with no name that starts with a dot.",
        )
    if segments[0].casefold() in _KINDS:  # where the file system ignores case, `Facts/` is the same folder
        segments[0] = segments[0].casefold()
    return "/".join(segments)


def stored_path(root: Path, given: str) -> str:
    """The path of the page or the folders that exist, if they differ only in letter case or Unicode form.

    A Mac would take them for the same, so a synced Wiki must not hold both. A private path stays as it is given, so
    that its spelling tells nobody what another owner has.
    """
    path, found = page_path(given), list[str]()
    if page_owner(path):
        return path
    for name in path.split("/"):
        folder = "/".join([str(root), *found])
        if not os.path.lexists(f"{folder}/{name}"):
            with suppress(OSError):
                wanted = folded(name)
                name = min((each for each in os.listdir(folder) if folded(each) == wanted), default=name)
        found.append(name)
    return as_listed("/".join([str(root), *found]), str(root)).removeprefix(f"{root}/")


def page_file(root: Path, path: str) -> Path:
    """A page's file. This raises if the way to it has a symbolic link."""
    step = str(root)
    for segment in path.split("/"):
        step = f"{step}/{segment}"
        if os.path.islink(step):
            raise Refused(f"{path} is behind a symbolic link, which the Wiki does not follow.")
    return Path(step)


def kind_of(path: str) -> Kind:
    return _KINDS.get(path.partition("/")[0].casefold(), "page")


def is_copy(path: str) -> bool:
    """Whether a sync made this page, or its folder. It can be listed, read and deleted, and is never recalled."""
    return any(map(is_conflict_copy, path.split("/")))


def page_owner(path: str) -> str:
    """Whom a page is private to: OWNER for `facts/OWNER/…` and `blocks/OWNER/…`, and "" for a shared one."""
    segments = path.split("/")
    return segments[1] if len(segments) > 2 and kind_of(path) != "page" else ""


def project_folder(project_id: str) -> str:
    """The folder of a project's pages. An id that is no plain name, such as a path, gives its end and a hash."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", project_id):
        return f"projects/{project_id}"
    return f"projects/{slug(project_id.rstrip('/').rpartition('/')[2], project_id)}"


def slug(text: str, identity: str) -> str:
    """A short file name that shows the start of `text` and differs for each `identity`."""
    start = re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKD", text[:48]).encode(errors="ignore").decode().lower())
    return "-".join([*start[:6], blake3(identity.encode(errors="replace")).hexdigest(5)])


def links_in(path: str, text: str) -> list[str]:
    """The pages that a page links to. `[[library/tea]]` starts at the top; `[Tea](tea.md)` at the page's folder."""
    found = []
    for from_top, url in re.findall(_LINK, text):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), unquote(url))).removeprefix("/")
        with suppress(UsageError):
            found.append(page_path(from_top or target))
    return list(dict.fromkeys(found))


def is_page_name(name: str) -> bool:
    return name[-3:].lower() == ".md" and _is_name(name)


def may_hold_pages(folder: str) -> bool:
    return _fits([*folder.split("/"), "a"])


def pages_in(
    root: str,
    folder: str = "",
    entering: Callable[[str], None] = lambda folder: None,
    *,
    sees: Callable[[str], bool] = lambda owner: True,
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each page below a folder, which is "" or ends in a slash. Hidden files and links are no pages.

    An owner's folder is entered only if the reader `sees` that owner. An application has one for each user.
    """
    pending = [folder]
    while pending:
        folder = pending.pop()
        place = f"{root}/{folder}"
        with storing(place):
            try:
                # With a descriptor, the `stat` of an entry need not walk its whole path.
                descriptor = os.open(place, os.O_RDONLY | os.O_DIRECTORY)
            except FileNotFoundError, NotADirectoryError:
                continue
            try:
                entering(folder)
                for entry in os.scandir(descriptor):
                    if is_page_name(entry.name) and entry.is_file(follow_symlinks=False):
                        yield folder + entry.name, entry
                    elif entry.is_dir(follow_symlinks=False):
                        inner = f"{folder}{entry.name}/"
                        if sees(page_owner(inner)) and may_hold_pages(folder + entry.name):
                            pending.append(inner)
            finally:
                os.close(descriptor)


def _fits(segments: list[str]) -> bool:
    return len(segments) <= MAX_DEPTH and all(_is_name(s) and len(s.encode()) <= 255 for s in segments)


def _is_name(name: str) -> bool:
    return name[:1] not in ("", ".") and "\\" not in name and (name.isprintable() or not re.search(_CONTROL, name))
