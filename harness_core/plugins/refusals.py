"""What the sandbox has refused a plugin or an app, each with the grant that would allow it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from shlex import quote

from harness_core.network import Destination, HostPattern
from harness_core.plugins.plugin import Permissions
from harness_core.redaction import Redactor
from harness_core.storage.files import remove_files
from harness_core.storage.roots import Roots, inside
from harness_core.worker.confine import record
from hookspecs.frozen import Frozen

_FOLDER = "refusals"
_MOST_SHOWN = 20


class RefusalView(Frozen, frozen=True):
    kind: record.Kind
    target: str
    """A path, or `HOST:PORT`. It is empty if the network or programs were refused as a whole."""
    fix: str | None
    """The command that would allow it. There is none for what is protected or private."""

    def __str__(self) -> str:
        verb = {"network": "connect to", "protected": "write"}.get(self.kind, self.kind)
        what = "run programs" if self.kind == "exec" else f"{verb} {self.target or 'the network'}"
        return f"{what}. " + (f"To allow it, run: {self.fix}" if self.fix else "No grant allows that.")

    def is_named_in(self, text: str) -> bool:
        """Whether a text has its file's name or its host, which a URL gives without the usual port."""
        is_host = self.kind == "network"
        name = self.target.rpartition(":")[0] if is_host else os.path.basename(self.target)
        return bool(name and re.search(rf"(?<!\w){re.escape(name)}(?![\w{'' if is_host else '/'}])", text))


class Refusals:
    """One plugin's or app's record, which its supervisor and its proxy add to. `command` is what grants it more."""

    def __init__(self, roots: Roots, key: str, command: str) -> None:
        self.path = f"{roots.state}/{_FOLDER}/{key}"
        self._roots = roots
        self._command = command

    @classmethod
    def of_plugin(cls, roots: Roots, key: str) -> Refusals:
        return cls(roots, key, f"harness plugins grant {key.partition('@')[0]}")

    @classmethod
    def of_app(cls, roots: Roots, name: str) -> Refusals:
        return cls(roots, f"app.{name}", f"harness apps grant {name}")

    def opened(self) -> str:
        """The path, once a refusal can be added there."""
        with suppress(OSError):
            Path(self.path).parent.mkdir(0o700, exist_ok=True)
        return self.path

    def size(self) -> int:
        """Asked after every call. Most plugins have no record, and a failed `stat` takes thrice as long to say so."""
        if os.access(self.path, os.F_OK):
            with suppress(OSError):
                return os.stat(self.path).st_size
        return 0

    def shown(self, allowed: Permissions) -> list[RefusalView]:
        """The latest, without those that have been granted since."""
        return list(dict.fromkeys(self._views(allowed)))[-_MOST_SHOWN:]

    def redacted(self, allowed: Permissions, secrets: Mapping[str, str | None]) -> tuple[RefusalView, ...]:
        """As `shown`, for outside a session. The supervisor knows no secret, so a path or a host may hold one."""
        redactor = Redactor()
        for name, value in secrets.items():
            redactor.add(name, value)
        return tuple(
            view.replace(target=redactor.text(view.target), fix=view.fix and redactor.text(view.fix))
            for view in self.shown(allowed)
        )

    def forget(self) -> None:
        Path(self.path).unlink(missing_ok=True)

    def _views(self, allowed: Permissions) -> Iterator[RefusalView]:
        for kind, target in record.read(self.path):
            if kind == "protected" or (kind != "network" and any(inside(target, root) for root in self._roots)):
                yield RefusalView(kind, target, None)
            elif value := _lacking(allowed, kind, target):
                yield RefusalView(kind, target, f"{self._command} {quote(f'{kind}={value}')}")


def forget_all(roots: Roots) -> None:
    remove_files(roots.state / _FOLDER)


def _lacking(allowed: Permissions, kind: str, target: str) -> str | None:
    """The value of the permission that would allow it, unless it is allowed."""
    if kind == "exec":
        return None if allowed.exec else "true"
    if kind == "network":
        with suppress(ValueError):
            host = HostPattern.parse(target)
            destination = Destination(host.host, host.port or 443)
            return None if allowed.reaches(destination) else str(HostPattern.for_(destination.classified()))
        return None if allowed.network else "true"
    granted = (*allowed.write, *(allowed.read if kind == "read" else ()))
    if any(inside(target, os.path.realpath(os.path.expanduser(path))) for path in granted):
        return None
    return record.to_grant(target)
