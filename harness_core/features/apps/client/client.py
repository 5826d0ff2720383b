"""A session's client of one MCP server. The server starts on first use, and again after it has failed."""

import asyncio
import re
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from mcp import Client
from mcp.client import oauth as sdk
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import (
    METHOD_NOT_FOUND,
    REQUEST_TIMEOUT,
    ElicitRequestParams,
    ElicitResult,
    Implementation,
    ToolListChangedNotification,
)

from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, HarnessError, Refused, UsageError
from harness_core.features.apps.app import App, AppTool, Requester, digest
from harness_core.features.apps.client import forms, http, results, schemas, stdio
from harness_core.features.apps.client.connection import Ended, McpConnection, Unanswered, awaited
from harness_core.features.apps.client.oauth import Login
from harness_core.features.apps.launcher import Launcher, ServerStart
from harness_core.features.apps.views import AppViews
from harness_core.host.call_context import CallContext
from harness_core.plugins.in_process import DISTRIBUTION
from harness_core.ports.apps import TokenInjector
from harness_core.ports.descriptors import ProductName
from harness_core.ports.secrets import SecretStore
from harness_core.storage.roots import Roots
from harness_core.worker.awaiting import Awaiter
from hookspecs import ToolResult

START_SECONDS = 30
CALL_SECONDS = 60
MAX_TOOLS = 5000
_PROBE_SECONDS = 2
"""For the newest handshake, while the older is still to be tried. A program may take longer than this to start."""
_SPARE_PAGES = 20
_NO_SESSION = re.compile(r"(?i)not (?:been |yet )?initiali[sz]ed|before initiali[sz]ation|\bsession\b")


