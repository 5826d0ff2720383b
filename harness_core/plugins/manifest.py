"""`harness.toml`: what a plugin says of itself, its settings and its permissions."""

from harness_core.errors import PluginError, UsageError
from harness_core.plugins.plugin import Description, Permissions, Setting
from harness_core.plugins.settings import checked
from hookspecs.frozen import Frozen

ENTRY_POINT_GROUP = "harness.plugins"
MANIFEST = "harness.toml"


class Manifest(Frozen, frozen=True, forbid_unknown_fields=True):
    title: str = ""
    description: str = ""
    extends: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    settings: dict[str, Setting] = {}
    permissions: Permissions = Permissions()


def with_manifest(description: Description, manifest: Manifest) -> Description:
    for name, setting in manifest.settings.items():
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
        settings=manifest.settings,
        permissions=manifest.permissions,
    )
