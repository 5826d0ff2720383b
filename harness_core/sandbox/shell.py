"""A session's shell: the sandbox that its commands run in, with the folders and the proxy that outlast each of them."""

import atexit
import os
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from harness_core.network import Destination
from harness_core.sandbox import diagnosis, places, protected, toolchains
from harness_core.sandbox.command import Command
from harness_core.sandbox.notices import Subscribe
from harness_core.sandbox.proxy import Proxy
from harness_core.sandbox.repositories import Repository, Survey, borrowed_objects, checkout_of, git_folders, survey
from harness_core.sandbox.running import Launch, Sandbox, SandboxError
from harness_core.sandbox.unsupervised import ProtectedFiles
from harness_core.storage.files import Stamp, stamp
from harness_core.storage.walk import project_folders
from harness_core.worker.confine import record
from harness_core.worker.confine.bounds import Bounds, remove_folder, within
from harness_core.worker.confine.record import Refusal

_KEPT_IDLE = 3
"""Commands may take turns between a few kinds of access, and should not start a sandbox each time."""


class Access(NamedTuple):
    """What commands get of the person's files, beside the system and the toolchains. Paths are free of links."""

    cwd: str
    write: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    """More than what `protected.frozen` finds."""
    append_only: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()
    """Readable though they lie in something hidden."""
    sockets: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    """The ports of this machine that rules name."""


class _Started(msgspec.Struct, eq=False):
    """A sandbox, with what it was started for and the variables of its commands. With no access it is unconfined."""

    sandbox: Sandbox
    access: Access | None = None
    variables: dict[str, str] = {}
    worktrees: dict[Repository, Stamp | None] = {}
    """The stamp of each repository's list of them, as it was at the start."""

    def is_reusable(self) -> bool:
        """Mounts hold placeholders only for the worktrees that there were."""
        changed = (each.worktrees_stamp() != was for each, was in self.worktrees.items())
        return self.sandbox.is_reusable() and not (self.sandbox.is_mounted and any(changed))

    def is_for(self, access: Access | None) -> bool:
        """A supervisor relays each connection as the rules then are, so it needs to know of no ports."""
        if self.access and access and self.sandbox.is_supervised:
            access = access._replace(ports=self.access.ports)
        return access == self.access


