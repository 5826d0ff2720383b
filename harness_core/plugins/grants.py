"""`plugin-grants.json`: what the person has added to a plugin's permissions on this device, and taken from them."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import NotFound, Refused, UsageError
from harness_core.network import HostPattern
from harness_core.plugins.plugin import WITH_LEVELS, Permission, Permissions, Plugin, Setting, normalised, union
from harness_core.plugins.settings import checked, is_yes_or_no
from harness_core.storage.document import Document, Versioned
from harness_core.storage.roots import Roots, inside
from harness_core.worker.confine.record import to_grant
from hookspecs.frozen import Frozen

NOTHING = Permissions()

_GIVEN_BY = {"read": ("read", "write"), "write": ("write",), "env": ("env",), "network": ("network",)}
"""For a path, a host or a variable, the permissions in which a wider one may stand."""


class _Grants(Versioned):
    plugins: dict[str, Permissions] = {}
    revoked: dict[str, Permissions] = {}
    """What is taken from whatever the plugin declares, now or after an update."""


class HeldPermissions(Frozen, frozen=True):
    declared: Permissions
    """What a plugin declares, without what is `revoked`."""
    granted: Permissions
    revoked: Permissions


class Grants:
    """The permissions that a person has given to each plugin or taken from it, on this device."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._document = Document(roots.state / "plugin-grants.json", _Grants)

    def of(self, plugin: Plugin) -> HeldPermissions:
        """What a plugin declares, was granted and has lost. Nothing is taken from one that a policy requires."""
        grants, declared = self._document.read(), plugin.description.permissions
        granted = grants.plugins.get(plugin.key, NOTHING)
        if plugin.managed.required_by or plugin.key not in grants.revoked:
            return HeldPermissions(declared, granted, NOTHING)
        kept = _without(declared, grants.revoked[plugin.key])
        return HeldPermissions(kept, granted, _difference(declared, kept, granted))

    def effective(self, plugin: Plugin) -> Permissions:
        """All that a plugin may reach."""
        held = self.of(plugin)
        return held.declared if held.granted is NOTHING else union(held.declared, held.granted)

    def require(self, plugin: Plugin, name: str, value: str, what: str) -> None:
        """Raise `Refused` unless a plugin has a permission. `value` is the least that it needs, as TOML."""
        if getattr(self.effective(plugin), name):
            return
        fix = f"Its harness_permissions need {name} = {value}."
        if plugin.third_party:
            grant = f"harness plugins grant {plugin.id} {name}={value.strip('"')}"
            fix = f"Its harness.toml needs [permissions] {name} = {value}. Or run: {grant}"
        raise Refused(f"{plugin.id} may not {what}.", fix)

    def rewrites(self, plugin: Plugin) -> bool:
        """Whether it is meant to rewrite the conversation. Revoking that must not turn a redactor off unnoticed."""
        return plugin.description.rewrites or self.of(plugin).granted.conversation == "write"

    def grant(self, key: str, more: Permissions, cwd: Path) -> None:
        check_grantable(more := absolute_permissions(more, cwd), self._roots)
        with self._document.edit() as grants:
            grants.plugins[key] = union(grants.plugins.get(key, NOTHING), more)

    def revoke(self, plugin: Plugin, less: Permissions, cwd: Path) -> None:
        """Take these away, granted or declared. If one is not held, or would stay by another, nothing changes."""
        key, declared, less = plugin.key, self.of(plugin).declared, absolute_permissions(less, cwd)
        with self._document.edit() as grants:
            granted = grants.plugins.get(key, NOTHING)
            kept, grants.plugins[key] = _without(declared, less, cwd), _without(granted, less, cwd)
            grants.revoked[key] = union(grants.revoked.get(key, NOTHING), _difference(declared, kept))
            _check_gone(plugin.id, less, union(declared, granted), union(kept, grants.plugins[key]), cwd)

    def revoke_grants(self, key: str) -> None:
        with self._document.edit() as grants:
            grants.plugins.pop(key, None)

    def forget(self, key: str) -> None:
        with self._document.edit() as grants:
            grants.plugins.pop(key, None)
            grants.revoked.pop(key, None)


def _without(held: Permissions, less: Permissions, cwd: Path | None = None) -> Permissions:
    """What nothing in `less` includes."""
    return Permissions.of(one for one in held.each() if not any(_includes(taken, one, cwd) for taken in less.each()))


def _difference(held: Permissions, *others: Permissions) -> Permissions:
    """What none of the others names."""
    return Permissions.of(one for one in held.each() if not any(one in other.each() for other in others))


