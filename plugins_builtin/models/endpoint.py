"""Where an account's requests go, and how they are signed. The wire format is another matter."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import urlencode

import msgspec

from hookspecs import Account, Context, Host, ModelError, ModelInfo, ModelRequest
from plugins_builtin.models import failures
from plugins_builtin.models.events import batches
from plugins_builtin.models.services import dialect_of
from plugins_builtin.models.transport import Body, HttpExchange, exchange

ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}
"""Anthropic keeps it unchanged, and gateways know it. Bedrock's older models refuse its successor, 2026-10-21."""

_HEADERS = {"Content-Type": "application/json", "User-Agent": "harness"}
_QUICK_TIMEOUT = 20
"""Seconds to wait for an answer that takes no thought."""

_MAX_PAGES = 50


class _Page(msgspec.Struct):
    data: list[dict[str, Any]] | None
    has_more: bool | None = None
    last_id: str | None = None


class Endpoint:
    """A server that has its paths below one address, and takes a key in a header."""

    def __init__(self, account: Account, host: Host) -> None:
        self.account = account
        self.host = host
        self.base = (account.url or "").rstrip("/")
        self._dialect = dialect_of(account.provider, "")

    def route(self, path: str, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The address and the body of a request that a wire format would send to `path`."""
        return self.base + path, body

    def credentials(self, url: str, body: Body) -> dict[str, str]:
        """The headers that say who is asking."""
        if not (key := self.account.key):
            return {}
        header = "Authorization" if self.account.bearer else self._dialect.key_header
        return {header: f"Bearer {key}" if header == "Authorization" else key}

    def events(self, blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
        """For each block of a streamed reply, the events that it completes."""
        return batches(blocks)

    def describe(self, model: str) -> ModelInfo:
        """What the server gives a model just now, if it has a way to say."""
        return ModelInfo()

    def check_fit(self, request: ModelRequest, ctx: Context) -> None:
        """Raise an overflow if the server would cut the request and not say so. Most servers do say."""

    def models(self) -> list[dict[str, Any]]:
        """The entries of the service's list, which `listing` reads."""
        entries: list[dict[str, Any]] = []
        query: dict[str, str] = {}
        for _ in range(_MAX_PAGES):
            page = self.fetch(f"{self.base}/models", _Page | list[dict[str, Any]], query=query)
            page = _Page(page) if isinstance(page, list) else page
            entries += page.data or ()
            if not (page.has_more and page.last_id):
                break
            query = {"after_id": page.last_id}
        return entries

    def fetch(
        self,
        url: str,
        shape: Any,
        body: object = None,
        *,
        query: dict[str, str] | None = None,
        timeout: float = _QUICK_TIMEOUT,
    ) -> Any:
        """The JSON answer to a GET, or to a POST of `body`."""
        with self.send(url, () if body is None else [msgspec.json.encode(body)], timeout, query) as reply:
            content = b"".join(reply.blocks())
        try:
            return msgspec.json.decode(content, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ModelError(f"The answer from {url} is not what such a server gives: {error}") from error

    @contextmanager
    def send(
        self,
        url: str,
        body: Body,
        timeout: float,
        query: dict[str, str] | None = None,
        headers: Mapping[str, str] = {},
    ) -> Iterator[HttpExchange]:
        """Send a request. An answer that is not a success is raised."""
        if query := self.account.query | (query or {}):
            url = f"{url}?{urlencode(query)}"
        credentials = self.credentials(url, body)
        headers = {**_HEADERS, **headers, **credentials, **self.account.headers}
        with exchange(self.host, url, headers, body, timeout, on_device=self._dialect.on_device) as reply:
            if reply.response.status != 200:
                complaint = self.redact(b"".join(reply.blocks()), credentials)
                reply.finish()
                raise failures.refusal(reply.response.status, reply.response.headers, complaint)
            yield reply

    def redact(self, complaint: bytes, credentials: dict[str, str]) -> bytes:
        """A complaint without the secrets that the host does not know, and so cannot take out itself."""
        return complaint


class Anthropic(Endpoint):
    """Anthropic's API, or a gateway to it. The address is written with or without `/v1`."""

    def __init__(self, account: Account, host: Host) -> None:
        super().__init__(account, host)
        self.base = self.base.removesuffix("/v1") + "/v1"

    def credentials(self, url: str, body: Body) -> dict[str, str]:
        return ANTHROPIC_VERSION | super().credentials(url, body)


def endpoint_for(account: Account, host: Host) -> Endpoint:
    module, _, name = dialect_of(account.provider, "").endpoint.partition(".")
    endpoint: Endpoint = getattr(import_module(f"{__package__}.{module}"), name)(account, host)
    return endpoint