class Shell:
    """Starts a session's commands. Nothing is started or made until the first of them.

    Commands with the same `Access` share one sandbox, so their processes see each other. When the access changes,
    a sandbox with jobs in it stays for those, and the temporary folders and the servers' ports carry over.

    `cache` is a folder for the toolchains' caches. `decide` is given each destination and the text of its command.
    `before_fallback` hears that bubblewrap has failed, and raises if the sandbox must not do without `mounts`.
    """

    def __init__(
        self,
        cache: Path,
        decide: Callable[[Destination, str], str | None],
        before_fallback: Callable[[SandboxError], None] = lambda _: None,
        *,
        mounts: bool = True,
    ) -> None:
        self._before_fallback = before_fallback
        self._mounts = mounts
        self._cache = cache
        self._decide = decide
        self._lock = threading.RLock()
        self.reasons: dict[str, str] = {}
        """Why each destination was last refused."""
        self._texts: dict[str, str] = {}
        self._folder = ""
        self._proxy: Proxy | None = None
        self._started: list[_Started] = []
        """The one that was last used is last."""
        self._is_closed = False

    def run(
        self,
        text: str,
        access: Access,
        env: Mapping[str, str],
        *,
        added: Mapping[str, str] = {},
        confined: bool = True,
        has_secrets: bool = False,
        follow: Callable[[Subscribe | None], None] | None = None,
    ) -> Command:
        """Run a text in a new bash. The caller leaves credentials out of `env`. `added` overrides even the toolchains.

        Just before that, `follow` is given the sandbox's `notices`. The next bash gets the same variables,
        unless it `has_secrets`, which any job could read from it while it waits.
        """
        if b"\0" in (encoded := os.fsencode(text)):
            raise SandboxError("It holds a NUL character.")
        with self._lock:
            started = self._started_for(access if confined else None, {**env, **added})
            sandbox = started.sandbox
            if confined:
                toolchains.reset_git_settings(self._cache)
            if follow:
                follow(sandbox.notices())
            snapshot = None
            if sandbox.bounds and not sandbox.is_supervised:
                snapshot = ProtectedFiles(sandbox.bounds, mounted=sandbox.is_mounted)
            launch = self._next_launch(sandbox, access, {**env, **started.variables, **added})
            self._texts[launch.id] = text
            command = sandbox.command(launch)
            command.begin(encoded, partial(self._finish, sandbox, snapshot))
            if confined and not has_secrets:
                sandbox.prestart(self._next_launch(sandbox, access, launch.env))
            return command

    def sandbox(self, access: Access, env: Mapping[str, str]) -> Sandbox:
        """The sandbox that the next command with this access will run in."""
        with self._lock:
            return self._started_for(access, env).sandbox

    def refusals(self, access: Access, output: str) -> list[Refusal]:
        """What was refused since this was last asked, with what a command's `output` shows to be out of its bounds."""
        refusals = record.read(self._record) if self._folder else []
        if refusals:
            record.clear(self._record)
        sandbox = next((each.sandbox for each in self._started[::-1] if each.is_for(access)), None)
        if sandbox and sandbox.bounds:
            found = list(diagnosis.refusals_in(output, access.cwd, sandbox.bounds))
            if "Permission denied" in output and sandbox.is_outdated():
                found += diagnosis.programs_not_run(output)
            known = {refusal.target for refusal in refusals}
            refusals += [each for each in found if each.target not in known]
        return list(dict.fromkeys(refusals))

    def is_busy(self) -> bool:
        with self._lock:
            return any(each.sandbox.is_busy() for each in self._started)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._started:
                self._started.pop().sandbox.stop()
            if self._proxy:
                self._proxy.close()
            if self._folder:
                atexit.unregister(self._close_at_exit)
                with suppress(OSError):
                    os.unlink(self._record)
                for folder in (*self._subfolders, self._folder):
                    remove_folder(folder)

    def _close_at_exit(self, owner: int) -> None:
        """A program may never close its harness. A child that it has forked must leave the folder alone."""
        if os.getpid() == owner:
            self.close()

    @property
    def _record(self) -> str:
        return f"{self._folder}/refused"

    @property
    def _subfolders(self) -> list[str]:
        """The commands' `TMPDIR`, what they have as `/tmp` with bubblewrap, and the copies of settings."""
        return [f"{self._folder}/{name}" for name in ("own", "tmp", "settings")]

    def _started_for(self, access: Access | None, env: Mapping[str, str]) -> _Started:
        if self._is_closed:
            raise SandboxError("The session has ended.")
        found = next((each for each in self._started[::-1] if each.is_for(access) and each.is_reusable()), None)
        if found is None:
            self._stop_idle()
            found = self._start(access, env) if access else _Started(Sandbox(None))
        self._started = [*(each for each in self._started if each is not found), found]
        return found

    def _stop_idle(self) -> None:
        recent = [each for each in self._started if each.is_reusable()][-_KEPT_IDLE:]
        for each in self._started[:]:
            if each not in recent and not each.sandbox.is_busy():
                each.sandbox.stop()
                self._started.remove(each)

    def _start(self, access: Access, env: Mapping[str, str]) -> _Started:
        if not self._folder:
            self._folder = places.new_private_folder()
            atexit.register(self._close_at_exit, os.getpid())
        self._proxy = self._proxy or Proxy(self._judge, self._connect_inside, self._note_refusal)
        own, shared, settings = self._subfolders
        for folder in (own, shared):
            os.makedirs(folder, 0o700, exist_ok=True)
        Path(self._record).touch(0o600)
        tools = toolchains.prepare(os.environ, (*access.write, *access.read), self._cache, Path(settings))
        repositories = (found := survey({access.cwd, *access.write})).repositories
        worktrees = {each: each.worktrees_stamp() for each in repositories}
        bounds = _bounds(access, tools, env.get("PATH", os.defpath), found)
        bounds = bounds._replace(
            tmp=own,
            own_read=(*bounds.own_read, settings),
            hidden=(*bounds.hidden, self._folder),
            proxy_port=self._proxy.port,
            proxy_token=self._proxy.token,
            record=self._record,
        )
        variables = tools.variables | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), own)
        # git would store a file as it is, though a filter that cannot run was to encrypt or strip it.
        if unable := {name for each in repositories for name, path in each.filters() if not bounds.may_read(path)}:
            required = " ".join(f"'filter.{name}.required=true'" for name in unable)
            variables["GIT_CONFIG_PARAMETERS"] = f"{env.get('GIT_CONFIG_PARAMETERS', '')} {required}".lstrip()
        sandbox = Sandbox.start(bounds, self._proxy, shared if self._mounts else None, self._before_fallback)
        return _Started(sandbox, access, variables, worktrees)

    def _next_launch(self, sandbox: Sandbox, access: Access, env: dict[str, str]) -> Launch:
        id = str(len(self._texts) + 1)
        if sandbox.bounds and self._proxy:
            env = env | self._proxy.variables(id, direct_loopback=sandbox.is_mounted or sandbox.is_supervised)
        folder = stamp(access.cwd)
        return Launch(id, _bash(env.get("PATH"), access.write), env, access.cwd, folder[0] if folder else 0)

    def _judge(self, destination: Destination) -> str | None:
        """A process that does not say which command it is of counts as the newest's."""
        id = destination.command if destination.command in self._texts else str(len(self._texts))
        return self._decide(destination._replace(command=id), self._texts.get(id, ""))

    def _note_refusal(self, destination: Destination, reason: str) -> None:
        self.reasons[str(destination)] = reason
        record.add(self._record, Refusal("network", str(destination)))

    def _connect_inside(self, destination: Destination) -> socket.socket | None:
        connections = (each.sandbox.connect(destination) for each in self._started[::-1] if each.access)
        return next(filter(None, connections), None)

    def _finish(self, sandbox: Sandbox, snapshot: ProtectedFiles | None, has_died: bool) -> None:
        sandbox.after_command(has_died)
        for path in snapshot.restore(str(self._cache / "undone")) if snapshot else ():
            record.add(self._record, Refusal("protected", path))


