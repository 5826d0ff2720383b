"""Plugins as people and applications are shown them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, cast

from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import standing_denials
from harness_core.agent.tools.rules import Rule
from harness_core.errors import PluginError
from harness_core.host.active import contributions_of
from harness_core.host.outbox import Backlog, Outbox
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.eligibility import BlockedReason, Eligibility
from harness_core.plugins.health import Outcome, Report
from harness_core.plugins.plugin import (
    Description,
    Finding,
    Kind,
    Permissions,
    Plugin,
    Setting,
    SettingType,
)
from harness_core.plugins.refusals import Refusals, RefusalView
from harness_core.plugins.review import FileChange
from harness_core.plugins.trust import TrustState
from harness_core.ports.descriptors import PluginDescriptor
from harness_core.worker.registration import Registration
from hookspecs.frozen import Frozen
from hookspecs.specs import EVENT_HOOKS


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
    required: bool = False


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
    policy: str | None = None
    """The path of the managed policy that requires or trusts it."""
    guard: bool
    attachment: AttachmentView
    obstacle: BlockedReason | None
    """Why it is not running for this caller."""
    fault: str | None = None
    """Why it cannot load, whether or not it is switched on."""
    withdrawn: str | None = None
    """What its marketplace says, if that has withdrawn this version."""
    extends: tuple[str, ...]
    replaces: tuple[str, ...] = ()
    """The built-in tools that it stands in for. With "*", it may stand in for any."""
    permissions: Permissions
    """What it declares, without what the person has `revoked`."""
    revoked: Permissions = Permissions()
    grants: Permissions
    """What the person has added to `permissions` on this device."""
    refused: tuple[RefusalView, ...] = ()
    """What its sandbox has kept it from, and it has not been granted since."""
    settings: dict[str, SettingView]
    contributions: list[ContributionView]
    hooks: list[str]
    event_hooks: tuple[str, ...] = ()
    """Those of its `hooks` that are called only if it is attached everywhere."""
    declares: tuple[str, ...] = ()
    """The hooks that it declares for other plugins, each as `NAME(PARAMETERS)`."""
    events: Backlog
    problems: list[str]
    findings: tuple[Finding, ...] = ()
    """The first few of each kind of thing in its files that deserves a look. A review has more."""
    changes: tuple[FileChange, ...] = ()
    """Only from an update: what it changed in the text that instructs the model."""
    last_error: str | None
    outcomes: dict[str, Outcome]
    traceback: str | None
    log: str
    descriptor: PluginDescriptor | None = None
    """What the application said, if this is one of its own features."""


def views(
    host: PluginHost,
    approvals: Approvals,
    plugins: Iterable[Plugin],
    eligibility: Eligibility,
    switches: Mapping[str, bool],
) -> list[PluginView]:
    """`switches` are those of all features. A plugin shows its own among its contributions."""
    reports, outbox = host.health.reports(), Outbox(host.registry.roots)
    with_events = set(outbox.plugins())

    def view(plugin: Plugin) -> PluginView:
        events = outbox.queue(plugin.key).backlog() if plugin.key in with_events else Backlog()
        found = _view(host, plugin, reports.get(plugin.key) or Report(), events, eligibility, switches)
        if not (refusals := Refusals.of_plugin(host.registry.roots, plugin.key)).size():
            return found
        allowed, secrets = host.registry.grants.effective(plugin), host.registry.settings.secrets(plugin)
        denials = standing_denials(approvals, eligibility.caller, eligibility.cwd)
        return found.replace(refused=refusals.redacted(allowed, denials, secrets))

    return list(map(view, plugins))


def _view(
    host: PluginHost,
    plugin: Plugin,
    report: Report,
    events: Backlog,
    eligibility: Eligibility,
    switches: Mapping[str, bool],
) -> PluginView:
    id, description, registry = plugin.id, plugin.description, host.registry
    problems = [problem for problem in (plugin.error, *description.problems) if problem]
    problems += registry.warnings(plugin)
    obstacle, trust = eligibility.obstacle(plugin), eligibility.trust.state(plugin)
    last_load = report.outcomes.get("load") if trust == "trusted" else None
    values, registration, failure = _as_loaded(host, plugin, last_load)
    fault = plugin.error and f"broken: {plugin.error}"
    if failure:
        problems.append(str(failure))
        fault = fault or f"failing to load: {failure.message}"
        obstacle = obstacle or BlockedReason(fault, f"harness plugins show {id}")
    items, held = _contributions(plugin, registration, eligibility), registry.grants.of(plugin)
    obstacle = obstacle or registry.unconfigured(plugin) or _idle(host, plugin, items, eligibility)
    problems += [*_misspelt_tools(registration), *_untrusted_scripts(plugin, eligibility)]
    event_hooks = _event_hooks(host, registration) if registration.hooks else ()
    if plugin.origin == "workspace" and event_hooks:
        problems.append("A workspace cannot have event hooks, so they are never called. Install a plugin for those.")
    if events.parked:
        problems.append(f"Parked events: {events.parked}. Run: harness plugins retry {id}")
    return PluginView(
        id=id,
        title=description.title or id,
        version=description.version,
        description=description.summary,
        origin=plugin.origin,
        path=str(plugin.path) if plugin.path else None,
        data_dir=str(registry.roots.plugin_data(plugin.key)),
        hash=plugin.hash,
        trust=trust,
        enabled=eligibility.is_on(plugin),
        required=bool(plugin.required or plugin.managed.required_by),
        policy=plugin.managed.required_by or plugin.managed.trusted_by or None,
        guard=_is_guard(plugin, registration, eligibility),
        attachment=_attachment(plugin, eligibility),
        obstacle=obstacle,
        fault=fault,
        withdrawn=registry.withdrawals.of(plugin),
        extends=description.extends,
        replaces=registration.replaces or description.replaces,
        permissions=held.declared,
        revoked=held.revoked,
        grants=held.granted,
        settings={name: _setting(setting, values.get(name)) for name, setting in description.settings.items()},
        contributions=[*items, *_switches(plugin, switches)],
        hooks=sorted({info.hook for info in registration.hooks}),
        event_hooks=event_hooks,
        declares=tuple(f"{spec.name}({', '.join(spec.parameters)})" for spec in registration.specs),
        events=events,
        problems=problems,
        findings=description.findings,
        last_error=report.last_error,
        outcomes=report.outcomes,
        traceback=report.traceback,
        log=report.log,
    )


def descriptor_view(host: PluginHost, descriptor: PluginDescriptor, eligibility: Eligibility) -> PluginView:
    id, on = descriptor.id, descriptor.enabled
    description = Description(id, descriptor.title, descriptor.version, descriptor.description)
    plugin = Plugin(description, "application", objects=list, site="descriptor")
    return _view(host, plugin, Report(), Backlog(), eligibility, {}).replace(
        enabled=on,
        required=not descriptor.switchable,
        obstacle=None if on else BlockedReason("switched off by the application", f"harness plugins show {id}"),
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
        values = host.registry.settings.values(plugin)
        registration = host.known_registration(plugin)
        if registration.depends_on_others:
            host.compatibility.check(plugin, registration)
        if last_load and last_load.error and host.registry.registrations.get(plugin, values) is None:
            raise PluginError(last_load.error)
    except PluginError as error:
        return values, registration, error
    return values, registration, None


def _event_hooks(host: PluginHost, registration: Registration) -> tuple[str, ...]:
    events = {*EVENT_HOOKS, *host.application_events.hooks()}
    return tuple(sorted(events.intersection(info.hook for info in registration.hooks)))


def _is_guard(plugin: Plugin, registration: Registration, eligibility: Eligibility) -> bool:
    if plugin.third_party and eligibility.is_on(plugin):
        return eligibility.is_guard(plugin)
    return eligibility.trust.guards.get(plugin.key, registration.guards(plugin.description.rewrites))


def _idle(
    host: PluginHost, plugin: Plugin, items: list[ContributionView], eligibility: Eligibility
) -> BlockedReason | None:
    """Why nothing of a third party's plugin would run, though nothing keeps it from loading."""
    if not plugin.third_party or any(item.enabled for item in items):
        return None
    registration = host.registry.registrations.get(plugin, None) if plugin.description.entries else Registration()
    if registration is None:
        return None
    id = plugin.id
    hooks = [info.hook for info in registration.hooks if eligibility.is_on(plugin)]
    hears_events = plugin.managed.required_by or (
        eligibility.attachments.everywhere.get(plugin.key, plugin.on_by_default) and plugin.origin != "workspace"
    )
    silent = () if hears_events else _event_hooks(host, registration)
    if any(hook not in silent for hook in hooks) or registration.specs:
        return None
    if items:
        return BlockedReason("idle: all that it brings is switched off", f"harness plugins attach {items[0].id}")
    if hooks and plugin.origin != "workspace":
        return BlockedReason(
            "idle: it has only event hooks, and is not attached everywhere", f"harness plugins attach {id}"
        )
    return BlockedReason("idle: it has nothing that can run here", f"harness plugins show {id}")


