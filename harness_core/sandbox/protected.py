"""What stays closed inside an open folder: the things that run later, outside the sandbox, and a person's keys."""

import os
import re
import site
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from glob import escape, glob
from importlib.machinery import all_suffixes
from pathlib import Path

from harness_core.errors import StorageError
from harness_core.sandbox import places
from harness_core.sandbox.repositories import Repository, git_folders, git_settings
from harness_core.storage.roots import SYSTEM_FOLDER, named_policy
from harness_core.storage.text import read_toml
from harness_core.storage.walk import project_folders
from harness_core.worker.confine import git, settings
from harness_core.worker.confine.bounds import holds, within
from harness_core.worker.letter_case import Spellings
from hookspecs.programs import SEARCH_PATHS, trusted_entries, trusted_modules

_OF_OTHER_REPOSITORIES = ".hg/hgrc .hg/hgrc-not-shared .hg/sharedpath .sl/config .jj/repo/config.toml"
"""These name hooks and programs for Mercurial, Sapling and Jujutsu, which a shell's prompt may run at any time."""
_IN_A_PROJECT = " ".join([*sorted(settings.NAMES), _OF_OTHER_REPOSITORIES, "HEAD"])
"""With a `HEAD`, git could be made to take the folder itself for a git folder, whose settings nobody has checked."""
IN_A_GIT_FOLDER = ("config", "config.worktree", "commondir", "hooks", "objects/info/alternates")
_IN_THE_HOME = """
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin .zlogout
    .gitconfig .npmrc .vimrc .vim .emacs .emacs.d .tmux.conf .xprofile .xinitrc .pam_environment .claude.json .ssh
    .config .local/bin .local/lib .local/share/applications .local/share/systemd bin .cargo/bin .cargo/config.toml
    Library/LaunchAgents .hgrc .jjconfig.toml
"""
_IMPORTED_AT_START = """
    sitecustomize usercustomize encodings _virtualenv _distutils_hack collections copyreg enum functools keyword
    linecache operator re reprlib importlib threading types typing warnings harness_core
"""
"""What Python looks for before the command can drop a project from `sys.path`."""
_LOADED_ON_DEMAND = r"""
    c m dl rt util pthread resolv nss_\w+ cap gcc_s stdc.. z bz2 lzma zstd ssl crypto sqlite3 ffi uuid expat mpdec
    readline tinfow? ncursesw seccomp
"""
"""The libraries that the host may load later. To close all of the system's would keep people from developing one."""
_SEARCHED_FOR_LIBRARIES = ("glibc-hwcaps", "tls", "x86_64", "haswell", "xeon_phi", "avx512_1", "aarch64", "atomics")
"""The subfolders that the loader tries first in each entry of LD_LIBRARY_PATH."""
_READ_BY_HOOKS = {
    r"hook-impl|pre.commit run|\bprek\b": ".pre-commit-config.yaml .pre-commit-config.yml prek.toml",
    "lefthook": " ".join(
        f"{start}lefthook{local}{end}"
        for start in ("", ".", ".config/")
        for local in ("", "-local")
        for end in (".yml", ".yaml", ".toml", ".json", ".jsonc")
    )
    + " .lefthook .lefthook-local",
    "overcommit": ".overcommit.yml .local-overcommit.yml .git-hooks",
}
"""How the hook that a manager installs is known, and the files that say what it runs."""
_KEYS = """
    .ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .pypirc .npmrc .pgpass .vault-token .password-store
    .cargo/credentials .cargo/credentials.toml .config/gh .config/gcloud .config/git/credentials .local/share/keyrings
    .claude/.credentials.json .codex/auth.json .mozilla .config/google-chrome .config/chromium Library/Keychains
"""


def frozen(folders: Iterable[str], linked_settings: Iterable[str] = ()) -> tuple[str, ...]:
    """What must not be changed, made or moved aside when these folders are open to writing.

    `linked_settings` are those in subfolders, which only a `survey` finds.
    """
    if not (folders := tuple(folders)):
        return ()
    named = [*places.installation(), *_in_home(_IN_THE_HOME, folders), *_in_home(_IN_A_PROJECT, folders)]
    named += [*_of_policy(folders), *_looked_in_by_host(), *_loaded_at_start(folders), *linked_settings]
    for folder in map(Path, filter(os.path.isdir, folders)):
        if ".git" not in folder.parts:
            own = [f"{top}/{name}" for top in project_folders(folder) for name in _IN_A_PROJECT.split()]
            links = (link for path in own for link in places.links_in(path))
            named += [*own, *filter(settings.is_run, links), *_of_repository(folder)]
    passed = dict(places.links_on(named))
    plain = {path for path in named if path == os.path.abspath(path) and not within(path, passed)}
    resolved = [*sorted(plain), *places.real(path for path in named if path not in plain), *passed]
    return tuple(path for path in dict.fromkeys(resolved) if _overlaps(path, folders))


def is_protected(path: str, folders: Sequence[str]) -> bool:
    """Whether a resolved path must not be written by one who works in these folders. It may lie anywhere."""
    if git.is_run(path) or settings.is_setting(path, folders):
        return True
    if not within(path, folders):
        folders = [places.home(), *(str(parent) for parent in Path(path).parents if parent.is_dir())]
    path = Spellings(closed := frozen(folders)).of(path)
    return within(path, closed) or (holds(path, closed) and not os.path.isdir(path))  # Python imports from an archive


def keys(folders: Iterable[str]) -> tuple[str, ...]:
    """The person's keys that lie in these folders, as in the home folder, but for those that are named themselves."""
    found = places.outermost(map(_or_locked_parent, places.real(_in_home(_KEYS, folders := tuple(folders)))))
    return tuple(path for path in found if not any(within(folder, [path]) for folder in folders))