def _check_gone(id: str, less: Permissions, before: Permissions, after: Permissions, cwd: Path) -> None:
    fix = f"Run: harness plugins show {id}"
    for name, value in less.each():
        shown = _as_typed((name, value))
        for held in after.each():
            if held[0] in _GIVEN_BY.get(name, ()) and _includes(held, (held[0], value), cwd):
                raise Refused(f"{id} would keep {shown}, as part of {_as_typed(held)}. Revoke that too.", fix)
        if not any(_includes((name, value), held, cwd) for held in before.each()):
            raise NotFound(f"{id} does not have the permission {shown}, so nothing was revoked.", fix)


def _as_typed(permission: Permission) -> str:
    name, value = permission
    return f"{name}={'true' if value is True else value}"


def _includes(wider: Permission, narrower: Permission, cwd: Path | None) -> bool:
    """Whether to lose the first is to lose the second. To lose reading the workspace is to lose writing it too."""
    (name, whole), (other, part) = wider, narrower
    if name != other:
        return False
    if name in ("read", "write"):
        return _place(part, cwd).is_relative_to(_place(whole, cwd))
    if name in WITH_LEVELS:
        return whole in ("read", part)
    if name == "connections":
        return normalised(whole) == normalised(part)
    if name == "network" and True not in (whole, part):
        return HostPattern.parse(whole).includes(HostPattern.parse(part))
    return whole in (True, part) or (name == "env" and fnmatchcase(part, whole))


def _place(path: str, cwd: Path | None) -> Path:
    """With no working folder, paths are compared as they are written."""
    path = os.path.expanduser(path.replace("\0", ""))
    return Path(os.path.realpath(cwd / path) if cwd else os.path.normpath(path))


def parse_permissions(assignments: Iterable[str], revoke: str) -> Permissions | None:
    """Read `PERMISSION=VALUE` as a person types it. `revoke` says how to take the permission `{name}` back."""
    values: dict[str, Any] = {}
    for name, equals, text in (assignment.partition("=") for assignment in assignments):
        if (name := name.strip().lower()) not in (known := Permissions.__struct_fields__):
            raise UsageError(NotFound.among("permission", name, known).message, f"There are: {', '.join(known)}.")
        if equals and not text.strip():  # as from a variable that is not set, which must not mean every host
            raise UsageError(f"The value of {name}= is empty.")
        if name == "network" and text and not is_yes_or_no(text):
            hosts = values.get(name, [])
            values[name] = hosts is True or [*hosts, *checked(name, Setting("list"), text)]
        elif isinstance(default := getattr(NOTHING, name), tuple):
            is_one_path = name in ("read", "write") and not text.startswith("[")
            values[name] = [*values.get(name, ()), *([text] if is_one_path else checked(name, Setting("list"), text))]
        elif default is None:
            values[name] = text.lower()
        elif checked(name, Setting("boolean"), text or "true"):
            values[name] = True
        else:
            raise UsageError("A grant only adds.", revoke.replace("{name}", name))
    try:
        return msgspec.convert(values, Permissions) if values else None
    except msgspec.ValidationError as error:
        raise UsageError(f"Wrong permission: {error}.", "Run: harness plugins grant --help") from error


def absolute_permissions(permissions: Permissions, cwd: Path) -> Permissions:
    if permissions == NOTHING:
        raise UsageError("Name a permission, such as network=api.example.com or read=~/notes.")
    if not all(item and "\0" not in item for item in (*permissions.read, *permissions.write, *permissions.env)):
        raise UsageError("A path or a variable's name cannot be empty or hold a NUL character.")

    def absolute(paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(os.path.normpath(cwd / os.path.expanduser(path)) for path in paths)

    return permissions.replace(read=absolute(permissions.read), write=absolute(permissions.write))


def check_grantable(permissions: Permissions, roots: Roots) -> None:
    """Refuse the paths that no grant reaches, and those that are missing, but for a program's own place in the home."""
    from harness_core.sandbox.places import installation

    for path in (*permissions.read, *permissions.write):
        if any(inside(os.path.realpath(path), root) for root in roots):
            raise Refused(f"{path} belongs to the harness, and no grant reaches it.")
        if not (os.path.exists(path) or (path in permissions.write and to_grant(path) == path)):
            raise NotFound(f"There is no file or folder {path}, so nothing was granted.", "Make it first.")
        if inside(os.path.realpath(path), "/dev"):
            raise Refused(f"{path} is among the devices, and no grant reaches those.")
    for path in permissions.write:
        if any(inside(os.path.realpath(path), place) for place in (*installation(), "/proc", "/sys")):
            raise Refused(f"{path} belongs to the harness or the system, and no grant lets a plugin change it.")
