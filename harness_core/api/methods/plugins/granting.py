"""Granting permissions, and giving a plugin that failed another chance."""

import os
from pathlib import Path

from harness_core.agent.request import working_folder
from harness_core.api.methods.plugins.listing import Listing
from harness_core.api.plugin_views import PluginView
from harness_core.api.table import method
from harness_core.errors import NotFound, Refused, UsageError
from harness_core.plugins.plugin import Permissions, Plugin
from harness_core.plugins.trusting.grants import NOTHING
from harness_core.sandbox.places import installation
from harness_core.storage.roots import inside


class Granting(Listing):
    @method
    def grant(self, plugin_id: str, permissions: Permissions, *, cwd: str | Path | None = None) -> PluginView:
        """Let a plugin reach more than it declared, on this device. Grants outlast updates."""
        plugin = self._confined(plugin_id, folder := working_folder(cwd))
        permissions = _absolute(permissions, folder)
        for path in (*permissions.read, *permissions.write):
            if any(inside(os.path.realpath(path), root) for root in self._roots):
                raise Refused(f"{path} belongs to the harness, and no grant reaches it.")
            if not os.path.exists(path):
                raise NotFound(f"There is no file or folder {path}, so nothing was granted.", "Make it first.")
            if inside(os.path.realpath(path), "/dev"):
                raise Refused(f"{path} is among the devices, and no grant reaches those.")
        for path in permissions.write:
            if any(inside(os.path.realpath(path), place) for place in (*installation(), "/proc", "/sys")):
                raise Refused(f"{path} belongs to the harness or the system, and no grant lets a plugin change it.")
        self._registry.grants.grant(plugin.key, permissions)
        self._load_again(plugin)
        return self.show(plugin.id, cwd=folder)

    @method
    def revoke(
        self, plugin_id: str, permissions: Permissions | None = None, *, cwd: str | Path | None = None
    ) -> PluginView:
        """Take these permissions away, whether granted or declared. With none named, take back all grants."""
        plugin = self._confined(plugin_id, folder := working_folder(cwd))
        if permissions is None:
            self._registry.grants.revoke_grants(plugin.key)
        else:
            self._registry.grants.revoke(plugin, _absolute(permissions, folder), folder)
        return self.show(plugin.id, cwd=folder)

    @method
    def retry(self, plugin_id: str, *, cwd: str | Path | None = None) -> PluginView:
        """End a plugin's pause, and deliver its parked and waiting events."""
        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        self._load_again(plugin)
        self._bus.retry(plugin.key)
        return self.show(plugin.id, cwd=folder)

    def _confined(self, plugin_id: str, cwd: Path) -> Plugin:
        if not (plugin := self._registry.catalog.get(plugin_id, cwd)).third_party:
            raise Refused(f"{plugin.id} is part of the program, so permissions do not apply to it.")
        return plugin

    def _load_again(self, plugin: Plugin) -> None:
        self._registry.breaker.resume(plugin.key)
        if self._registry.trust.read().state(plugin) == "trusted":
            self._host.learn(plugin)


def _absolute(permissions: Permissions, cwd: Path) -> Permissions:
    if permissions == NOTHING:
        raise UsageError("Name a permission, such as network=true or read=~/notes.")
    if not all(item and "\0" not in item for item in (*permissions.read, *permissions.write, *permissions.env)):
        raise UsageError("A path or a variable's name cannot be empty or hold a NUL character.")

    def absolute(paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(os.path.normpath(cwd / os.path.expanduser(path)) for path in paths)

    return permissions.replace(read=absolute(permissions.read), write=absolute(permissions.write))
