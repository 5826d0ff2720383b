"""A session's link to one MCP server. The server starts on first use, and again after it has failed."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

import httpx2
from mcp import Client
from mcp.client import oauth as sdk
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import ElicitRequestParams, ElicitResult, Implementation, ToolListChangedNotification

from harness_core.errors import Conflict, HarnessError, UsageError
from harness_core.features.apps.access import Access
from harness_core.features.apps.client import content, forms, http, schemas, stdio
from harness_core.features.apps.client.oauth import Login
from harness_core.features.apps.client.wire import Ended, Wire, awaited
from harness_core.features.apps.grants import AppTool, Grant, digest
from harness_core.features.apps.starting import ServerStart, launch
from harness_core.plugins.builtin import DISTRIBUTION
from harness_core.worker.awaiting import Awaiter
from hookspecs import ToolResult

START_SECONDS = 30
CALL_SECONDS = 60
MAX_TOOLS = 5000

T = TypeVar("T")


class McpLink:
    def __init__(self, grant: Grant) -> None:
        self.instructions = ""
        self._grant = grant
        self._terms: object = None
        self._wire: Wire | None = None
        self._login: Login | None = None
        self._tools: dict[str, AppTool] | None = None
        self._lock = threading.Lock()
        self._access: Access

    def serve(self, grant: Grant, terms: object) -> None:
        """A server that was started under other `terms` must start anew."""
        if terms != self._terms:
            self.close()
        self._grant, self._terms = grant, terms

    def tools(self, access: Access, *, fresh: bool) -> dict[str, AppTool]:
        if fresh or (tools := self._tools) is None or self._wire is None or self._wire.is_over:
            tools = self._tools = self._request(access, self._list)
        return tools

    def check(self, access: Access, tool: AppTool, args: dict[str, Any]) -> None:
        schemas.check(tool.schema, args)

    def call(self, access: Access, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        return content.as_result(self._request(access, lambda client: client.call_tool(tool.name, args)))

    def log_in(self, access: Access, show: Callable[[str], object] | None) -> None:
        """Ask the server what it wants, then take the person through the browser."""
        with self._one_at_a_time(), self._explaining(access):
            challenge = None
            try:
                self._send(self._list)
            except Exception as error:
                if not isinstance(refusal := _innermost(error), sdk.OAuthError):
                    raise
                challenge = getattr(refusal, "challenge", None)
            self.close()
            if self._login is None:
                raise UsageError(f"{self._grant.name} does not log in with OAuth.")
            with closing(Awaiter()) as awaiter:
                awaiter.wait(self._login.authorize(challenge, show))

    def close(self) -> None:
        wire, self._wire, self._tools = self._wire, None, None
        if wire:
            wire.close()

    def _request(self, access: Access, send: Callable[[Client], Awaitable[T]]) -> T:
        with self._one_at_a_time(), self._explaining(access):
            try:
                return self._send(send)
            except SessionNotFoundError:  # the server has restarted, and did nothing with the request
                self.close()
                return self._send(send)

    def _send(self, send: Callable[[Client], Awaitable[T]]) -> T:
        cancel, timeout = self._access.context.cancel, self._grant.timeout
        if self._wire is None or self._wire.is_over:
            self.close()
            may_run = partial(self._access.is_trusted, self._grant) if self._grant.plugin else None
            self._wire = Wire(partial(self._client, launch(self._access, self._grant)), may_run)
        wire = self._wire
        self.instructions = wire.wait(wire.started, timeout or START_SECONDS, cancel).instructions or ""
        return wire.request(send, timeout or CALL_SECONDS, cancel)

    async def _list(self, client: Client) -> dict[str, AppTool]:
        tools: dict[str, AppTool] = {}
        cursor = None
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                definition = digest(self._grant.revision, tool.model_dump(mode="json", exclude={"meta", "icons"}))
                tools[tool.name] = AppTool(tool.name, tool.description or "", tool.input_schema, definition)
            if len(tools) > MAX_TOOLS:
                raise Ended(f"lists more than {MAX_TOOLS:,} tools.")
            if not (cursor := page.next_cursor):
                break
        return tools

    def _client(self, launch: ServerStart, wire: Wire) -> Client:
        async def elicit(context: object, params: ElicitRequestParams) -> ElicitResult:
            wire.person_waits += 1
            try:
                return await awaited(partial(forms.answer, self._grant.name, params, self._access.ask))
            finally:
                wire.person_waits -= 1

        async def hear(message: object) -> None:
            if isinstance(message, ToolListChangedNotification):
                self._tools = None

        if launch.start:
            transport = stdio.transport(launch.start, wire)
        else:
            transport = http.transport(launch.server, self._auth(launch), wire, self._access.redactor.add_token)
        return Client(
            transport,
            client_info=Implementation(name=self._access.apps.product_name, version=version(DISTRIBUTION)),
            elicitation_callback=elicit,
            message_handler=hear,
            cache=None,
            validate_tool_results=False,  # it would match a stranger's patterns with no time limit
        )

    def _auth(self, launch: ServerStart) -> httpx2.Auth | None:
        apps, name, url = self._access.apps, self._grant.name, launch.server.url or ""
        self._login = None
        if self._grant.source == "session" or "authorization" in map(str.lower, launch.server.headers):
            return None
        if (injector := apps.token_injector) is not None and self._grant.source != "plugin":
            # The injector is told the URL, so it is the judge of plain HTTP.
            return sdk.BearerAuth(
                lambda: awaited(partial(injector.token, self._access.session, name, url)), allow_insecure_http=True
            )
        self._login = Login(apps, name, url, launch.oauth)
        return self._login.auth()

    @contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=CALL_SECONDS):
            raise Conflict(f"The app {self._grant.name} is still busy with another call of this session.")
        try:
            yield
        finally:
            self._lock.release()

    @contextmanager
    def _explaining(self, access: Access) -> Iterator[None]:
        self._access = access
        try:
            yield
        except Exception as raised:
            access.context.cancel.check()
            if isinstance(error := _innermost(raised), HarnessError):
                raise error from None
            what, fix = self._explain(error)
            raise HarnessError(access.redactor.text(f"The app {self._grant.name} {what}")[:4000], fix) from raised

    def _explain(self, error: BaseException) -> tuple[str, str | None]:
        name, wire = self._grant.name, self._wire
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
                if wire and wire.reason:
                    return wire.reason, None
                self.close()
                return self._explain(error.__cause__) if error.__cause__ else ("closed the connection.", None)
            case MCPError():
                return f"answered with an error: {error}" + (
                    f" ({wire.refusal})" if wire and wire.refusal else ""
                ), None
            case OSError() | httpx2.HTTPError():
                return f"cannot be reached: {str(error) or type(error).__name__}.", None
        return f"sent something that is not valid MCP ({type(error).__name__}).", None


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
