"""Asking git about a work tree that may be a stranger's, so that nothing which its settings name is run."""

import os
import select
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hookspecs import Host
from hookspecs.programs import trusted_path

_GIT = ("git", "--literal-pathspecs", "--no-optional-locks")
_SETTINGS = ("-c", "core.fsmonitor=false", "-c", "core.precomposeUnicode=false")
"""Nothing is run, and names are printed as the file system has them."""
_INHERITED = ("HOME", "XDG_CONFIG_HOME")
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",  # a partial clone fetches with a command that its own settings name
    "GIT_ALLOC_LIMIT": "256m",  # git holds each file whole, so it must give up on a huge one
    "LC_ALL": "C",
}


class GitCommand:
    """A command for the work tree at `top`, started at once. It runs beside us, until `stack` closes at the latest."""

    def __init__(self, host: Host, stack: ExitStack, top: str, *arguments: str, variables: Mapping[str, str]) -> None:
        import subprocess

        self.had_errors = False
        """Whether it went on after an error, such as a file that it could not read."""
        self._host = host
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {"PATH": trusted_path()}
        self._process = stack.enter_context(
            subprocess.Popen(
                [*_GIT, *_SETTINGS, *arguments],
                cwd=top,
                env={**inherited, **_VARIABLES, "GIT_WORK_TREE": top, "GIT_DIR": f"{top}.git", **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        )
        stack.callback(self._process.kill)

    @property
    def is_ready(self) -> bool:
        """Whether it has printed something, or ended."""
        assert self._process.stdout
        (poll := select.poll()).register(self._process.stdout)
        return bool(poll.poll(0))

    def records(self, seconds: float = 30) -> list[str] | None:
        """What it printed, cut at each NUL. None if it failed. Raises `TimeoutError` if it does not end in time."""
        import subprocess

        try:
            with self._host.on_interrupt(self._process.kill):
                output, errors = self._process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as error:
            raise TimeoutError from error
        self.had_errors = b"error:" in errors
        if self._process.returncode not in (0, 1):
            return None
        return list(filter(None, os.fsdecode(output).split("\0")))


@contextmanager
def empty_repository() -> Iterator[str]:
    """A git folder with which git reads the ignore files of a folder that has none."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        Path(folder, "objects").mkdir()
        Path(folder, "refs").mkdir()
        Path(folder, "HEAD").write_text("ref: refs/heads/main\n")
        yield folder


def top_of(folder: str) -> str | None:
    """The top of the work tree that holds a folder, ending in a slash."""
    for parent in (Path(folder), *Path(folder).parents):
        if parent.name == ".git":
            break
        if os.path.exists(parent / ".git"):
            return os.path.join(parent, "")
    return None
