"""A git repository. Nothing is checked out, so no hook, filter or monitor runs; credential helpers still do."""

import re
from functools import partial
from pathlib import Path, PurePosixPath
from subprocess import DEVNULL
from urllib.parse import unquote

from harness_core.errors import PluginError, UsageError
from harness_core.plugins.records import SourceRef
from harness_core.plugins.sources import Fetched, Job
from harness_core.plugins.sources.archive import unpack
from harness_core.plugins.tree import as_source, as_unignored, check_limits
from harness_core.redaction import without_credentials
from harness_core.sandbox.git import AS_COMMITTED, check_address, git_command, git_environment, repository_name, run_git
from harness_core.sandbox.process import start
from harness_core.storage.walk import walk

_ADDRESS = re.compile(r"(?P<url>(?:\w+://[^/]*|[^:]*:)[^@]*)(?:@(?P<ref>.+))?")
_PAGE = re.compile(r"(?P<url>https://github\.com/[^/]+/[^/]+)/tree/(?P<ref>[^/]+)/?(?P<folder>.*)")

_git = partial(run_git, error=PluginError)


def fetch(address: str, job: Job) -> Fetched:
    """`address` is a URL as pip takes it, `git+URL@REF#subdirectory=FOLDER`, or `github:OWNER/NAME` likewise."""
    rest, _, fragment = re.sub(r"^(?:[\w.-]+\s*@\s*)?git\+", "", address).partition("#")
    options = dict(option.partition("=")[::2] for option in fragment.split("&") if option)
    if options.keys() - {"subdirectory", "egg"}:
        raise UsageError("Write a git address as git+URL@REF#subdirectory=FOLDER.")
    rest = re.sub(r"^github:", "https://github.com/", rest)
    if (match := _PAGE.fullmatch(rest) or _ADDRESS.fullmatch(rest)) is None:
        raise UsageError(f"{without_credentials(address)} is not a git address.")
    folder = unquote(options.get("subdirectory") or match.groupdict().get("folder") or "")
    return fetch_git(match["url"], match["ref"], folder, job)


def fetch_git(url: str, ref: str | None, subfolder: str, job: Job) -> Fetched:
    """The files of one folder at a branch, a tag or a commit; by default, at the remote's own branch."""
    inside = PurePosixPath(subfolder.strip("/"))
    check_address(url, ref)
    if re.search(r"\.(?:whl|zip|tar\.\w+|tgz)$", url):
        raise UsageError("An archive is not installed from a URL.", "Download its wheel, and install that file.")
    if ".." in inside.parts:
        raise UsageError(f"The folder {inside} leads out of the repository.")
    job.check_source(f"git+{url}@HEAD")
    job.progress(f"Fetching {without_credentials(url)}" + (f" at {ref}" if ref else ""))
    repository = job.scratch.folder("repository")
    _git(repository, "init", "--quiet", "--bare", "--template=")
    commit = _commit(repository, url, ref or "HEAD")
    try:
        tree = _git(repository, "rev-parse", "--verify", f"{commit}:{f'{inside}/' if inside.parts else ''}")
    except PluginError as error:
        raise PluginError(f"The repository has no folder {inside} at {commit[:12]}.") from error
    name = inside.name or repository_name(url)
    _export(repository, tree, folder := job.scratch.folder(name.lstrip(".") or "plugin"))
    if not job.keeps_gitignore:
        _unhide(folder)
    fragment = f"#subdirectory={inside}" if inside.parts else ""
    return Fetched(folder, SourceRef(f"git+{url}{f'@{ref}' if ref else ''}{fragment}", f"git+{url}@{commit}{fragment}"))


def _commit(repository: Path, url: str, ref: str) -> str:
    fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
    try:
        _git(repository, *fetch, "--depth=1", "--", url, ref, remote=True)
        ref = "FETCH_HEAD"
    except PluginError:
        if not re.fullmatch(r"[0-9a-f]{7,64}", ref):
            raise
        # A short commit id, or one that the server will not give by name, is found in the whole history.
        _git(repository, *fetch, "--", url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*", remote=True)
    return _git(repository, "rev-parse", "--verify", f"{ref}^{{commit}}")


def _export(repository: Path, tree: str, target: Path) -> None:
    _check_size(repository, tree)
    (repository / "info").mkdir(exist_ok=True)
    (repository / "info/attributes").write_text(AS_COMMITTED)
    _git(repository, "archive", "--output=files.tar", tree)
    unpack(repository / "files.tar", target)


def _unhide(folder: Path) -> None:
    """Delete each `.gitignore` above a file that is committed though ignored, as a built `dist/` often is."""
    committed, shown = ({entry.path for entry in walk(str(folder), kept)} for kept in (as_unignored, as_source))
    for parent in {parent for path in committed - shown for parent in Path(path).relative_to(folder).parents}:
        if (rules := folder / parent / ".gitignore").is_file():
            rules.unlink()


def _check_size(repository: Path, tree: str) -> None:
    """A tiny repository can describe endless files, and `git archive` would list them all in memory."""
    command, env, size = git_command("ls-tree", "-r", "-t", "-l", tree), git_environment(repository, remote=False), 0
    with start(command, cwd=repository, env=env, stderr=DEVNULL, own_group=False) as git:
        for count, line in enumerate(git.stdout or (), 1):
            size += int(field) if (field := line.split()[3]).isdigit() else 0
            check_limits(count, size)
