"""What the sandbox has refused a plugin or an app, each with the grant that would allow it."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from shlex import quote

from harness_core.denials import Denials
from harness_core.errors import HarnessError
from harness_core.network import Destination, HostPattern, is_local, is_public
from harness_core.plugins.grants import check_grantable
from harness_core.plugins.plugin import Permissions
from harness_core.redaction import Redactor
from harness_core.storage.files import remove_files, remove_tree
from harness_core.storage.roots import Roots, inside
from harness_core.worker.confine import record
from hookspecs.frozen import Frozen

_FOLDER = "refusals"
_MOST_SHOWN = 20


class RefusalView(Frozen, frozen=True):
    """One thing that the sandbox refused, as a person is shown it."""

    kind: record.Kind
    target: str
    """A path, or `HOST:PORT`. It is empty if the network or programs were refused as a whole."""
    fix: str | None
    """The command that would allow it. There is none for what is protected, private or denied by a rule."""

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

    def recorded(self) -> list[record.Refusal]:
        return record.read(self.path)

    def shown(self, allowed: Permissions, denials: Denials, *, after: int = 0) -> list[RefusalView]:
        """The latest, without those that have been granted since. The first `after` of the record are left out."""
        lacking = [(each, value) for each in self.recorded()[after:] if (value := _lacking(allowed, *each))]
        views = []
        for (kind, target), value in lacking[-_MOST_SHOWN:]:
            fix = f"{self._command} {quote(f'{kind}={value}')}"
            views.append(RefusalView(kind, target, fix if self._grant_helps(kind, target, value, denials) else None))
        return views

    def redacted(
        self, allowed: Permissions, denials: Denials, secrets: Mapping[str, str | None]
    ) -> tuple[RefusalView, ...]:
        """As `shown`, for outside a session. The supervisor knows no secret, so a path or a host may hold one."""
        redactor = Redactor()
        for name, value in secrets.items():
            redactor.add(name, value)
        return tuple(
            view.replace(target=redactor.text(view.target), fix=view.fix and redactor.text(view.fix))
            for view in self.shown(allowed, denials)
        )

    def forget(self) -> None:
        remove_tree(Path(self.path))

    def _grant_helps(self, kind: record.Kind, target: str, value: str, denials: Denials) -> bool:
        if kind == "network" and (destination := _destination(target)):
            with suppress(ValueError):
                if not (is_public(destination.host) or is_local(destination.host)):
                    return False
            return not denials.connecting(destination)
        if kind not in ("read", "write"):
            return kind != "protected"
        from harness_core.sandbox.protected import is_protected

        try:
            check_grantable(Permissions(write=(value,)) if kind == "write" else Permissions(read=(value,)), self._roots)
        except HarnessError:
            return False
        tested = target + "/" * os.path.isdir(target)
        return not (
            denials.reading(tested) if kind == "read" else denials.writing(tested) or is_protected(target, [value])
        )


def forget_all(roots: Roots) -> None:
    remove_files(roots.state / _FOLDER)


def _lacking(allowed: Permissions, kind: str, target: str) -> str | None:
    """The value of the permission that it would take, unless it is allowed or there is no longer anything to read."""
    if kind == "protected":
        return target
    if kind == "exec":
        return None if allowed.exec else "true"
    if kind == "network":
        if destination := _destination(target):
            return None if allowed.reaches(destination) else str(HostPattern.for_(destination.classified()))
        return None if allowed.network else "true"
    granted = (*allowed.write, *(allowed.read if kind == "read" else ()))
    if any(inside(target, os.path.realpath(os.path.expanduser(path))) for path in granted):
        return None
    return record.to_grant(target) if kind == "write" or os.path.exists(target) else None


def _destination(target: str) -> Destination | None:
    with suppress(ValueError):
        host = HostPattern.parse(target)
        return Destination(host.host, host.port or 443)
    return None
