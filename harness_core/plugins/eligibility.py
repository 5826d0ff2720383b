"""Whether a plugin takes part for a caller and, if not, what would change that."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from pathlib import Path
from shlex import quote
from typing import Self

from harness_core.plugins import workspace
from harness_core.plugins.attachments import Attachments, CallerSwitches
from harness_core.plugins.folders import PLACES
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.trust import Trust, looks_like_guard
from harness_core.storage.roots import given_path
from hookspecs import Caller
from hookspecs.frozen import Frozen


class BlockedReason(Frozen, frozen=True):
    """Why a plugin does not run, and the command that would change that."""

    reason: str
    fix: str


class RunPlugins(Frozen, frozen=True):
    """What a person names for one run: plugins' folders, and a lock file that shuts out all other third parties."""

    folders: tuple[Path, ...] = ()
    lock: Path | None = None

    @classmethod
    def of(cls, folders: Collection[str | Path], lock: str | Path | None, cwd: Path) -> Self | None:
        if not folders and lock is None:
            return None
        return cls(tuple(given_path(each, cwd) for each in folders), None if lock is None else given_path(lock, cwd))


class Eligibility:
    """Which plugins may run for one caller, by the attachments and trust as they were at one moment."""

    def __init__(
        self,
        trust: Trust,
        attachments: Attachments,
        shared_guards: Mapping[str, bool],
        why_paused: Callable[[Plugin], str | None],
        caller: Caller,
        *,
        unattended: bool,
        cwd: Path | None,
        chosen: Collection[str],
        only_chosen: bool,
    ) -> None:
        self.trust = trust
        self._why_paused = why_paused
        self.caller = caller
        self._unattended = unattended
        self.cwd = cwd
        self._chosen = chosen
        self._only_chosen = only_chosen
        self._shared_guards = shared_guards
        self.attachments = attachments
        if trust.removed:
            self.attachments = deepcopy(attachments)
            self.attachments.remove(trust.removed)
        scopes = self._scopes = self.attachments.seen_by(caller).scopes
        if unattended:
            switches = self.trust.unattended
            scopes = ({id: False for id, on in switches.items() if not on}, *scopes, switches)
        self._switches = CallerSwitches(tuple(filter(None, (dict.fromkeys(chosen, True), *scopes))))
        self._lone = self._switches.lone_contributions()

    def is_on(self, plugin: Plugin, contribution_id: str | None = None) -> bool:
        if plugin.managed.required_by or (plugin.required and contribution_id is None):
            return True
        key = plugin.keyed(contribution_id) if contribution_id else plugin.key
        return self._switches.is_on(key, plugin.on_by_default)

    def is_wanted(self, plugin: Plugin) -> bool:
        """Whether the plugin, or any one of its contributions, is switched on."""
        return self.is_on(plugin) or plugin.key in self._lone

    def lone_tools_of_guards(self) -> list[tuple[str, str]]:
        """The key and the tool's name, for each tool of a guard that is switched on by itself."""
        ids = {id for switches in self._switches.scopes for id in switches if ":tool:" in id} if self._lone else ()
        named = (id.partition(":tool:") for id in ids if self._switches.is_on(id, False))
        return [(key, name) for key, _, name in named if self.trust.guards.get(key, self._shared_guards.get(key))]

    def missing_guards(self, present: Collection[str]) -> list[str]:
        """The keys that are switched on and not among those `present`, unless they are known not to be guards."""
        here, shared = self.trust.guards, self._shared_guards
        keys = {key for known in (here, shared) for key, guard in known.items() if guard}
        keys |= self.attachments.attached().difference(here, shared, PLACES)
        return [
            key
            for key in sorted(keys.difference(present))
            if self._bears_here(key) and self._switches.is_on(key, "@" in key or key in self.trust.on_by_default)
        ]

    def is_guard(self, plugin: Plugin) -> bool:
        """Whether a plugin is a guard: by what loading it showed, here or on another device, or else by its source."""
        here, shared = self.trust.guards.get(plugin.key), self._shared_guards.get(plugin.key)
        if plugin.origin == "loose" and plugin.path:  # each edit is trusted, and may add a guard
            return bool(here) or looks_like_guard(plugin.path.parent, (plugin.path.name,))
        if here is not None:
            return here or bool(shared and self.trust.state(plugin) != "trusted")
        if shared or (plugin.origin == "workspace" and plugin.key not in self.attachments.attached()):
            return bool(shared)  # a cloned repository cannot hold up turns by itself
        if plugin.error or plugin.path is None:
            return shared is None
        return plugin.description.guard or (
            bool(plugin.description.entries)
            and looks_like_guard(plugin.path, plugin.files, plugin.description.rewrites)
        )

    def is_needed(self, plugin: Plugin) -> bool:
        """Whether a turn must not start without it. What the application's own would have registered is unknown."""
        return (
            not plugin.third_party or bool(plugin.managed.required_by) or (self.is_on(plugin) and self.is_guard(plugin))
        )

    def obstacle(self, plugin: Plugin) -> BlockedReason | None:
        id, state = plugin.id, self.trust.state(plugin)
        if plugin.managed.refusal:
            return BlockedReason(plugin.managed.refusal, plugin.managed.fix)
        if plugin.error:
            return BlockedReason(f"broken: {plugin.error}", f"harness plugins show {id}")
        if self._only_chosen and plugin.third_party and plugin.key not in self._chosen:
            return BlockedReason("not in the lock file", "harness plugins lock")
        if state == "changed":
            reason = "not trusted with all that it now gets" if self.trust.new_powers(plugin) else None
            return BlockedReason(reason or "changed since it was trusted", f"harness plugins trust {id}")
        if state == "untrusted" or (state == "no-code" and plugin.third_party and self._shared_guards.get(plugin.key)):
            return BlockedReason("not trusted", f"harness plugins trust {id}")
        if not self.is_wanted(plugin):
            return BlockedReason("not attached", f"harness plugins attach {id}{self.deciding_option(plugin.key)}")
        if (
            self._unattended
            and state == "trusted"
            and not (plugin.key in self._chosen or plugin.managed.required_by or self.trust.unattended.get(plugin.key))
        ):
            return BlockedReason("not allowed in unattended turns", f"harness plugins attach {id} --unattended")
        if state == "trusted" and (reason := self._why_paused(plugin)):
            return BlockedReason(f"paused: {reason}", f"harness plugins retry {id}")
        return None

    def deciding_option(self, key: str) -> str:
        """The option of `attach` and `detach` for the scope that decides now."""
        agent, project = self._scopes[:2]
        return scope_option(self.caller, by_agent=key in agent, by_project=key in project)

    def _bears_here(self, key: str) -> bool:
        return "@" not in key or (self.cwd is not None and key in workspace.keys_for(key.partition("@")[0], self.cwd))


def scope_option(caller: Caller, *, by_agent: bool, by_project: bool) -> str:
    """The command's option for the narrowest of the caller's scopes that has a switch."""
    if by_agent:
        return f" --agent {quote(caller.agent_id or '')}"
    return f" --project {quote(caller.project_id or '')}" if by_project else ""
