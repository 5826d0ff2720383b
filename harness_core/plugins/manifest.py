"""`harness.toml`, and the contributions that lie beside it."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from harness_core.errors import PluginError, UsageError
from harness_core.plugins.plugin import Contribution, Description, Kind, Permissions, Setting
from harness_core.plugins.settings import checked
from harness_core.storage.text import read_toml
from hookspecs.frozen import Frozen

ENTRY_POINT_GROUP = "harness.plugins"
MANIFEST = "harness.toml"

_CONTRIBUTIONS: dict[Kind, str] = {
    "skill": r"skills/(?:[^/]+/)*?([^/]+)/skill\.md",
    "prompt": r"prompts/(.+)\.md",
    "rule": r"rules/(.+)\.md",
    "theme": r"themes/([^/]+)\.(?:toml|json)",
    "agent": r"agents/([^/]+)\.md",
}


class Manifest(Frozen, frozen=True, forbid_unknown_fields=True):
    title: str = ""
    description: str = ""
    extends: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    settings: dict[str, Setting] = {}
    permissions: Permissions = Permissions()


def with_package(description: Description, folder: Path, package: PurePosixPath, files: Collection[str]) -> Description:
    """Add what a plugin's package folder holds."""
    path = str(package / MANIFEST)
    manifest = read_toml(folder / path, Manifest, PluginError, path) if path in files else Manifest()
    description = with_manifest(description, manifest).replace(contributions=tuple(contributions_in(package, files)))
    if (servers := str(package / "mcp.json")) not in files:
        return description
    from harness_core.plugins.formats.mcp import with_servers

    return with_servers(description, folder, files, servers)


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


def contributions_in(package: PurePosixPath, files: Collection[str]) -> Iterator[Contribution]:
    prefix = re.escape(f"{package}/") if package.parts else ""
    for kind, pattern in _CONTRIBUTIONS.items():
        for match in filter(None, map(re.compile(prefix + pattern, re.IGNORECASE).fullmatch, sorted(files))):
            yield Contribution(kind, match[1], match[0])
