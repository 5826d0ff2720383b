"""A turn's grants and secrets, as the road meets them."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec

from harness_core.errors import HarnessError, NotFound
from harness_core.host.occasion import Occasion
from harness_core.host.roster import Roster
from harness_core.host.runtime import PluginCall
from harness_core.parts.apps.access import Access
from harness_core.parts.apps.apps import Apps
from harness_core.parts.apps.connections import TASKS
from harness_core.parts.apps.grants import AppTool, Grant, find, plugin_grants
from harness_core.parts.apps.part import CALL_TOOL, LIST_TOOLS, withdraw
from harness_core.plugins.description import McpServer
from harness_core.ports.bundle import TaskScope
from harness_core.sessions.run import Run
from harness_core.tools.road import Junction
from harness_core.tools.toolbox import Tool
from harness_core.worker.registration import ToolInfo
from hookspecs import ToolCall, ToolError, ToolResult

_FULL_LISTING = 30_000
"""Characters. Past this, a listing gives only each tool's name and first words."""


def join(apps: Apps, run: Run) -> None:
    """Give a turn its grants and its secrets."""
    access = Access(apps, run.occasion, run.session, run.ask if run.occasion.interactive else None)
    access.hide_stored_secrets()
    grants = _grants(apps, run)
    run.road.junction = TurnJunction(access, grants, run.request.gated)
    offer(grants, tools := run.road.tools)
    if (apps.stores_secrets or apps.core.ports.secret_provider is not None) and (ids := _lease_secrets(access)):
        _add_note(tools, "bash", f"Secrets, each set only for a command that names it: ${', $'.join(ids)}.")


def offer(grants: dict[str, Grant], tools: dict[str, Tool]) -> None:
    if grants:
        _add_note(tools, LIST_TOOLS, f"Connected: {', '.join(map(_label, grants.values()))}.")
    else:
        withdraw(tools)


def brought_by(roster: Roster) -> Iterator[Grant]:
    return plugin_grants((plugin, item) for plugin, item, _ in roster.files("app"))


class TurnJunction(Junction):
    def __init__(self, access: Access, grants: dict[str, Grant], gated: tuple[str, ...], by: str = "agent") -> None:
        self.access = access
        self.grants = grants
        self._gated = gated
        self._by = by
        self._routed: dict[str, tuple[Grant, str]] = {}

    def route(self, call: ToolCall, tool: Tool) -> tuple[ToolCall, Tool]:
        if call.name != CALL_TOOL:
            return call, tool
        tool.check(call)
        try:
            grant = find(self.grants, call.args["connection"])
            self._routed[call.id] = grant, call.args["tool"]
            found = self.access.tool(grant, call.args["tool"])
        except HarnessError as error:
            self.access.occasion.interrupt.check()
            raise ToolError(str(error)) from error
        name = grant.call_name(found.name)
        info = ToolInfo(name, found.description, found.schema, subject=_first_property(found.schema))
        gated = tool.gated or name in self._gated or self.access.needs_approval(grant, found)
        owner = tool.owner._replace(runtime=_Target(self.access, grant, found))
        return ToolCall(call.id, name, call.args.get("args") or {}), Tool(owner, info, gated)

    def finished(self, call: ToolCall, result: ToolResult, denied: bool, seconds: float) -> None:
        if routed := self._routed.pop(call.id, None):
            args = (call.args.get("args") or {}) if call.name == CALL_TOOL else call.args
            self.access.trace(*routed, args, result, self._by, seconds, denied)

    def listing(self, connection: str | None, search: str) -> str:
        if not connection:
            return "\n".join(map(_label, self.grants.values()))
        link = self.access.link(grant := find(self.grants, connection))
        tools = link.tools(self.access, fresh=True)
        if not (chosen := [tools[search]] if search in tools else list(_matching(tools, search))):
            raise NotFound.among(f"{grant.name} tool", search, tools) if search else NotFound("It has no tools.")
        entries = [
            f"{tool.name}: {tool.description}\nargs: {msgspec.json.encode(tool.schema).decode()}" for tool in chosen
        ]
        if len(chosen) > 1 and sum(map(len, entries)) > _FULL_LISTING:
            names = "\n".join(f"{tool.name}: {' '.join(tool.description[:100].split())}" for tool in chosen)
            entries = [names, "For a tool's arguments, pass its name as `search`."]
        return "\n\n".join(entries if search or not link.instructions else [link.instructions[:4000], *entries])


class _Target(NamedTuple):
    """Stands where a plugin's code would, so that an app's tool is a `Tool` like any other."""

    access: Access
    grant: Grant
    tool: AppTool

    def invoke(self, invocation: PluginCall, occasion: Occasion) -> Any:
        try:
            link = self.access.link(self.grant)
            return (link.check if invocation.kind == "check" else link.call)(self.access, self.tool, invocation.args)
        except HarnessError as error:
            occasion.interrupt.check()
            raise ToolError(str(error)) from error


def _grants(apps: Apps, run: Run) -> dict[str, Grant]:
    grants = [*apps.on_for(run.session.caller), *brought_by(run.roster), *_task_server(apps, run)]
    grants += apps.lent.get(run.session.id, ())
    try:
        return apps.narrowed(run.session, grants)
    except Exception as error:
        _left_out(run.occasion, "connected apps", "policy", error)
        return {}


def _task_server(apps: Apps, run: Run) -> list[Grant]:
    provider = apps.core.ports.task_mcp
    try:
        url = None if provider is None else provider.url(run.session, run.request.task or TaskScope())
    except Exception as error:
        _left_out(run.occasion, "its task server", "TaskMcpProvider", error)
        return []
    return [Grant(TASKS, "application", server=McpServer(url=url), revision=url)] if url else []


def _lease_secrets(access: Access) -> tuple[str, ...]:
    from harness_core.parts.apps.broker import Lease

    provider, occasion = access.apps.core.ports.secret_provider, access.occasion
    make = partial(Lease, access.apps.secrets if provider is None else provider, access.redactor)
    lease = occasion.resources.keep("secret lease", make, Lease.revoke)
    if lease.variables not in occasion.shell_variables:  # a child turn has its parent's
        occasion.shell_variables.append(lease.variables)
        try:
            lease.renew(access.session)
        except Exception as error:
            _left_out(occasion, "secrets", "SecretProvider", error)
    return lease.ids


def _left_out(occasion: Occasion, what: str, port: str, error: Exception) -> None:
    message = f"This turn runs without {what}: the application's {port} failed ({type(error).__name__})."
    occasion.emit("plugin.skipped", pluginId="apps", message=message)


def _add_note(tools: dict[str, Tool], name: str, note: str) -> None:
    if tool := tools.get(name):
        tools[name] = tool._replace(info=tool.info.replace(description=f"{tool.info.description} {note}"))


def _label(grant: Grant) -> str:
    return f"{grant.name} ({grant.description})" if grant.description else grant.name


def _matching(tools: dict[str, AppTool], search: str) -> Iterator[AppTool]:
    words = search.lower().split()
    return (tool for tool in tools.values() if all(word in f"{tool.name} {tool.description}".lower() for word in words))


def _first_property(schema: dict[str, Any]) -> str | None:
    return next(iter(properties), None) if isinstance(properties := schema.get("properties"), dict) else None
