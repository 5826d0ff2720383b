"""`harness.toml`: what a plugin says of itself, its settings and its permissions."""

from collections.abc import Iterator
from typing import Any, get_args

from msgspec.structs import asdict

from harness_core.errors import PluginError, UsageError
from harness_core.plugins.plugin import Description, Permissions, Setting, SettingType
from harness_core.plugins.settings import checked
from hookspecs.frozen import Frozen

ENTRY_POINT_GROUP = "harness.plugins"
MANIFEST = "harness.toml"


class _WrittenSetting(Setting, frozen=True):
    """Its type is checked later, since the decoder's error would name neither the setting nor the choices."""

    type: Any = "string"


class Manifest(Frozen, frozen=True, forbid_unknown_fields=True):
    title: str = ""
    description: str = ""
    extends: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    settings: dict[str, _WrittenSetting] = {}
    permissions: Permissions = Permissions()


def with_manifest(description: Description, manifest: Manifest) -> Description:
    settings = {name: Setting(**asdict(written)) for name, written in manifest.settings.items()}
    for name, setting in settings.items():
        if setting.type not in (types := get_args(SettingType)):
            raise PluginError(f"{MANIFEST} has a wrong type for the setting {name}. Use one of: {', '.join(types)}.")
        try:
            if setting.default is not None:
                checked(name, setting, setting.default)
        except UsageError as error:
            raise PluginError(f"{MANIFEST} has a wrong default. {error}") from error
    return description.replace(
        title=manifest.title or description.id,
        summary=manifest.description or description.summary,
        extends=manifest.extends,
        replaces=manifest.replaces,
        settings=settings,
        permissions=manifest.permissions,
        problems=(*description.problems, *_idle_permissions(manifest.permissions)),
    )


def _idle_permissions(permissions: Permissions) -> Iterator[str]:
    for path in (*permissions.read, *permissions.write):
        if not path or path.startswith(("$", "%")) or "*" in path:
            yield f"In {MANIFEST}, the path {path!r} gives nothing. Name a file or a folder, as in '~/notes'."
    for name in permissions.env:
        if not name or not set(name).isdisjoint("$,= "):
            yield f"In {MANIFEST}, env has {name!r}, which is no variable's name. Write them as in ['TOKEN', 'AWS_*']."
