"""What a sandbox must know of git repositories. git is never asked, since a repository can make it run code."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import glob
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness_core.redaction import names_credential
from harness_core.sandbox.places import blocking_links, config_home, home, real, text_of
from harness_core.storage.files import Stamp, stamp
from harness_core.storage.walk import repository_of
from harness_core.worker.confine.settings import is_run

_MOST_FOLDERS = 5000
_MOST_INCLUDES = 200
_TOKEN = r"(?=\D*\d)[\w.=-]{20,}"
"""Any other part of a login may be an ordinary word, such as `password`, so it is redacted only beside the rest."""


class Repository(NamedTuple):
    """A checkout, and the git folder that it shares with any other worktrees."""

    top: Path
    git_folder: Path

    def hook_folders(self, settings: Iterable[str]) -> set[str]:
        """Its own, and each that the texts of its `settings` name."""
        named = (name for text in settings for name in values("hooksPath", text))
        return {f"{self.git_folder}/hooks", *(_path(self.top, name) for name in named)}

    def hooks(self, settings: Iterable[str]) -> list[str]:
        """The files that git would run."""
        found = (f"{folder}/{name}" for folder in self.hook_folders(settings) for name in glob("*-*", root_dir=folder))
        return [hook for hook in found if not hook.endswith(".sample") and os.access(hook, os.X_OK)]

    def ignore_files(self) -> list[str]:
        """Those that hold for the whole checkout, beside its `.gitignore` files."""
        named = (name for text in git_settings(self.git_folder).values() for name in values("excludesFile", text)[-1:])
        return [f"{self.git_folder}/info/exclude", _path(self.top, next(named, f"{config_home()}/git/ignore"))]

    def worktrees(self) -> Iterator[Path]:
        """The checkouts that were added to it."""
        for record in self.git_folder.glob("worktrees/*/gitdir"):
            pointers = real(filter(os.path.isfile, [os.path.join(record.parent, _first_line(record))]))
            yield from (Path(pointer).parent for pointer in pointers if pointer.endswith("/.git"))

    def worktrees_stamp(self) -> Stamp | None:
        """Changes when one is added or removed."""
        with suppress(OSError):
            return stamp(f"{self.git_folder}/worktrees")
        return None

    def placeholders(self) -> Iterator[tuple[str, str]]:
        """Links to put where its files are out of sight, each with its target. git takes a missing file for none.

        It would drop a worktree, commit without a hook, and clean away what is ignored. At a folder it stops.
        """
        yield from ((f"{top}/.git", os.devnull) for top in self.worktrees())
        names = values("path|excludesFile|attributesFile", text_of(self.git_folder / "config"))
        settings = [_path(start, name) for name in names for start in self]
        yield from blocking_links([*settings, *self.hooks(git_settings(self.git_folder).values())])

    def filters(self) -> Iterator[tuple[str, str]]:
        """Each filter's name, with a file that it runs or reads."""
        for text in git_settings(self.git_folder).values():
            for name, body in re.findall(r'(?im)^[ \t]*\[filter "([\w.-]+)"\](.*(?:\n(?![ \t]*\[).*)*+)', text):
                words = re.findall(r"""(?<![^\s"'=])(?:~|\$HOME|\.\.)?/[^\s"'\\\0]+""", body)
                paths = (_path(self.top, word.replace("$HOME", "~")) for word in words)
                yield from ((name, path) for path in real(filter(os.path.isfile, paths)))


def checkout_of(cwd: Path) -> Path | None:
    """The top of the project's repository. One of dotfiles, which holds the whole home folder, is not the project's."""
    top = repository_of(cwd)
    return None if top and top != cwd and Path(home()).is_relative_to(top) else top


class Survey(NamedTuple):
    """The repositories that some folders lie in or hold, and the links there that stand for settings."""

    repositories: list[Repository]
    linked_settings: list[str]


def survey(folders: Iterable[str]) -> Survey:
    checkouts, links = [], list[str]()
    for folder in folders:
        checkouts.append(folder)
        for inner, entries in _listings(folder):
            checkouts += [inner] * (".git" in entries)
            links += (entry.path for entry in entries.values() if entry.is_symlink() and is_run(entry.path))
    tops = dict.fromkeys(repository_of(Path(top)) for top in checkouts)
    return Survey([Repository(top, each.resolve()) for top in tops if top for each in git_folders(top)], links)


