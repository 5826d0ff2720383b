"""Logins, on the SDK's OAuth client. Tokens live in the secret store, and are refreshed as they are used."""

import time
from collections.abc import Callable
from functools import partial

import msgspec
from mcp.client import oauth as sdk

from harness_core.errors import UsageError
from harness_core.features.apps.client.connection import awaited
from harness_core.plugins.plugin import OAuth
from harness_core.ports.secrets import SecretStore
from harness_core.storage.files import locked
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots

LOGIN_SECONDS = 300


class Login:
    """The OAuth login of one connection."""

    def __init__(
        self, roots: Roots, secrets: SecretStore, product_name: str, name: str, url: str, options: OAuth
    ) -> None:
        self._secrets = secrets
        self._product_name = product_name
        self._name = name
        self._url = url
        self._options = options
        self._store = _TokenStore(roots, secrets, f"app:{name}/login")
        self._settings: sdk.ServerSettings | None = None

    def auth(self) -> sdk.UserAuth:
        """What signs the requests. It never opens a browser: a request that needs a login raises."""
        try:
            app = sdk.OAuthApp(
                self._product_name,
                store=self._store,
                client_metadata_url=self._options.client_metadata_url,
                server_settings=self._server_settings,
            )
        except ValueError as error:
            raise UsageError(f"The OAuth options of {self._name} are wrong: {error}.") from error
        return app.auth(self._url, user_id="local")

    def remember(self, challenge: sdk.Challenge | None) -> None:
        """Keep what the server asked for, such as more scopes, for the next login."""
        if challenge and challenge.insufficient_scope:
            self._secrets.set(f"app:{self._name}/challenge", challenge.model_dump_json())

    async def authorize(self, challenge: sdk.Challenge | None, show: Callable[[str], object] | None) -> None:
        secrets, key, auth = self._secrets, f"app:{self._name}/challenge", self.auth()
        if self._options.client_credentials:
            await auth.refresh()
            return
        if (kept := secrets.get(key)) and (wanted := sdk.Challenge.model_validate_json(kept)).server_url == self._url:
            challenge = wanted
        open_url = (lambda url: awaited(partial(show, url))) if show else None
        await sdk.authorize_in_browser(auth, challenge, open_url=open_url, timeout=LOGIN_SECONDS)
        secrets.delete(key)

    async def _server_settings(self, context: sdk.AuthContext) -> sdk.ServerSettings:
        self._settings = self._settings or await self._make_settings()
        return self._settings

    async def _make_settings(self) -> sdk.ServerSettings:
        options, client = self._options, None
        if options.client_id:
            client = sdk.RegisteredClient(
                issuer=options.issuer or await self._pinned_issuer(),
                client_id=options.client_id,
                client_secret=options.client_secret,
                assertion_provider=self._assertion if options.private_key else None,
            )
        return sdk.ServerSettings(
            client=client,
            issuer=options.issuer,
            skip_issuer_metadata_validation=options.skip_issuer_check,
            grant=sdk.client_credentials if options.client_credentials else None,
            scopes=(options.scopes or ()) if options.client_credentials else options.scopes,
            redirect_uri=options.redirect_uri,
            # A person who registered a client ahead of time chose its one redirect address.
            allow_fixed_redirect_uri=bool(options.redirect_uri or options.client_metadata_url),
        )

    async def _pinned_issuer(self) -> str:
        """The issuer that the server first named, so that it cannot later have the client's secret sent elsewhere."""
        key = sdk.StoreKey(kind="issuer", id=f"{self._url} {self._options.client_id}")
        if (issuer := await self._store.get(key)) is None:
            anonymous = sdk.OAuthApp(self._product_name, store=sdk.InMemoryOAuthStore())
            issuer = (await anonymous.auth(self._url, user_id="local").discover()).authorization_server.issuer
            await self._store.compare_and_set(key, None, issuer, None)
        return issuer

    async def _assertion(self, audience: str) -> str:
        import jwt

        options, now = self._options, int(time.time())
        claims = {"iss": options.client_id, "sub": options.client_id, "aud": audience, "jti": new_id()}
        return jwt.encode(claims | {"iat": now, "exp": now + 300}, options.private_key or "", options.algorithm)


class _TokenStore:
    """The SDK's `OAuthStore` as one secret, so that removing a connection can forget all of it."""

    def __init__(self, roots: Roots, secrets: SecretStore, key: str) -> None:
        self._secrets = secrets
        self._lock = roots.state / "app-logins"
        self._key = key

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        return self._entries().get(str(key), (None,))[0]

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        with locked(self._lock):
            entries = self._entries()
            if entries.pop(str(key), (None,))[0] != expected:
                return False
            if value is not None:
                entries[str(key)] = value, None if ttl is None else time.time() + ttl
            self._secrets.set(self._key, msgspec.json.encode(entries).decode())
            return True

    def _entries(self) -> dict[str, tuple[str, float | None]]:
        entries = msgspec.json.decode(self._secrets.get(self._key) or "{}", type=dict[str, tuple[str, float | None]])
        return {key: (value, until) for key, (value, until) in entries.items() if until is None or until > time.time()}