class McpClient:
    """The client of an MCP server. It makes one request at a time, and explains each failure."""

    def __init__(
        self,
        launcher: Launcher,
        views: AppViews,
        injector: TokenInjector | None,
        roots: Roots,
        secrets: SecretStore,
        product_name: ProductName,
        app: App,
    ) -> None:
        self.instructions = ""
        self._launcher = launcher
        self._views = views
        self._injector = injector
        self._new_login = partial(Login, roots, secrets, product_name)
        self._product_name = product_name
        self._app = app
        self._restart_key: object = None
        self._connection: McpConnection | None = None
        self._login: Login | None = None
        self._tools: dict[str, AppTool] | None = None
        self._is_modern = False
        """Whether it has turned down the handshake that the newest protocol does without."""
        self._silent_in: str | None = None
        """The turn in which it let the time for starting or listing pass. That turn does not wait for it again."""
        self._lock = threading.Lock()
        self._requester: Requester

    def update(self, app: App, context: CallContext) -> None:
        """Go on with the app as it is now. A server that was started on other terms is stopped."""
        if app.plugin and not self._launcher.is_trusted(app):
            self.close()
            raise Refused(f"{app.name} waits for trust.", f"Run: harness plugins trust {app.plugin.id}")
        if (key := self._launcher.restart_key(app, context)) != self._restart_key:
            self.close()
            self._silent_in = None
        self._app, self._restart_key = app, key

    def tools(self, requester: Requester, *, fresh: bool) -> dict[str, AppTool]:
        tools = self._tools
        if fresh or tools is None or not self._is_open():
            if self._silent_in and self._silent_in == requester.context.run_id:
                raise HarnessError(f"The app {self._app.name} did not answer, and is not tried again in this turn.")
            try:
                tools = self._tools = self._request(requester, self._list)
            except HarnessError as error:
                if isinstance(error.__cause__, Unanswered):
                    self._silent_in = requester.context.run_id
                raise
        return tools

    def check(self, tool: AppTool, args: dict[str, Any]) -> None:
        schemas.check(tool.schema, args)

    def call(self, requester: Requester, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        earlier = len(self._views.refusals(self._app).recorded())
        result = results.as_tool_result(self._request(requester, lambda client: client.call_tool(tool.name, args)))
        if result.is_error and (refusal := self._refusal_behind(result.text, earlier)):
            return result.replace(text=f"{result.text}\n{refusal}")
        return result

    def log_in(self, requester: Requester, show: Callable[[str], object] | None) -> None:
        """Ask the server what it wants, then take the person through the browser."""
        with self._serving(requester):
            challenge = None
            try:
                self._send(self._list)
            except Exception as error:
                if not isinstance(refusal := _innermost(error), sdk.OAuthError):
                    raise
                challenge = getattr(refusal, "challenge", None)
            self.close()
            if self._login is None:
                raise UsageError(f"{self._app.name} does not log in with OAuth.")
            with closing(Awaiter()) as awaiter:
                awaiter.wait(_unless_cancelled(self._login.authorize(challenge, show), requester.context.cancel))

    def close(self) -> None:
        connection, self._connection, self._tools = self._connection, None, None
        if connection:
            connection.close()

    def _request[T](self, requester: Requester, send: Callable[[Client], Awaitable[T]]) -> T:
        with self._serving(requester):
            was_open = self._is_open()
            try:
                return self._send(send)
            except (MCPError, sdk.AuthorizationRequiredError) as error:
                if not (was_open and self._has_lost_session(error)):
                    raise
            return self._send(send)

    def _has_lost_session(self, error: Exception) -> bool:
        """Whether the server has restarted and did nothing with the request, so that it can go to a new connection.

        Servers say so in many ways, so one is believed only if it turns down a harmless request as well. Unless
        its status blames the request, that must be in the same words, since it may have acted and then broken down.
        """
        if not (connection := self._connection) or connection.is_over:
            return False
        status, says_so = connection.status, bool(_NO_SESSION.search(str(error)))
        if status in (403, 429) or not (status or says_so):
            return False
        try:
            self._send(lambda client: client.list_tools())
        except (MCPError, sdk.OAuthError) as again:
            self.close()
            return 0 < status < 500 or (says_so and str(again) == str(error).replace("tools/call", "tools/list"))
        connection.status = status
        return False

    def _send[T](self, send: Callable[[Client], Awaitable[T]]) -> T:
        server = self._app.server
        assert server
        to_start = self._app.timeout or max(server.timeout or 0, START_SECONDS)
        to_call = self._app.timeout or server.timeout or CALL_SECONDS
        try:
            connection = self._started(to_start)
        except Exception as raised:
            if self._is_modern or not server.command or type(_innermost(raised)) is not MCPError:
                raise
            self._is_modern = True
            connection = self._started(to_start)
        return connection.request(send, to_start if send == self._list else to_call, self._requester.context.cancel)

    def _started(self, seconds: float) -> McpConnection:
        if self._connection is None or self._connection.is_over:
            self.close()
            may_run = self._launcher.may_run(self._app)
            launch = self._launcher.prepare(self._app, self._requester.context)
            self._connection = McpConnection(
                partial(self._client, launch), may_run, lambda: self._requester.context.clock.is_paused
            )
        connection = self._connection
        client = connection.wait(connection.started, seconds, self._requester.context.cancel)
        self.instructions = client.instructions or ""
        return connection

    async def _list(self, client: Client) -> dict[str, AppTool]:
        """The server's tools. A page that fails, or that leads back to an earlier one, ends the list."""
        tools: dict[str, AppTool] = {}
        cursor, seen = None, set[str]()
        while True:
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if type(error) is MCPError and (tools or (error.code == METHOD_NOT_FOUND and not self._status())):
                    return tools
                raise
            for tool in page.tools:
                definition = digest(self._app.revision, tool.model_dump(mode="json", exclude={"meta", "icons"}))
                tools[tool.name] = AppTool(tool.name, tool.description or "", tool.input_schema, definition)
            if len(tools) > MAX_TOOLS:
                raise Ended(f"lists more than {MAX_TOOLS:,} tools.")
            if not (cursor := page.next_cursor) or cursor in seen or len(seen) > len(tools) + _SPARE_PAGES:
                return tools
            seen.add(cursor)

    def _is_open(self) -> bool:
        return self._connection is not None and not self._connection.is_over

    def _status(self) -> int:
        return self._connection.status if self._connection else 0

    def _client(self, launch: ServerStart, connection: McpConnection) -> Client:
        async def elicit(context: object, params: ElicitRequestParams) -> ElicitResult:
            connection.open_questions += 1
            try:
                return await awaited(partial(forms.answer, self._app.name, params, self._requester.ask))
            finally:
                connection.open_questions -= 1

        async def hear(message: object) -> None:
            if isinstance(message, ToolListChangedNotification):
                self._tools = None

        if launch.start:
            transport = stdio.transport(launch.start, connection)
        else:
            transport = http.transport(
                launch.server, self._auth(launch), connection, self._requester.context.redactor.add_token
            )
        return Client(
            transport,
            # Many older programs die or fall silent at the newest protocol's first request, so it is their second.
            mode="legacy" if launch.server.sse or (launch.start and not self._is_modern) else "auto",
            middleware=[partial(_mend_results, None if self._is_modern else _PROBE_SECONDS)],
            client_info=Implementation(name=self._product_name, version=version(DISTRIBUTION)),
            elicitation_callback=elicit,
            message_handler=hear,
            cache=None,
            validate_tool_results=False,  # it would match a stranger's patterns with no time limit
        )

    def _auth(self, launch: ServerStart) -> httpx2.Auth | None:
        name, url = self._app.name, launch.server.url or ""
        self._login = None
        if self._app.source == "session" or "authorization" in map(str.lower, launch.server.headers):
            return None
        if (injector := self._injector) is not None and self._app.source != "plugin":
            # The injector is told the URL, so it is the judge of plain HTTP.
            return sdk.BearerAuth(
                lambda: awaited(partial(injector.token, self._requester.session, name, url)), allow_insecure_http=True
            )
        self._login = self._new_login(name, url, launch.server.oauth)
        return self._login.auth()

    @contextmanager
    def _serving(self, requester: Requester) -> Iterator[None]:
        """Be this requester's alone for the length of the block, and explain any failure in it."""
        if not self._lock.acquire(timeout=CALL_SECONDS):
            raise Conflict(f"The app {self._app.name} is still busy with another call of this session.")
        self._requester = requester
        try:
            yield
        except Exception as raised:
            requester.context.cancel.check()
            if isinstance(error := _innermost(raised), HarnessError):
                raise error from None
            what, fix = self._explain(error)
            message = requester.context.redactor.text(f"The app {self._app.name} {what}")
            raise HarnessError(message[:4000], fix or self._refusal_behind(what)) from raised
        finally:
            self._lock.release()

    def _refusal_behind(self, failure: str, earlier: int | None = None) -> str | None:
        refusal = self._views.refusal_behind(self._app, failure, self._requester.context.denials(None), earlier)
        return refusal and self._requester.context.redactor.text(refusal)

    def _explain(self, error: BaseException) -> tuple[str, str | None]:
        name, connection = self._app.name, self._connection
        match error:
            case sdk.AuthorizationRequiredError() if self._login:
                self._login.remember(error.challenge)
                return f"needs a login: {error}.", f"Run: harness apps login {name}"
            case sdk.PreRegistrationRequiredError():
                register = f"Register a client at {error.issuer} with the redirect address {error.redirect_uri}"
                return "does not register clients itself.", f"{register}, and add the app again with --client-id."
            case sdk.OAuthError(reason="application_error") if self._login is None:
                return f"was not called: the TokenInjector failed ({type(error.__cause__).__name__}).", None
            case sdk.OAuthError():
                return f"could not be authorized: {error}.", None
            case Ended():
                return str(error), None
            case ConnectionClosedError():
                if connection and connection.reason:
                    return connection.reason, None
                self.close()
                return self._explain(error.__cause__) if error.__cause__ else ("closed the connection.", None)
            case MCPError():
                status = f" (HTTP {self._status()})" if self._status() else ""
                return f"answered with an error: {error}{status}", None
            case httpx2.HTTPStatusError():  # its text has the whole URL, whose path may be a credential
                return f"answered with HTTP {error.response.status_code}.", None
            case OSError() | httpx2.HTTPError():
                return f"cannot be reached: {str(error).rstrip('.') or type(error).__name__}.", None
            case RuntimeError():  # the SDK's word on an unknown version or kind of result
                return f"cannot be used: {error}.", None
        return f"sent something that is not valid MCP ({type(error).__name__}).", None


async def _mend_results(probe: float | None, message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> Any:
    with anyio.move_on_after(probe if message.method == "server/discover" else None):
        result = await send(message)
        return results.mended(message.method, message.context.protocol_version or "2025-11-25", result)
    raise MCPError(REQUEST_TIMEOUT, "Timed out")  # the SDK goes on to the older handshake


async def _unless_cancelled(work: Awaitable[None], cancel: CancelToken) -> None:
    task = asyncio.ensure_future(work)
    with cancel.calling(lambda: task.get_loop().call_soon_threadsafe(task.cancel)), suppress(asyncio.CancelledError):
        await task
    cancel.check()


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
