"""`host`: what the harness's own plugins, and the application's, get beyond `ctx`. Third-party plugins never do."""

import builtins
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from threading import Event
from typing import IO, Any, Literal, NamedTuple, Protocol

Reach = Literal["public", "named", "exact", "rules"]
"""Public addresses only; also the private server that the URL names; that server, with no redirects; or the URL's
own host if it is public, and any other that a `network` rule or the person allows."""


class Download(NamedTuple):
    """`url` is where it came from in the end, which is `moved` if that is not what was asked for."""

    url: str
    moved: bool
    status: int
    content_type: str | None
    body: bytes
    is_whole: bool


class Files(Protocol):
    """The file system without the harness's own files, and without what deny rules close.

    Relative paths start at the working folder. Whatever is refused or fails raises `ToolError`.
    """

    def resolve(self, path: str) -> str:
        """Where a path really leads."""

    def open(self, path: str) -> IO[bytes]:
        """Open a regular file for reading."""

    def open_each(self, paths: Iterable[str]) -> Iterator[tuple[str, IO[bytes]]]:
        """Open what `walk` gave, each until the next is asked for. A file that is refused or fails is left out."""

    def closed_below(self, folder: str) -> Callable[[str], bool]:
        """A quick test of whether a real, absolute path in a folder is private, or closed by a deny rule.

        A folder's path ends in a slash.
        """

    def write(self, path: str, content: bytes) -> None:
        """Replace a file in one step, making its folders."""

    def list(self, path: str) -> builtins.list[str]:
        """The names in a folder, sorted; a folder's ends in a slash."""

    def walk(self, path: str) -> Iterator[str]:
        """The files at or below a path that git would not ignore. Links are not followed."""


class Process(Protocol):
    """A shell command, with everything that it started."""

    def wait(self, timeout: float) -> int | None:
        """Its exit status, or None if it is still running after `timeout` seconds."""

    def read(self) -> str:
        """What it has printed since the last `read`."""

    def refusals(self) -> str:
        """What the sandbox has refused it and how to ask for that, in words for the model. Call it after `read`."""

    def kill(self) -> None: ...


class Host(Protocol):
    """Any hook or tool of an in-process plugin gets this by taking an argument named `host`."""

    @property
    def files(self) -> Files: ...

    @property
    def memo(self) -> dict[str, Any]:
        """A place for this plugin's objects, which lasts while the session is open in this process."""

    def secret(self, name: str) -> str | None:
        """A credential from the secret store, or else from the environment variable of that name."""

    def redact(self, text: str) -> str:
        """A text without the secrets that the harness knows. Results are redacted anyway: use this before a cut."""

    def shell(self, command: str, *, confined: bool = True, needs: Sequence[str] = ()) -> Process:
        """Start a command in the working folder. It ends with the session at the latest.

        A `confined` one runs in the session's sandbox. It `needs` more as `read(PATH)`, `write(PATH)` or
        `network(HOST)`, and `ToolError` is raised unless a rule or the person allows each.
        """

    def download(
        self, url: str, headers: Mapping[str, str], *, limit: int, seconds: float, reach: Reach = "public"
    ) -> Download:
        """GET at most `limit` bytes, following redirects. Whatever is refused or fails raises `ToolError`."""

    def shorten(self, text: str, limit: int) -> str:
        """Cut a text to `limit` characters of head and tail, keep the whole in the run's folder, and say so."""

    def is_kept_output(self, path: str) -> bool:
        """Whether `shorten` kept this file for this session."""

    def on_interrupt(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        """Have `callback` called, from another thread, if the turn is interrupted inside the block."""

    def until_interrupt(self, callback: Callable[[], object]) -> AbstractContextManager[Event]:
        """Like `on_interrupt`, but an interrupt sets the event and raises nothing, so a tool can return what it has."""

    def sleep(self, seconds: float) -> None:
        """Wait. If the turn is interrupted, raise at once what ends it."""