def git_folders(cwd: Path) -> list[Path]:
    """The repository's git folder. A `.git` file could point anywhere, so git's layout must bear it out."""
    if (top := repository_of(cwd)) is None or (dot_git := top / ".git").is_symlink():
        return []
    if dot_git.is_dir():
        return [dot_git]
    with suppress(OSError, ValueError):
        target = (top / _first_line(dot_git).removeprefix("gitdir:").strip()).resolve()
        outers = git_folders(top.parent) if top.parents else []
        if any(target.is_relative_to(each) and "modules" in target.relative_to(each).parts[:3] for each in outers):
            return [target]
        points_back = (target / _first_line(target / "gitdir")).resolve() == dot_git
        if points_back and target.parent.name == "worktrees" and (target.parents[1] / "objects").is_dir():
            return [target.parents[1]]
    return []


def borrowed_objects(git_folder: str) -> list[str]:
    """The object stores of other repositories that a clone made with `--shared` or `--reference` reads."""
    stores = [f"{git_folder}/objects"]
    for borrower in stores:  # it grows, since a lender may borrow too
        lines = text_of(f"{borrower}/info/alternates").splitlines()
        named = real(os.path.join(borrower, line) for line in lines if line and "\0" not in line)
        lenders = (store for store in named if store.endswith("/objects") and os.path.isfile(f"{store}/../HEAD"))
        stores += [store for store in lenders if store not in stores]
    return stores[1:]


def setting(keys: str) -> str:
    """A pattern for a line of settings in git's form, with the groups `start`, `key` and `value`, less any comment."""
    start = rf'\ufeff?[ \t]*(?:\[[^\]\n]*\][ \t]*)?(?P<key>{keys})[ \t]*=[ \t]*+"?'
    return rf'(?im)^(?P<start>{start})(?P<value>(?<=")[^"\r\n\0]+|[^"\r\n\0#;]*[^"\s\0#;])'


def values(keys: str, text: str) -> list[str]:
    return [found["value"] for found in re.finditer(setting(keys), text)]


def git_settings(git_folder: Path) -> dict[str, str]:
    """The text of each file that configures git in a repository, the strongest first, then of those included."""
    own = os.environ.get("GIT_CONFIG_GLOBAL") or f"{home()}/.gitconfig"
    files, texts = [f"{git_folder}/config", own, f"{config_home()}/git/config", "/etc/gitconfig"], {}
    for file in islice(files, _MOST_INCLUDES):  # it grows
        texts[file] = text = text_of(file)
        files += [_path(os.path.dirname(file), name) for name in values("path", text)]
    return texts


def git_credentials(cwd: Path) -> Iterator[str]:
    """The tokens in a repository's own settings, which `git remote -v` or `git config --list` would print."""
    for text in (text_of(folder / "config") for folder in git_folders(cwd)):
        for login in re.findall(r"(?i)https?://([^\s/]+)@", text) if "@" in text else ():
            user, _, password = login.partition(":")
            yield from filter(re.compile(_TOKEN).fullmatch, (user, password))
            if password:
                yield login
        if "extraheader" in text.lower():
            headers = (header.partition(":") for header in values("extraheader", text))
            yield from (word for name, _, value in headers if names_credential(name) for word in value.split()[-1:])


def _listings(top: str) -> Iterator[tuple[str, dict[str, os.DirEntry[str]]]]:
    """Each folder with its entries. The nearest come first, so that the limit leaves out only deep ones."""
    pending = [top]
    for folder in islice(pending, _MOST_FOLDERS):
        with suppress(OSError), os.scandir(folder) as listing:
            yield folder, (entries := {entry.name: entry for entry in listing})
            if "CACHEDIR.TAG" not in entries and "pyvenv.cfg" not in entries:
                names = (name for name, entry in entries.items() if entry.is_dir(follow_symlinks=False))
                pending += (f"{folder}/{name}" for name in sorted(names) if name not in (".git", "node_modules"))


def _path(start: Path | str, setting: str) -> str:
    return os.path.normpath(os.path.join(start, os.path.expanduser(setting)))


def _first_line(path: Path) -> str:
    return text_of(path).partition("\n")[0].strip()