def _bounds(access: Access, tools: toolchains.Toolchains, search_path: str, found: Survey) -> Bounds:
    cwd, write, read = Path(access.cwd), list(access.write), [access.cwd, *access.read]
    if top := checkout_of(cwd):
        git = list(map(str, git_folders(cwd)))
        read += [str(top), *git]  # a commit from a subfolder would otherwise take all the rest for deleted
        read += [store for folder in git for store in borrowed_objects(folder)]
        write += git if within(access.cwd, access.write) else []
    named = [*tools.read, *places.installation()]
    searched = filter(os.path.isabs, search_path.split(os.pathsep))
    links = places.links_on([*named, *searched, sys.executable, os.path.expanduser("~"), os.environ.get("PWD", "/")])
    placeholders = [link for each in found.repositories for link in each.placeholders()]
    # uv deletes an environment whose Python is gone.
    placeholders += places.blocking_links(f"{folder}/.venv/bin/python" for folder in (*project_folders(cwd), *write))
    unmade = (path for path in access.hidden if not os.path.exists(path))  # only what is there can be hidden
    frozen = (*protected.frozen(write, found.linked_settings), *access.frozen, *unmade)
    return Bounds(
        own_read=places.outermost(
            path for path in (*access.shown, *places.installation()) if within(path, access.hidden)
        ),
        own_write=tools.caches,
        read=places.outermost((*places.real(named), *read, *access.shown)),
        write=places.outermost(write),
        hidden=places.outermost((*access.hidden, *tools.hidden, *protected.keys((*read, *write)))),
        frozen=(*frozen, *access.append_only),
        append_only=tuple(path for path in access.append_only if not within(path, frozen)),
        links=tuple((tools.links | dict([*links, *placeholders])).items()),
        sockets=access.sockets,
        network="proxy",
        ports=access.ports,
        exec=True,
        best_effort=True,
    )


@lru_cache(8)
def _bash(search_path: str | None, writable: tuple[str, ...]) -> str:
    """The bash on PATH, outside writable folders: a command could plant one there for an unconfined command."""
    folders = [
        each for each in (search_path or "").split(os.pathsep) if os.path.isabs(each) and not within(each, writable)
    ]
    return places.find_program("bash", [*folders, "/usr/bin"]) or "/bin/bash"