def _looked_in_by_host() -> Iterator[str]:
    """The folders where the host finds programs, libraries and modules."""
    yield from (entry for variable in SEARCH_PATHS for entry in trusted_entries(variable))
    ours = os.path.dirname(places.installation()[0])  # it may hold much besides modules
    yield from (entry for entry in trusted_modules() if os.path.realpath(entry) != ours)


def _loaded_at_start(folders: tuple[str, ...]) -> Iterator[str]:
    """The names under which the host would load code even from a project's entry of a search path."""

    starts = ["", *filter(os.path.isdir, folders)]  # a relative entry counts from wherever the host is started next

    def exposed(variable: str, *more: str) -> set[str]:
        entries = [*value.split(os.pathsep), *more] if (value := os.environ.get(variable)) else more
        paths = {os.path.abspath(os.path.join(start, entry)) for entry in entries for start in starts}
        return {path for path in paths if within(path, folders) or within(os.path.realpath(path), folders)}

    for entry in exposed("PYTHONPATH", *_editable_installs()):
        stems = (f"{entry}/{name}{inner}" for name in _IMPORTED_AT_START.split() for inner in ("", "/__init__"))
        yield from (stem + end for stem in stems for end in all_suffixes())
    for entry in exposed("LD_LIBRARY_PATH"):
        yield from _libraries_in(entry)


@cache
def _editable_installs() -> list[str]:
    files = (path for folder in site.getsitepackages() for path in glob(f"{escape(folder)}/*.pth"))
    return [line for path in files for line in places.text_of(path).splitlines() if os.path.isabs(line)]


def _libraries_in(folder: str) -> Iterator[str]:
    """A process cannot change where its libraries are sought. A subfolder that the project has stays open otherwise."""
    yield from (f"{folder}/{name}" for name in _library_names())
    for inner in (f"{folder}/{name}" for name in _SEARCHED_FOR_LIBRARIES):
        is_projects = os.path.isdir(inner) and not (os.path.islink(inner) or inner.endswith("hwcaps"))
        yield from _libraries_in(inner) if is_projects else [inner]


@cache
def _library_names() -> list[str]:
    """Those that this process has loaded, and those that it may."""
    loaded = re.findall(r"/(lib[\w+.-]+\.so\.\d+)", places.text_of("/proc/self/maps"))
    stems = "|".join(_LOADED_ON_DEMAND.split())
    known = re.findall(rf"\blib(?:{stems})\.so\.[.\d]+", places.text_of("/etc/ld.so.cache"))
    return sorted({*loaded, *known, f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"})


def _of_policy(folders: tuple[str, ...]) -> Iterator[str]:
    """A CI job's policy may lie in its checkout, with the lock file whose plugins it trusts."""
    if _overlaps(SYSTEM_FOLDER, folders):
        yield SYSTEM_FOLDER
    for path in named_policy():
        yield path
        with suppress(StorageError):
            lock = read_toml(Path(path), dict[str, object], StorageError).get("lock")
            if isinstance(lock, str) and lock.strip() and lock.isprintable():
                yield os.path.normpath(Path(path).parent / lock.strip())


def _in_home(names: str, folders: tuple[str, ...]) -> Iterator[str]:
    """A folder that a person opens by its own name, such as `~/.config/nvim`, is theirs to work in."""
    home, inside = places.home(), tuple(f"{folder.rstrip('/')}/" for folder in folders)
    for name in names.split():
        path = f"{home}/{name}"
        may_lead_elsewhere = os.path.lexists(f"{home}/{name.partition('/')[0]}")
        if path.startswith(inside) or (may_lead_elsewhere and os.path.realpath(path).startswith(inside)):
            yield path


def _or_locked_parent(path: str) -> str:
    """A folder that cannot be entered stands for what it may hold, since a command could change its mode back."""
    locked = (str(each) for each in Path(path).parents if each.is_dir() and not os.access(each, os.X_OK))
    return next(locked, path)


def _overlaps(path: str, folders: tuple[str, ...]) -> bool:
    return within(path, folders) or (path in places.installation() and holds(path, folders))


def _of_repository(folder: Path) -> Iterator[str]:
    top = project_folders(folder)[0]
    if (top / ".git").is_file():
        yield str(top / ".git")
    for main in git_folders(folder):
        if not os.access(main, os.R_OK | os.X_OK):  # so its settings could name any file, as after `chmod 0 .git`
            yield str(top)
        inner = (f"{escape(str(main))}/{pattern}/HEAD" for pattern in ("worktrees/*", "modules/*", "modules/*/*"))
        for each in (str(main), *(os.path.dirname(head) for pattern in inner for head in glob(pattern))):
            yield from (f"{each}/{name}" for name in IN_A_GIT_FOLDER)
            yield from filter(os.path.islink, glob(f"{escape(each)}/hooks/*"))
        yield from (texts := git_settings(main))
        inside = (each for each in Repository(top, main).worktrees() if each.is_relative_to(folder))
        for checkout in (top, *inside):
            yield from _run_by_hooks(Repository(checkout, main), texts.values())


def _run_by_hooks(repository: Repository, texts: Collection[str]) -> Iterator[str]:
    """A relative `hooksPath` and a manager's files count from the checkout, so each worktree has its own."""
    yield from repository.hook_folders(texts) - {str(repository.top)}
    hooks = "\n".join(map(places.text_of, repository.hooks(texts)))
    for sign, names in _READ_BY_HOOKS.items():
        yield from (f"{repository.top}/{name}" for name in names.split() if re.search(sign, hooks))
