"""Running git so that no hook or monitor runs, and no address can name a command."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from harness_core.errors import HarnessError, StorageError, UsageError
from harness_core.redaction import without_credentials
from harness_core.sandbox.process import run_program
from hookspecs.programs import trusted_environment, trusted_path

AS_COMMITTED = "* -filter -text -ident -export-ignore -export-subst !eol !working-tree-encoding\n"
"""Attributes under which a file's bytes pass unchanged."""

_URL = re.compile(r"(?:https?|ssh|git)://[\w\[][^\s]*|file:///.+|\w[\w.-]*@\w[\w.-]*:[^-\s:][^\s]*")
_QUIET = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
_KEPT = ("GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_PROXY_", "GIT_HTTP_", "GIT_TERMINAL_", "GIT_CONFIG_", "GIT_EXEC_")


def check_address(url: str, ref: str | None) -> None:
    if not _URL.fullmatch(url):
        raise UsageError(f"{without_credentials(url)} is not an https, http, ssh, git or file address.")
    if ref is not None and not re.fullmatch(r"\w[\w./+@-]*", ref):
        raise UsageError(f"{ref!r} is not the name of a branch, a tag or a commit.")


def repository_name(url: str) -> str:
    return re.split("[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]


def run_git(
    repository: Path,
    *arguments: str,
    error: type[HarnessError],
    remote: bool = False,
    work_tree: Path | None = None,
    input: str = "",
    variables: Mapping[str, str] = {},
) -> str:
    """Run git and give its output. `repository`'s settings must be ours, or the command run nothing that they name."""
    env = git_environment(repository, remote) | ({"GIT_WORK_TREE": str(work_tree)} if work_tree else {})
    if not remote:
        env["PATH"] = trusted_path()
    done = run_program(
        git_command(*arguments), work_tree or repository, {**env, **variables}, error, minutes=15, input=input
    )
    if done.status:
        raise error(f"git failed: {done.complaint[-1000:]}")
    return done.output.removesuffix("\n")


def git_records(top: Path, *arguments: str) -> list[str]:
    """Ask a stranger's checkout, with a `-z` command that reads no file's content and so runs no filter."""
    env = git_environment(top / ".git", remote=True) | {"GIT_WORK_TREE": str(top), "PATH": trusted_path()}
    env["GIT_ALLOW_PROTOCOL"] = ""  # a partial clone fetches with a command that its own settings name
    if (done := run_program(git_command(*arguments), top, env, StorageError, minutes=0.5)).status:
        raise StorageError(f"git failed: {done.complaint[-1000:]}")
    return done.output.split("\0")[:-1]


def git_command(*arguments: str) -> list[str]:
    return ["git", *(word for setting in _QUIET for word in ("-c", setting)), *arguments]


def git_environment(repository: Path, remote: bool) -> dict[str, str]:
    """Only with `remote` are the person's git settings read, for their credentials, proxies and ignore files."""
    kept = _KEPT if remote else ("GIT_EXEC_",)
    inherited = trusted_environment()
    env = {name: value for name, value in inherited.items() if not name.startswith("GIT_") or name.startswith(kept)}
    env |= {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", "GIT_DIR": str(repository), "GIT_NO_LAZY_FETCH": "1"}
    return env if remote else env | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
