"""A plugin's life cycle, from install to removal."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from harness_core.errors import Conflict, NotFound, PluginError, Refused, UsageError
from harness_core.plugins import workspace
from harness_core.plugins.attachments import AttachmentsFile, GuardsFile, Scope
from harness_core.plugins.catalog import Catalog
from harness_core.plugins.eligibility import BlockedReason, Eligibility, RunPlugins
from harness_core.plugins.folders import Folders
from harness_core.plugins.health import Health
from harness_core.plugins.plugin import Permissions, Plugin, normalised
from harness_core.plugins.policy import Policies
from harness_core.plugins.settings import PluginSettings
from harness_core.plugins.staging import clear_abandoned, scratch_in
from harness_core.plugins.trust import TrustFile, looks_like_guard
from harness_core.ports.secrets import SecretStore
from harness_core.storage.roots import Roots
from harness_core.storage.settings import SettingsFile
from harness_core.worker.registration import Registration
from hookspecs import Caller

if TYPE_CHECKING:
    from harness_core.plugins.breaker import CircuitBreaker
    from harness_core.plugins.grants import Grants
    from harness_core.plugins.installer import Installer
    from harness_core.plugins.registrations import Registrations
    from harness_core.plugins.review import FileChange, Review
    from harness_core.plugins.sealed import SealedCopies
    from harness_core.plugins.sources import Job, Progress
    from harness_core.plugins.withdrawals import Withdrawals


Loader = Callable[[Plugin], None]
"""Loads a trusted plugin once, so that what it registers is known. Only the host can, since that runs its code."""


class PluginRegistry:
    """All that is stored about plugins, and each step that changes it: install, trust, switch, grant and remove.

    People name a plugin by its id, in a working folder. Every store keeps it under its `Plugin.key`. What only
    a third party's plugin needs is imported when it is first used.
    """

    def __init__(
        self,
        roots: Roots,
        settings: SettingsFile,
        secrets: SecretStore,
        in_process: Iterable[Plugin],
        folders: Folders,
        policies: Policies,
    ) -> None:
        self.roots = roots
        self.policies = policies
        self.catalog = Catalog(roots, in_process, folders, policies)
        self.trust_file = TrustFile(roots.state)
        self.attachments = AttachmentsFile(roots.data)
        self.guards = GuardsFile(roots.data)
        self.settings = PluginSettings(settings, secrets)
        self.health = Health(roots.state)
        clear_abandoned(roots.state)

    @cached_property
    def sealed(self) -> SealedCopies:
        from harness_core.plugins.sealed import SealedCopies

        sealed = SealedCopies(self.roots.state, self.catalog.reader.scanner, self._hashes_in_use)
        return cast("SealedCopies", vars(self).setdefault("sealed", sealed))  # threads must share its leases

    @cached_property
    def grants(self) -> Grants:
        from harness_core.plugins.grants import Grants

        return Grants(self.roots)

    @cached_property
    def registrations(self) -> Registrations:
        from harness_core.plugins.registrations import Registrations

        return Registrations(self.roots.state)

    @cached_property
    def breaker(self) -> CircuitBreaker:
        from harness_core.plugins.breaker import CircuitBreaker

        return CircuitBreaker(self.roots.state)

    @cached_property
    def withdrawals(self) -> Withdrawals:
        from harness_core.plugins.withdrawals import Withdrawals

        return Withdrawals(self.roots.state)

    def close(self) -> None:
        if "sealed" in vars(self):
            self.sealed.close()

    # Installing and removing

    @contextmanager
    def job(self, cwd: Path, progress: Progress | None = None) -> Iterator[Job]:
        from harness_core.plugins.sources import Job

        with scratch_in(self.roots.state) as scratch:
            yield Job(self.roots, scratch, cwd, self.policies.read().check_source, progress or (lambda step: None))

    @contextmanager
    def installer(self, cwd: Path, progress: Progress | None) -> Iterator[Installer]:
        from harness_core.plugins.installer import Installer

        with self.job(cwd, progress) as job:
            yield Installer(self.catalog, job)

    def update(
        self, plugin: Plugin, address: str | None, cwd: Path, progress: Progress | None
    ) -> tuple[FileChange, ...]:
        self.settings.note_secrets(plugin)
        with self.installer(cwd, progress) as installer:
            changes = installer.update(plugin, address)
        self.sealed.release(plugin)
        self.sealed.sweep()
        return changes

    def sync(self, file: Path, cwd: Path, progress: Progress | None) -> list[str]:
        """Install exactly what a lock file names, and give those ids."""
        with self.installer(cwd, progress) as installer:
            ids = installer.sync(file)
        self.sealed.sweep()
        return ids

    def remove(self, plugin_id: str, cwd: Path, progress: Progress | None, forget: Callable[[str], None]) -> None:
        """Take away a plugin's files and all that is stored of it. `forget` clears what others keep under a key."""
        id, eligibility = normalised(plugin_id), self.eligibility(Caller())
        keys, plugin = self._known_keys(id, cwd), self.catalog.find(id, cwd)
        if plugin is None or not plugin.managed.refusal:
            self.policies.read().check_optional(id, "it cannot be removed")
        if plugin or not keys:
            plugin = plugin or self.catalog.get(plugin_id, cwd)
            if not plugin.third_party:
                raise Refused(f"{plugin.id} is part of the program.", f"Run: harness plugins detach {plugin.id}")
            keys, guard = [plugin.key], not plugin.on_by_default and eligibility.is_guard(plugin)
            self.settings.forget_secrets(plugin.key, plugin.description)  # first, since its files name them
            with self.installer(cwd, progress) as installer:
                installer.remove(plugin)
            self.sealed.release(plugin)
        else:  # its files are gone, and only what was stored of it is left
            guard = id not in workspace.KINDS and (eligibility.trust.guards.get(id) or self.guards.read().get(id, True))
        for key in keys:
            stays = bool(guard) and key in self.attachments.read().attached()
            self._forget(key, stays_attached=stays)
            forget(key)
            if stays and progress:
                progress(f"Other devices that share this data root keep it, until: harness plugins detach {id}")
        self.sealed.sweep()

    def _forget(self, key: str, *, stays_attached: bool) -> None:
        if trusted := self.trust_file.read().trusted.get(key):  # its own files may have been damaged or deleted
            self.settings.forget_secrets(key, self.sealed.description_of(trusted.hash))
        self.trust_file.set_removed(key, stays_attached)
        self.guards.note(key, stays_attached or None)
        if not stays_attached:
            self.attachments.forget(key)
            self.settings.forget(key)
        self.trust_file.forget(key)
        self.grants.forget(key)
        self._forget_runs(key)

    # Trust

    def review(self, plugin: Plugin, cwd: Path, progress: Progress | None) -> Review:
        """What trusting a plugin would let run. Dependencies that it lacks are fetched first."""
        from harness_core.plugins.review.prepare import review

        _check_third_party(plugin, "trust does")
        if plugin.unfetched and plugin.origin != "installed":  # only an update can mend that one
            self._fetch_dependencies(plugin, cwd, progress)
            plugin = self.catalog.get(plugin.id, cwd)
        self._fetch_loader(plugin, cwd, progress)
        return review(plugin, cwd, self.sealed, self.trust_file.read(), self.grants)

    def trust(self, plugin: Plugin, hash: str, cwd: Path, load: Loader) -> None:
        """Trust a plugin if its bytes, alone or with the scripts that they name, have this hash."""
        from harness_core.plugins import scripts

        _check_third_party(plugin, "trust does")
        if plugin.managed.refusal:
            raise Refused(f"{plugin.id} is {plugin.managed.refusal}.", f"Run: {plugin.managed.fix}")
        if plugin.unfetched:
            raise Conflict(f"{plugin.id} lacks its dependencies.", f"Run: harness plugins update {plugin.id}")
        sealed = self.sealed.copy_of(plugin)
        assert sealed.path and sealed.hash
        named = scripts.named_by(sealed, cwd)
        if hash not in (sealed.hash, scripts.joint_hash(sealed.hash, named)):
            raise Conflict(
                f"{plugin.id} does not have the hash {hash}, so nothing was trusted. It may have changed.",
                f"Run: harness plugins trust {plugin.id}",
            )
        self._fetch_loader(sealed, cwd, None)
        self._forget_runs(plugin.key)
        guard = sealed.description.guard or looks_like_guard(sealed.path, sealed.files, self.grants.rewrites(sealed))
        self.trust_file.trust(sealed, guard=guard, scripts={} if hash == sealed.hash else named)
        load(plugin)
        if plugin.origin != "loose":  # which is on this device alone
            self.guards.note(plugin.key, self.trust_file.read().guards.get(plugin.key, guard))
        self.sealed.sweep()

    def untrust(self, plugin: Plugin) -> None:
        _check_third_party(plugin, "trust does")
        if policy := plugin.managed.trusted_by:
            self.policies.read().check_optional(plugin.id, "it cannot be untrusted")
            raise Refused(f"The policy {policy} trusts {plugin.id}.", f"Run: harness plugins detach {plugin.id}")
        self.trust_file.untrust(plugin)
        self.sealed.release(plugin)
        self.sealed.sweep()

    # Switches, settings and permissions

    def switch(
        self, id: str, scope: Scope, on: bool | None, cwd: Path, contributions: Callable[[Plugin], list[str]]
    ) -> Plugin | None:
        """Attach or detach a plugin or one of its `contributions`. With None, a wider scope decides.

        The result is the plugin, or None for a guard that is gone and is being let go.
        """
        plugin_id, colon, contribution = id.partition(":")
        plugin_id, suffix = normalised(plugin_id), colon + contribution
        if on is False:
            self.policies.read().check_optional(plugin_id, "neither it nor a part of it can be detached")
        keys = set(self._known_keys(plugin_id, cwd))
        may_be_gone = keys and not on
        plugin = self.catalog.find(plugin_id, cwd) if may_be_gone else self.catalog.get(plugin_id, cwd)
        if plugin:
            _check_switch(plugin, plugin_id + suffix, on, contributions)
            keys = {plugin.key} if on or suffix else {plugin.key, *keys}
        if scope.unattended and contribution:
            raise UsageError("Unattended turns are allowed for a whole plugin, not for one contribution.")
        for key in keys:
            if on:  # a guard that was removed here has the shared switches again
                self.trust_file.set_removed(key, False)
            if scope.unattended:
                self.trust_file.set_unattended(key, on)
            else:
                self.attachments.say(key + suffix, scope, on)
        if plugin and on and not suffix and not plugin.error:
            self.guards.note(plugin.key, plugin.third_party and self.eligibility(Caller()).is_guard(plugin))
        return plugin

    def configure(self, plugin: Plugin, changes: dict[str, Any], load: Loader) -> None:
        self.settings.configure(plugin, changes)
        self._load_if_trusted(plugin, load)

    def grant(self, plugin: Plugin, permissions: Permissions, cwd: Path, load: Loader) -> None:
        _check_third_party(plugin, "permissions do")
        self.grants.grant(plugin.key, permissions, cwd)
        self.retry(plugin, load)

    def revoke(self, plugin: Plugin, permissions: Permissions | None, cwd: Path) -> None:
        """With None, take back all that was granted."""
        _check_third_party(plugin, "permissions do")
        if permissions is None:
            self.grants.revoke_grants(plugin.key)
        else:
            self.policies.read().check_optional(plugin.id, "it keeps the permissions that it declares")
            self.grants.revoke(plugin, permissions, cwd)

    def retry(self, plugin: Plugin, load: Loader) -> None:
        """End a plugin's pause, and load it afresh: what it registers may depend on what it can reach."""
        self.breaker.resume(plugin.key)
        self.registrations.forget(plugin.key)
        self._load_if_trusted(plugin, load)

    # What a turn needs

    def is_trusted(self, plugin: Plugin) -> bool:
        """Whether its code may run at this moment, whatever was so when it was found."""
        return self.trust_file.read().state(self.policies.read().applied(plugin)) == "trusted"

    def unconfigured(self, plugin: Plugin) -> BlockedReason | None:
        """Whether it lacks a required setting."""
        if not (names := self.settings.unset_required(plugin)):
            return None
        fix = f"harness plugins configure {plugin.id} {' '.join(f'{name}=VALUE' for name in names)}"
        return BlockedReason(f"without its required setting{'s' * (len(names) > 1)} {', '.join(names)}", fix)

    def warnings(self, plugin: Plugin) -> list[str]:
        """What the person is told in each turn that the plugin takes part in."""
        told = plugin.third_party and self.withdrawals.of(plugin)
        withdrawn = [f"{told} Run: harness plugins update --all"] if told else []
        return [*withdrawn, *self.settings.ignored(plugin, self.catalog.has)]

    def eligibility(
        self,
        caller: Caller,
        *,
        unattended: bool = False,
        cwd: Path | None = None,
        chosen: Collection[str] = (),
        only_chosen: bool = False,
    ) -> Eligibility:
        """The `chosen` keys are on whatever the switches say. With `only_chosen`, no other third party may run."""
        return Eligibility(
            self.trust_file.read(),
            self.attachments.read(),
            self.guards.read(),
            lambda plugin: self.breaker.reason(plugin),
            caller,
            unattended=unattended,
            cwd=cwd,
            chosen=chosen,
            only_chosen=only_chosen,
        )

    def for_run(self, choice: RunPlugins, found: dict[str, Plugin], progress: Progress) -> dict[str, Plugin]:
        """The plugins that a person names for one run, by id. Naming them is trusting them, and nothing is stored."""
        from harness_core.plugins import lockfile

        plugins = lockfile.locked_plugins(choice.lock, found, progress) if choice.lock else {}
        for folder in dict.fromkeys(choice.folders):
            plugin = self._in_folder(folder, progress)
            if plugin.id in plugins:
                raise Refused(f"Two plugins for this run have the id {plugin.id}.")
            if plugin.id in workspace.KINDS or (plugin.id in found and not found[plugin.id].third_party):
                raise Refused(f"{folder} cannot be used: {plugin.id} is the id of a part of the program.")
            if plugin.id in found and found[plugin.id].path != folder:
                progress(f"For this run, {folder} takes the place of the {plugin.id} in {found[plugin.id].path}.")
            plugins[plugin.id] = plugin
        for plugin in plugins.values():
            self.sealed.copy_of(plugin)  # now, so that an edit in the middle of the turn cannot take it away
        untrusts = self.trust_file.read().untrusts
        return {id: each.replace(vouched=True, untrusts=untrusts.get(each.key, 0)) for id, each in plugins.items()}

    def note_registration(self, plugin: Plugin, settings: dict[str, Any], registration: Registration) -> None:
        """Keep what loading a plugin has shown. A guard stays one while a hook of it may be a misspelt guard hook."""
        if (guard := registration.guards(self.grants.rewrites(plugin))) or not registration.has_added_hooks:
            self.trust_file.note_guard(plugin, guard)
        if self.registrations.get(plugin, settings) != registration:
            self.registrations.put(plugin, settings, registration)
            self.health.listens(plugin.key, sorted({info.hook for info in registration.hooks}))

    def share_guards(self, eligibility: Eligibility, plugins: Iterable[Plugin]) -> None:
        """Add to the data root what only this device knows of guards, as when the attachments were written by hand."""
        attached, shared = eligibility.attachments.attached(), self.guards.read()
        for plugin in plugins:
            guard = plugin.third_party and eligibility.trust.guards.get(plugin.key)
            if guard and (plugin.key in attached or plugin.origin == "workspace"):
                self.guards.note(plugin.key, True)
            elif plugin.key in attached and plugin.key not in shared and not plugin.error:
                self.guards.note(plugin.key, plugin.third_party and eligibility.is_guard(plugin))

    def drop_texts(self) -> None:
        """Forget all that running plugins has left in words, which may quote a session."""
        from harness_core.plugins.refusals import forget_all

        self.health.drop_texts()
        self.breaker.drop_texts()
        forget_all(self.roots)

    def is_taken(self, id: str) -> bool:
        """Whether a plugin has this id, or had it and may be a guard."""
        return normalised(id) in {*self.catalog.discover(), *self.trust_file.read().guards, *self.guards.read()}

    def _known_keys(self, id: str, cwd: Path) -> list[str]:
        """The keys that an id has had in a working folder, whether or not their plugins are still there."""
        known = {*self.trust_file.read().guards, *self.guards.read(), *self.attachments.read().attached()}
        return [key for key in workspace.keys_for(id, cwd) if key in known]

    def _in_folder(self, folder: Path, progress: Progress) -> Plugin:
        if not folder.is_dir():
            raise NotFound(f"There is no folder {folder}.")
        (policy := self.policies.read()).check_source(str(folder))
        plugin = self.catalog.reader.in_place(folder, "run")
        policy.check_optional(plugin.id, "no folder can take its place")
        if plugin.unfetched:
            self._fetch_dependencies(plugin, folder, progress)
            plugin = self.catalog.reader.in_place(folder, "run")
        if plugin.error:
            raise PluginError(f"Cannot load {folder}. {plugin.error}")
        self._fetch_loader(plugin, folder, progress)
        return policy.applied(plugin.replace(vouched=True))

    def _fetch_loader(self, plugin: Plugin, cwd: Path, progress: Progress | None) -> None:
        if plugin.description.needs_node:
            from harness_core.plugins import pi_loader

            with self.job(cwd, progress) as job:
                pi_loader.fetch(job)

    def _fetch_dependencies(self, plugin: Plugin, cwd: Path, progress: Progress | None) -> None:
        with self.installer(cwd, progress) as installer:
            installer.fetch_dependencies(plugin)

    def _load_if_trusted(self, plugin: Plugin, load: Loader) -> None:
        if self.trust_file.read().state(plugin) == "trusted":
            load(plugin)

    def _forget_runs(self, key: str) -> None:
        from harness_core.plugins.refusals import Refusals

        self.registrations.forget(key)
        self.health.forget(key)
        Refusals.of_plugin(self.roots, key).forget()
        self.breaker.resume(key)

    def _hashes_in_use(self) -> set[str]:
        present = {plugin.hash for plugin in self.catalog.discover().values() if plugin.hash}
        return present | {record.hash for record in self.trust_file.read().trusted.values()}


def _check_third_party(plugin: Plugin, what: str) -> None:
    if not plugin.third_party:
        raise Refused(f"{plugin.id} is part of the program, so {what} not apply to it.")


def _check_switch(plugin: Plugin, id: str, on: bool | None, contributions: Callable[[Plugin], list[str]]) -> None:
    if id == plugin.id:
        if plugin.required and on is False:
            raise Refused(f"{plugin.id} cannot be detached. {plugin.required}")
    elif on is not None and id not in (known := contributions(plugin)):
        fix = f"A plugin's tools are known once it is trusted. Run: harness plugins show {plugin.id}"
        raise NotFound.among("contribution", id, known, fix)
