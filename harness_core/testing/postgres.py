"""A throwaway PostgreSQL server, which listens only on a socket in a folder of its own."""

import os
import pwd
import shutil
import subprocess
import tempfile
from glob import glob
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from harness_core.errors import HarnessError
from harness_core.storage.names import new_id


def programs() -> Path | None:
    """The folder of the server's programs: that on `PATH`, or else where Debian keeps them."""
    found = shutil.which("pg_ctl") or max(glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
    folder = Path(found).resolve().parent if found else None
    return folder if folder and (folder / "postgres").exists() else None


class Postgres:
    """A server for the length of a `with` block. `settings` are the server's, such as `fsync="off"`."""

    def __init__(self, **settings: object) -> None:
        if (folder := programs()) is None:
            raise HarnessError("PostgreSQL is not installed.", "Install it, and put its pg_ctl on PATH.")
        self._programs = folder
        self._settings = settings
        self._owner: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="harness-pg-", dir="/tmp"))  # a socket's path must be short
        try:
            if os.getuid() == 0:  # the server refuses to run as root
                user = pwd.getpwnam("nobody")
                os.chown(self.folder, user.pw_uid, user.pw_gid)
                self._owner = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            self._run("initdb", "--no-sync", "--username=harness", "--auth=trust", "--encoding=UTF8", "--no-locale")
            settings = {"listen_addresses": "", "unix_socket_directories": self.folder, **self._settings}
            with open(self.folder / "data/postgresql.conf", "a") as file:
                file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def new_database(self) -> str:
        """The address of an empty database."""
        self._run("createdb", "--username=harness", f"--host={self.folder}", name := f"d{new_id()}")
        return f"postgresql://harness@/{name}?host={quote(str(self.folder))}"

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", f"--log={self.folder}/log")

    def stop(self) -> None:
        """As in a crash: the next start recovers from the log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program: str, *words: str) -> None:
        environment = {"PGDATA": str(self.folder / "data"), "PATH": os.defpath, "LC_ALL": "C"}
        command = [str(self._programs / program), *words]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, **self._owner)
        if done.returncode:
            raise HarnessError(f"{program} failed: {done.stderr.strip()}")