def _misspelt_tools(registration: Registration) -> Iterator[str]:
    """The names in `tools=` that are close to a tool's. They may be an application's, so the plugin still loads."""
    own = [tool.name for tool in registration.tools]
    for hook in registration.hooks:
        for name in hook.tools or ():
            if (meant := Rule(name).meant(own)) and not hook.covers(meant):
                yield f"Its {hook.hook} hook is for {name!r}, which is no built-in tool. Did you mean {meant!r}?"


def _untrusted_scripts(plugin: Plugin, eligibility: Eligibility) -> Iterator[str]:
    if not plugin.description.has_commands or eligibility.trust.state(plugin) != "trusted":
        return
    from harness_core.plugins import scripts

    for command in scripts.commands_of(plugin.description):
        try:
            scripts.check(eligibility.trust, plugin, command, eligibility.cwd)
        except PluginError as error:
            yield f"{error.message} {error.fix}"


def _setting(setting: Setting, value: Any) -> SettingView:
    shown = bool(value) if setting.type == "secret" else value
    return SettingView(setting.type, setting.description, shown, setting.required)


def _contributions(plugin: Plugin, registration: Registration, eligibility: Eligibility) -> list[ContributionView]:
    named = ((item.id(plugin.id), item) for item in contributions_of(plugin, registration))
    return [ContributionView(id, item.kind, item.name, eligibility.is_on(plugin, id)) for id, item in named]


def _switches(plugin: Plugin, switches: Mapping[str, bool]) -> Iterator[ContributionView]:
    for id, on in switches.items():
        plugin_id, kind, name = id.split(":", 2)
        if plugin_id == plugin.id:
            yield ContributionView(id, cast(Kind, kind), name, on)


def _attachment(plugin: Plugin, eligibility: Eligibility) -> AttachmentView:
    id, said = plugin.key, eligibility.attachments
    projects = {project: words[id] for project, words in said.projects.items() if id in words}
    agents = {agent: words[id] for agent, words in said.agents.items() if id in words}
    return AttachmentView(said.everywhere.get(id), projects, agents, eligibility.trust.unattended.get(plugin.key))
