"""Plugins as people and applications are shown them."""

from typing import Any, Literal

from harness_core.errors import PluginError
from harness_core.host.events.outbox import Backlog
from harness_core.host.health import Outcome
from harness_core.host.plugin_host import PluginHost
from harness_core.host.roster import contributions_of
from harness_core.plugins.description import Description, Kind, Permissions, Setting, SettingType
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.standing import Obstacle, Standing
from harness_core.plugins.trusting.trust import TrustState
from harness_core.ports.descriptors import PluginDescriptor
from harness_core.worker.contract import is_event
from harness_core.worker.registration import Registration
from hookspecs.frozen import Frozen


class ContributionView(Frozen, frozen=True):
    id: str
    kind: Kind | Literal["toolGroup"]
    name: str
    enabled: bool


class SettingView(Frozen, frozen=True):
    """A secret's `value` only says whether it is set."""

    type: SettingType
    description: str
    value: Any


class AttachmentView(Frozen, frozen=True):
    """What has been said of a plugin at each scope: on, off, or null for unsaid."""

    everywhere: bool | None
    projects: dict[str, bool]
    agents: dict[str, bool]
    unattended: bool | None


class PluginView(Frozen, frozen=True, kw_only=True):
    id: str
    title: str
    version: str
    description: str
    origin: str
    path: str | None
    data_dir: str
    hash: str | None
    trust: TrustState
    enabled: bool
    required: bool
    guard: bool
    attachment: AttachmentView
    obstacle: Obstacle | None
    """Why it is not running for this caller."""
    extends: tuple[str, ...]
    permissions: Permissions
    grants: Permissions
    """What the person has added to `permissions` on this device."""
    settings: dict[str, SettingView]
    contributions: list[ContributionView]
    hooks: list[str]
    events: Backlog
    problems: list[str]
    last_error: str | None
    outcomes: dict[str, Outcome]
    traceback: str | None
    log: str
    descriptor: PluginDescriptor | None = None
    """What the application said, if this is one of its own features."""


def view(host: PluginHost, plugin: Plugin, standing: Standing) -> PluginView:
    id, description, report = plugin.id, plugin.description, host.health.report(plugin.key)
    problems = [problem for problem in (plugin.error, *description.problems) if problem]
    problems += host.shelf.settings.ignored(plugin)
    obstacle, trust = standing.obstacle(plugin), standing.trust.state(plugin)
    values, registration, failure = _as_loaded(
        host, plugin, report.outcomes.get("load") if trust == "trusted" else None
    )
    if failure:
        problems.append(str(failure))
        obstacle = obstacle or Obstacle(f"failing to load: {failure.message}", f"harness plugins show {id}")
    if plugin.origin == "workspace" and any(is_event(info.hook) for info in registration.hooks):
        problems.append("A workspace cannot have event hooks, so they are never called. Install a plugin for those.")
    if (events := host.outbox.queue(plugin.key).backlog()).parked:
        problems.append(f"Parked events: {events.parked}. Run: harness plugins retry {id}")
    return PluginView(
        id=id,
        title=description.title or id,
        version=description.version,
        description=description.summary,
        origin=plugin.origin,
        path=str(plugin.path) if plugin.path else None,
        data_dir=str(host.shelf.roots.plugin_data(plugin.key)),
        hash=plugin.hash,
        trust=trust,
        enabled=standing.is_on(plugin),
        required=bool(plugin.required),
        guard=standing.trust.guards.get(plugin.key, registration.guards),
        attachment=_attachment(plugin, standing),
        obstacle=obstacle,
        extends=description.extends,
        permissions=description.permissions,
        grants=host.shelf.grants.of(plugin.key),
        settings={name: _setting(setting, values.get(name)) for name, setting in description.settings.items()},
        contributions=_contributions(plugin, registration, standing),
        hooks=sorted({info.hook for info in registration.hooks}),
        events=events,
        problems=problems,
        last_error=report.last_error,
        outcomes=report.outcomes,
        traceback=report.traceback,
        log=report.log,
    )


def descriptor_view(host: PluginHost, descriptor: PluginDescriptor, standing: Standing) -> PluginView:
    id, on = descriptor.id, descriptor.enabled
    description = Description(id, descriptor.title, descriptor.version, descriptor.description)
    return view(host, Plugin(description, "application", objects=list, site="descriptor"), standing).replace(
        enabled=on,
        required=not descriptor.switchable,
        obstacle=None if on else Obstacle("switched off by the application", f"harness plugins show {id}"),
        attachment=AttachmentView(None, {}, {}, None),
        contributions=[ContributionView(f"{id}:{kind}:{name}", kind, name, on) for kind, name in descriptor.items],
        descriptor=descriptor,
    )


def _as_loaded(
    host: PluginHost, plugin: Plugin, last_load: Outcome | None
) -> tuple[dict[str, Any], Registration, PluginError | None]:
    """Its settings and what it registers, as far as they are known, and why it would not load."""
    values, registration = {}, Registration()
    try:
        values = host.shelf.settings.values(plugin)
        registration = host.known_registration(plugin)
        host.application_events.check(registration)
        if last_load and last_load.error and host.registrations.get(plugin, values) is None:
            raise PluginError(last_load.error)
    except PluginError as error:
        return values, registration, error
    return values, registration, None


def _setting(setting: Setting, value: Any) -> SettingView:
    return SettingView(setting.type, setting.description, bool(value) if setting.type == "secret" else value)


def _contributions(plugin: Plugin, registration: Registration, standing: Standing) -> list[ContributionView]:
    named = ((item.id(plugin.id), item) for item in contributions_of(plugin, registration))
    return [ContributionView(id, item.kind, item.name, standing.is_on(plugin, id)) for id, item in named]


def _attachment(plugin: Plugin, standing: Standing) -> AttachmentView:
    id, said = plugin.key, standing.attachments
    projects = {project: words[id] for project, words in said.projects.items() if id in words}
    agents = {agent: words[id] for agent, words in said.agents.items() if id in words}
    return AttachmentView(said.everywhere.get(id), projects, agents, standing.trust.unattended.get(plugin.key))
