"""Switching and configuring plugins."""

from pathlib import Path
from typing import Any

from harness_core.agent.request import working_folder
from harness_core.api.methods.plugins.listing import Listing
from harness_core.api.plugin_views import PluginView
from harness_core.api.table import method
from harness_core.errors import NotFound, Refused, UsageError
from harness_core.host.active import contributions_of
from harness_core.plugins.attachments import EVERYWHERE, Scope
from harness_core.plugins.eligibility import Eligibility
from harness_core.plugins.plugin import Plugin, normalised
from hookspecs import Caller


class Switches(Listing):
    @method
    def attach(self, id: str, scope: Scope = EVERYWHERE, *, cwd: str | Path | None = None) -> PluginView | None:
        """Switch a plugin or one contribution on for a scope, from the next turn."""
        return self._say(id, scope, True, working_folder(cwd))

    @method
    def detach(self, id: str, scope: Scope = EVERYWHERE, *, cwd: str | Path | None = None) -> PluginView | None:
        """Switch a plugin or one contribution off for a scope, from the next turn."""
        return self._say(id, scope, False, working_folder(cwd))

    @method
    def inherit(self, id: str, scope: Scope = EVERYWHERE, *, cwd: str | Path | None = None) -> PluginView | None:
        """Take back what was said for a scope, so that a wider one decides."""
        return self._say(id, scope, None, working_folder(cwd))

    @method
    def configure(self, plugin_id: str, settings: dict[str, Any], *, cwd: str | Path | None = None) -> PluginView:
        """Set some of a plugin's settings. Null restores the default."""
        self._refuse_descriptor(plugin_id, working_folder(cwd))
        plugin = self._registry.catalog.get(plugin_id, working_folder(cwd))
        self._registry.settings.configure(plugin, settings)
        if self._registry.trust.read().state(plugin) == "trusted":
            self._host.learn(plugin)
        return self.show(plugin.id, cwd=cwd)

    def _say(self, id: str, scope: Scope, word: bool | None, cwd: Path) -> PluginView | None:
        """The plugin as it now stands in that scope; None for a guard that is gone and is being let go."""
        self._refuse_descriptor(id, cwd)
        if connection := self._connection(id):
            self._features.switch(id=f"apps:app:{connection}", scope=scope, on=word)
            return self.show("apps", agent_id=scope.agent_id, project_id=scope.project_id)
        plugin_id, colon, contribution = id.partition(":")
        id = (plugin_id := normalised(plugin_id)) + colon + contribution
        keys = set(self._registry.known_keys(plugin_id, cwd))
        gone = not word and keys and plugin_id not in self._registry.catalog.discover(cwd)
        if not gone:
            self._check_switch(plugin := self._registry.catalog.get(plugin_id, cwd), id, word)
            keys = {plugin.key} if word or colon else {plugin.key, *keys}
            self._registry.trust.say_removed(plugin.key, False)
        if not scope.unattended:
            for key in keys:
                self._registry.attachments.say(key + colon + contribution, scope, word)
        elif contribution:
            raise UsageError("Unattended turns are allowed for a whole plugin, not for one contribution.")
        else:
            for key in keys:
                self._registry.trust.say_unattended(key, word)
        if word and not colon and not plugin.error:
            self._registry.guards.note(
                plugin.key, plugin.third_party and Eligibility(self._registry, Caller()).is_guard(plugin)
            )
        return None if gone else self.show(plugin_id, cwd=cwd, agent_id=scope.agent_id, project_id=scope.project_id)

    def _connection(self, id: str) -> str | None:
        """The connected app that an id stands for: `apps:app:NAME`, or a bare name that no plugin has."""
        if "apps:app:" + (name := id.lower().removeprefix("apps:app:")) not in self._switches(Caller()):
            return None
        taken = {*self._registry.catalog.discover(), *self._registry.trust.read().guards, *self._registry.guards.read()}
        return None if normalised(id) in taken else name

    def _check_switch(self, plugin: Plugin, id: str, word: bool | None) -> None:
        if id == plugin.id:
            if plugin.required and word is False:
                raise Refused(f"{plugin.id} cannot be detached. {plugin.required}")
        elif word is not None:
            known = [item.id(plugin.id) for item in contributions_of(plugin, self._host.known_registration(plugin))]
            if id not in known:
                fix = f"A plugin's tools are known once it is trusted. Run: harness plugins show {plugin.id}"
                raise NotFound.among("contribution", id, known, fix)
