"""`apps.…`: connected apps."""

import builtins
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness_core.agent.request import caller_in, working_folder
from harness_core.agent.tools.approvals import Approvals
from harness_core.api.container import Container
from harness_core.api.table import check_lists, method
from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, HarnessError, NotFound, Refused, UsageError
from harness_core.features.apps.app import App, Requester
from harness_core.features.apps.bounds import data_folder
from harness_core.features.apps.catalog import AppCatalog, find
from harness_core.features.apps.connections import TASKS, Connections, Definition, checked_name, normalised
from harness_core.features.apps.definitions import AUTOMATIC, define, entries_in, lent_apps
from harness_core.features.apps.handle import AppHandle
from harness_core.features.apps.launcher import Launcher
from harness_core.features.apps.switches import SuppliedApps
from harness_core.features.apps.trace import Traced, Traces
from harness_core.features.apps.views import AppToolView, AppView, AppViews
from harness_core.features.secrets.broker import StoredSecrets
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.plugins.grants import NOTHING, absolute_permissions, check_grantable
from harness_core.plugins.plugin import OAuth, Permissions
from harness_core.plugins.refusals import Refusals
from harness_core.storage.roots import Roots
from hookspecs import Caller, ToolError, ToolResult


class AppsMethods:
    """`harness.apps`: adding, inspecting and calling connected apps, as the person."""

    def __init__(
        self,
        catalog: AppCatalog,
        supplied: SuppliedApps,
        connections: Connections,
        views: AppViews,
        traces: Traces,
        launcher: Launcher,
        secrets: StoredSecrets,
        approvals: Approvals,
        roots: Roots,
        container: Container,
    ) -> None:
        self._catalog = catalog
        self._supplied = supplied
        self._connections = connections
        self._views = views
        self._traces = traces
        self._launcher = launcher
        self._secrets = secrets
        self._approvals = approvals
        self._roots = roots
        self._container = container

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
        check_lists(command=command)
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
        return self._add({name: define(name, entry, folder) for name, entry in entries.items()}, replace)

    @method
    def list(
        self, *, cwd: str | Path | None = None, agent_id: str | None = None, project_id: str | None = None
    ) -> builtins.list[AppView]:
        """Every connection, and how it stands for that caller. No server is started."""
        folder = working_folder(cwd)
        caller = caller_in(folder, agent_id, project_id)
        return [self._views.of(app, caller) for _, app in sorted(self._catalog.known(folder).items())]

    @method
    def show(
        self, name: str, *, cwd: str | Path | None = None, agent_id: str | None = None, project_id: str | None = None
    ) -> AppView:
        """One connection with its tools. The server is started to ask for them."""
        with self._using(name, cwd) as handle:
            return self._with_tools(handle, caller_in(working_folder(cwd), agent_id, project_id))

    @method
    def login(
        self, name: str, *, on_url: Callable[[str], object] | None = None, cancel: CancelToken | None = None
    ) -> AppView:
        """Log in with OAuth, in this machine's browser or at the address that `on_url` is given."""
        with self._using(name, cancel=cancel) as handle:
            if not (handle.app.server and handle.app.server.url):
                raise UsageError(f"{handle.app.name} is not at a URL, so it has no login.")
            handle.client().log_in(handle.requester, on_url)
            return self._with_tools(handle, Caller())

    @method
    def remove(self, name: str) -> None:
        """Forget a connection that a person added, with its credentials, login, marks, allow rules and trace."""
        if (app := self._find(name)).source != "person":
            raise Refused(f"{app.name} is the {app.source}'s.", f"Run: harness plugins detach {app.id}")
        self._approvals.forget_app(app.name)
        self._connections.remove(app.name)
        self._traces.forget(app.name)
        Refusals.of_app(self._roots, app.name).forget()
        shutil.rmtree(data_folder(self._roots, app.name), ignore_errors=True)

    @method
    def grant(
        self,
        name: str,
        permissions: Permissions | None = None,
        *,
        unconfined: bool = False,
        cwd: str | Path | None = None,
    ) -> AppView:
        """Let a command that a person added reach more, or run with no sandbox. Adding it anew takes that back."""
        app = self._find(name)
        if app.source != "person" or not (app.server and app.server.command):
            plugin = app.plugin if app.source == "plugin" else None
            fix = f"Run: harness plugins grant {plugin.id} …" if plugin else None
            raise UsageError(f"{app.name} is not a command that you added, so it takes no grant.", fix)
        more = permissions or NOTHING
        if more != Permissions(more.network, more.workspace, more.read, more.write):
            raise UsageError("An app takes the permissions network, workspace, read and write.")
        if unconfined:
            self._launcher.check_managed(app.server, unconfined=True)
        if not unconfined or permissions:
            more = absolute_permissions(more, working_folder(cwd))
            check_grantable(more, self._roots)
        self._connections.grant(app.name, more, unconfined=unconfined)
        return self._views.of(app, Caller())

    @method
    def allow(self, name: str, tools: Sequence[str]) -> AppView:
        """Mark tools as needing no approval, for as long as their definitions stay as they are now."""
        check_lists(tools=tools)
        with self._using(name) as handle:
            if handle.app.source == "application":
                raise Refused(f"The application decides which tools of {handle.app.name} ask.")
            listed = handle.tools()
            for tool in tools:
                if tool not in listed:
                    raise NotFound.among(f"{handle.app.name} tool", tool, listed)
            self._connections.mark(handle.app.name, {tool: listed[tool].digest for tool in tools})
            return self._with_tools(handle, Caller())

    @method
    def revoke(self, name: str, tools: Sequence[str]) -> AppView:
        """Undo `allow`, so that the tools ask again."""
        check_lists(tools=tools)
        app = self._find(name)
        marks = self._connections.get(app.name).marks
        for tool in tools:
            if tool not in marks:
                raise NotFound.among("marked tool", tool, marks, f"Run: harness apps show {app.name}")
        self._connections.mark(app.name, dict.fromkeys(tools))
        return self._views.of(app, Caller())

    @method
    def call(self, name: str, tool: str, args: dict[str, Any] | None = None) -> ToolResult:
        """Call a tool as the person, outside any turn and past no gate."""
        with self._using(name) as handle:
            found, args, context = handle.tool(tool), args or {}, handle.requester.context
            self._secrets.hide_from(context.redactor)
            started = context.clock.now()
            try:
                handle.check(found, args)
                result = handle.call(found, args)
            except (HarnessError, ToolError) as error:
                result = ToolResult(str(error), is_error=True)
            result = result.replace(text=context.redactor.text(result.text))
            handle.trace(tool, args, result, context.clock.now() - started)
            return result

    @method
    def trace(self, name: str | None = None, *, limit: int = 20) -> builtins.list[Traced]:
        """The latest calls to one connection or to all, oldest first."""
        if limit < 1:
            raise UsageError("The limit must be at least 1.")
        if name is None:
            return self._traces.latest(None, limit)
        traced = self._traces.latest(normalised(name), limit)
        return traced or (self._traces.latest(self._find(name).name, limit) if name != TASKS else [])

    def expose(
        self, name: str, tools: Iterable[Callable[..., Any]], *, description: str = "", gated: Collection[str] = ()
    ) -> AppView:
        """Publish the application's functions as one more connection. Only those named in `gated` ask."""
        check_lists(gated=gated)
        return self._views.of(self._catalog.expose(name, tools, description, gated), Caller())

    def lend(
        self, session_id: str, servers: dict[str, Any], cwd: str | Path | None = None, *, confined: bool = True
    ) -> None:
        """Give one session these `mcpServers`, in place of those that it was lent before. Nothing is stored.

        A `confined` command reaches what it would if a person had added it in that folder.
        """
        if servers:
            self._supplied.lent[session_id] = lent_apps(servers, working_folder(cwd), confined=confined)
        else:
            self._supplied.lent.pop(session_id, None)

    def _find(self, name: str, cwd: str | Path | None = None) -> App:
        return find(self._catalog.known(working_folder(cwd)), name, "Run: harness apps list")

    def _add(self, defined: dict[str, Definition], replace: bool) -> builtins.list[AppView]:
        for name, definition in defined.items():
            if name in self._supplied.exposed:
                raise Conflict(f"The application has an app named {name}. Choose another name.")
            server = definition.connection.server
            if server and "${" not in (server.url or server.command or ""):  # or else as it starts
                self._launcher.check_managed(server, unconfined=False)
        for name, definition in defined.items():
            if replace and self._connections.get(name).server not in (None, definition.connection.server):
                self._approvals.forget_app(name)
        self._connections.add(defined, replace=replace)
        apps, views = self._catalog.own(), []
        for name, definition in defined.items():
            Refusals.of_app(self._roots, name).forget()
            unset = (f"${{{one}}} is not set. Run: harness secrets set {one}" for one in self._launcher.unset(name))
            views.append(self._views.of(apps[name], Caller()).replace(problems=(*definition.problems, *unset)))
        return views

    @contextmanager
    def _using(
        self, name: str, cwd: str | Path | None = None, cancel: CancelToken | None = None
    ) -> Iterator[AppHandle]:
        """An app as the person uses it. A server that is started inside the block ends with it."""
        with closing(SessionResources()) as resources:
            context = CallContext(resources, cwd=working_folder(cwd), cancel=cancel or CancelToken())
            requester = Requester.outside_turn("person", context)
            yield self._container.call(AppHandle, app=self._find(name, cwd), requester=requester)

    def _with_tools(self, handle: AppHandle, caller: Caller) -> AppView:
        try:
            found = handle.tools().values()
        except HarnessError as error:
            return self._views.of(handle.app, caller).replace(error=str(error))
        view, tools = self._views.of(handle.app, caller), []
        for tool in found:
            asks, call = handle.needs_approval(tool), handle.app.call_name(tool.name)
            lapsed = asks and tool.name in view.marked
            tools.append(AppToolView(tool.name, call, tool.description, tool.schema, asks, lapsed))
        return view.replace(tools=tools)
