"""Plugins in plain text. Whatever a plugin wrote is kept to its own line, so it cannot pass for ours."""

from collections.abc import Iterator
from textwrap import indent

import msgspec

from harness_core.api.plugin_views import PluginView
from harness_core.display.amounts import local_time
from harness_core.display.safe import one_line
from harness_core.plugins.plugin import ANY_TOOL, Finding, FindingKind, Permissions

FINDING_KINDS: dict[FindingKind, str] = {
    "hidden-text": "hidden text",
    "download-and-run": "downloads and runs code",
    "encoded-command": "encoded command",
    "credentials": "credential path",
    "agent-settings": "changes an agent's settings",
    "binary": "shipped binary",
}


def status(plugin: PluginView) -> str:
    active = "active, but withdrawn by its marketplace" if plugin.withdrawn else "active"
    return f"{plugin.obstacle.reason}; run: {plugin.obstacle.fix}" if plugin.obstacle else active


def details(plugin: PluginView) -> Iterator[str]:
    fields = {
        "Plugin": f"{plugin.id} {plugin.version}",
        "Title": plugin.title,
        "About": plugin.description,
        "Status": status(plugin),
        "Trust": plugin.trust + (", a guard" if plugin.guard else ""),
        "Policy": plugin.policy and f"{'required' if plugin.required else 'trusted'} by {plugin.policy}",
        "Hash": plugin.hash,
        "Folder": plugin.path,
        "Data": plugin.data_dir,
        "Permissions": None if plugin.trust == "builtin" else permissions(plugin.permissions),
        "Granted": None if plugin.grants == Permissions() else permissions(plugin.grants),
        "Revoked": None if plugin.revoked == Permissions() else permissions(plugin.revoked),
        "Events": f"{plugin.events.waiting} waiting" if plugin.events.waiting else None,
        "Replaces": replaced(plugin.replaces),
        "Hooks": ", ".join(plugin.hooks),
        "Declares": ", ".join(plugin.declares),
        "Extends": ", ".join(plugin.extends),
        "Last error": plugin.last_error,
    }
    yield from (f"{name + ':':13}{one_line(value)}" for name, value in fields.items() if value)
    lists = {
        "Contributions": [item.id + ("" if item.enabled else " (off)") for item in plugin.contributions],
        "Settings": [
            f"{name} = {_json(s.value)} ({s.type}{', required' * s.required}) {s.description}"
            for name, s in plugin.settings.items()
        ],
        "Problems": plugin.problems,
        "Findings": list(map(finding, plugin.findings)),
        "It was not allowed to": list(map(str, plugin.refused)),
        "Parked events": [f"{event.hook} {event.id}: {event.error}" for event in plugin.events.failures],
        "Last calls": [
            f"{what}: {o.error or 'ok'}, {o.milliseconds:g} ms, {local_time(o.at)}"
            for what, o in plugin.outcomes.items()
        ],
    }
    for name, items in lists.items():
        if items:
            yield from (f"{name}:", *(f"  {one_line(item)}" for item in items))
    for name, text in (("Traceback", plugin.traceback), ("Log", plugin.log)):
        if text:
            yield f"{name}:\n{indent(text.rstrip(), '  | ', lambda _: True)}"


def finding(found: Finding) -> str:
    place = f"{found.path}:{found.line}" if found.line else found.path
    return f"{place}: {FINDING_KINDS[found.kind]}: {found.text}"


def permissions(granted: Permissions) -> str:
    return ", ".join(f"{name} = {_json(value)}" for name, value in msgspec.to_builtins(granted).items()) or "none"


def replaced(tools: tuple[str, ...]) -> str:
    return "any of them, since its code works out their names" if ANY_TOOL in tools else ", ".join(tools)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
