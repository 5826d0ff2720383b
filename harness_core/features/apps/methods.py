"""`apps.…`: connected apps."""

import builtins
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness_core.agent.request import caller_in, working_folder
from harness_core.api.table import method
from harness_core.errors import Conflict, HarnessError, NotFound, Refused, UsageError
from harness_core.features.apps.access import Access
from harness_core.features.apps.connections import TASKS, OAuth, checked_name, normalised
from harness_core.features.apps.definitions import Definition, define, entries_in, lent_grants
from harness_core.features.apps.grants import Grant, find
from harness_core.features.apps.hooks import AppsHooks
from harness_core.features.apps.trace import Traced
from harness_core.features.apps.views import AppToolView, AppView, view
from harness_core.host.context import CallContext, SessionResources
from hookspecs import Caller, ToolResult

AUTOMATIC = OAuth()


class AppsMethods:
    def __init__(self, hooks: AppsHooks) -> None:
        self._apps = hooks.apps

    @method
    def add(
        self,
        name: str,
        *,
        url: str | None = None,
        command: Sequence[str] = (),
        env: dict[str, str] | None = None,
        headers: dict[str, str] | None = None,
        cwd: str | Path | None = None,
        sse: bool = False,
        description: str = "",
        timeout: float | None = None,
        oauth: OAuth = AUTOMATIC,
        replace: bool = False,
    ) -> AppView:
        """Add a server by its URL or its command, switched on for everyone. It is not started."""
        if bool(url) == bool(command) or (url and env) or (command and (headers or sse)):
            raise UsageError("Give either a URL, with any headers, or a command, with any variables.")
        entry: dict[str, Any] = {"type": "sse" if sse else "http", "url": url, "headers": headers or {}}
        if command:
            entry = {"command": command[0], "args": [*command[1:]], "env": env or {}}
        name = checked_name(name)
        return self._add({name: define(name, entry, working_folder(cwd), description, timeout, oauth)}, replace)[0]

    @method
    def import_(
        self, config: dict[str, Any], *, cwd: str | Path | None = None, replace: bool = False
    ) -> builtins.list[AppView]:
        """Add all the servers of an `mcpServers` object, or none if one is wrong."""
        folder, entries = working_folder(cwd), entries_in(config)
        defined = {name: define(name, entry, folder, "", None, AUTOMATIC) for name, entry in entries.items()}
        for name, (connection, credentials) in defined.items():
            defined[name] = connection.replace(everywhere=entries[name].get("disabled") is not True), credentials
        return self._add(defined, replace)

    @method
    def list(
        self, *, cwd: str | Path | None = None, agent_id: str | None = None, project_id: str | None = None
    ) -> builtins.list[AppView]:
        """Every connection, and how it stands for that caller. No server is started."""
        folder = working_folder(cwd)
        caller = caller_in(folder, agent_id, project_id)
        return [view(self._apps, grant, caller) for _, grant in sorted(self._apps.known(folder).items())]

    @method
    def show(
        self, name: str, *, cwd: str | Path | None = None, agent_id: str | None = None, project_id: str | None = None
    ) -> AppView:
        """One connection with its tools. The server is started to ask for them."""
        with self._using(name, cwd) as (access, grant):
            caller = caller_in(working_folder(cwd), agent_id, project_id)
            return self._with_tools(access, grant, caller)

    @method
    def login(self, name: str, *, on_url: Callable[[str], object] | None = None) -> AppView:
        """Log in with OAuth, in this machine's browser or at the address that `on_url` is given."""
        from harness_core.features.apps.client.link import McpLink

        with self._using(name) as (access, grant):
            if not (grant.server and grant.server.url and isinstance(link := access.link(grant), McpLink)):
                raise UsageError(f"{grant.name} is not at a URL, so it has no login.")
            link.log_in(access, on_url)
            return self._with_tools(access, grant, Caller())

    @method
    def remove(self, name: str) -> None:
        """Forget a connection that a person added, with its credentials, login, marks and trace."""
        if (grant := self._find(name)).source != "person":
            raise Refused(f"{grant.name} is the {grant.source}'s.", f"Run: harness plugins detach {grant.id}")
        self._apps.connections.remove(grant.name)
        self._apps.traces.forget(grant.name)

    @method
    def allow(self, name: str, tools: Sequence[str]) -> AppView:
        """Mark tools as needing no approval, for as long as their definitions stay as they are now."""
        with self._using(name) as (access, grant):
            if grant.source == "application":
                raise Refused(f"The application decides which tools of {grant.name} ask.")
            self._apps.connections.mark(grant.name, {tool: access.tool(grant, tool).digest for tool in tools})
            return self._with_tools(access, grant, Caller())

    @method
    def revoke(self, name: str, tools: Sequence[str]) -> AppView:
        """Take marks back, so that the tools ask again."""
        grant = self._find(name)
        for tool in set(tools) - (marks := self._apps.connections.get(grant.name).marks).keys():
            raise NotFound.among("marked tool", tool, marks, f"Run: harness apps show {grant.name}")
        self._apps.connections.unmark(grant.name, tools)
        return view(self._apps, grant, Caller())

    @method
    def call(self, name: str, tool: str, args: dict[str, Any] | None = None) -> ToolResult:
        """Call a tool as the person, outside any turn."""
        with self._using(name) as (access, grant):
            return access.call_directly(grant, access.tool(grant, tool), args or {})

    @method
    def trace(self, name: str | None = None, *, limit: int = 20) -> builtins.list[Traced]:
        """The latest calls to one connection or to all, oldest first."""
        if limit < 1:
            raise UsageError("The limit must be at least 1.")
        if name is None:
            return self._apps.traces.latest(None, limit)
        traced = self._apps.traces.latest(normalised(name), limit)
        return traced or (self._apps.traces.latest(self._find(name).name, limit) if name != TASKS else [])

    def expose(
        self, name: str, tools: Iterable[Callable[..., Any]], *, description: str = "", gated: Collection[str] = ()
    ) -> AppView:
        """Publish the application's functions as one more connection. Only those named in `gated` ask."""
        return view(self._apps, self._apps.expose(name, tools, description, gated), Caller())

    def lend(self, session_id: str, servers: dict[str, Any], cwd: str | Path | None = None) -> None:
        """Give one session these `mcpServers`, in place of those that it was lent before. Nothing is stored."""
        if servers:
            self._apps.lent[session_id] = lent_grants(servers, working_folder(cwd))
        else:
            self._apps.lent.pop(session_id, None)

    def _find(self, name: str, cwd: str | Path | None = None) -> Grant:
        return find(self._apps.known(working_folder(cwd)), name, "Run: harness apps list")

    def _add(self, defined: dict[str, Definition], replace: bool) -> builtins.list[AppView]:
        for name in defined.keys() & self._apps.exposed.keys():
            raise Conflict(f"The application has an app named {name}. Choose another name.")
        self._apps.connections.add(defined, replace=replace)
        return [view(self._apps, self._apps.own()[name], Caller()) for name in defined]

    @contextmanager
    def _using(self, name: str, cwd: str | Path | None = None) -> Iterator[tuple[Access, Grant]]:
        with closing(SessionResources()) as resources:
            access = Access.outside_turn(self._apps, CallContext(resources, cwd=working_folder(cwd)))
            yield access, self._find(name, cwd)

    def _with_tools(self, access: Access, grant: Grant, caller: Caller) -> AppView:
        shown = view(self._apps, grant, caller)
        try:
            found = access.link(grant).tools(access, fresh=False).values()
        except HarnessError as error:
            return shown.replace(error=str(error))
        tools = []
        for tool in found:
            asks, call = access.needs_approval(grant, tool), grant.call_name(tool.name)
            tools.append(
                AppToolView(tool.name, call, tool.description, tool.schema, asks, asks and tool.name in shown.marked)
            )
        return shown.replace(tools=tools)
