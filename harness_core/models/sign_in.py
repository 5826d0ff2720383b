"""Signing in to a service with a browser (RFC 6749, 7636 and 8252) or a device code (RFC 8628), and staying signed in.

The host does all of it from what a provider declares, so a plugin needs no port, and never sees a refresh token.
"""

import base64
import hashlib
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import msgspec

from harness_core import http
from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, Refused, UsageError
from harness_core.models.accounts import Token, clean_key
from harness_core.redaction import Redactor
from harness_core.sandbox import browser
from hookspecs import ModelError, SignIn

_WAIT = 600
"""Seconds that a person has to sign in."""

_PATIENCE = 30
_MAX_ANSWER = 1 << 20
_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"

type Show = Callable[[str, str | None], object]
"""Sends the person to an address, with the code to type there if there is one."""


class _Denied(ModelError):
    """An OAuth error, such as `invalid_grant`."""

    def __init__(self, code: str, description: str) -> None:
        super().__init__(f"The service answered {code}. {description}".strip(), "auth")
        self.code = code


def resolved(offer: SignIn, base: str | None) -> SignIn:
    """The offer with whole addresses. One that is relative starts from the account's."""
    names = ("authorize_url", "device_url", "token_url")
    addresses = {name: urljoin(f"{base or ''}/", url) for name in names if (url := getattr(offer, name))}
    return offer.replace(**{name: _private(url) for name, url in addresses.items()})


def log_in(
    offer: SignIn, show: Show | None, read: Callable[[], str] | None, cancel: CancelToken, *, device: bool
) -> Token:
    """Log in with a browser, or with a code if that is asked for or is all that the service offers."""
    if offer.authorize_url and not device:
        return _in_browser(offer, show or _open_browser, read, cancel)
    if not offer.device_url:
        raise UsageError("This service has no device code.", "For a browser on another machine, pass --paste.")
    if show is None:
        raise UsageError("A device code has to be shown.", "Pass on_url, or run: harness accounts login")
    return _with_device_code(offer, show, cancel)


def _open_browser(url: str, code: str | None) -> None:
    if not browser.is_installed():
        raise HarnessError("This machine has no browser.", "Pass on_url, or run: harness accounts login")
    browser.open_page(url)


def _in_browser(offer: SignIn, show: Show, read: Callable[[], str] | None, cancel: CancelToken) -> Token:
    """With `read`, the browser is on another machine, and the person brings back the address that it ends at."""
    assert offer.authorize_url
    verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe(24)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    proof = {"code_challenge": challenge, "code_challenge_method": "S256"}
    with _Callback(offer.port, state) as callback:
        if offer.flow == "key":  # it has no `state` to give back, so the path holds that
            query = {"callback_url": f"http://localhost:{callback.server_port}/callback/{state}"}
        else:
            redirect = {"redirect_uri": f"http://127.0.0.1:{callback.server_port}/callback"}
            query = {"response_type": "code", **_client(offer), **redirect, "state": state}
        show(f"{offer.authorize_url}{'&' if '?' in offer.authorize_url else '?'}{urlencode(query | proof)}", None)
        answer = callback.wait(cancel) if read is None else _answer_in(read().strip(), state)
    if answer is None:
        raise UsageError("That is not the address that this sign-in led to.")
    if "code" not in answer:
        raise Refused(f"The sign-in was refused: {answer.get('error_description') or answer['error']}")
    grant = {"code": answer["code"], "code_verifier": verifier}
    if offer.flow == "key":
        return _token(_post(offer.token_url, grant | {"code_challenge_method": "S256"}, as_json=True), offer)
    grant |= {"grant_type": "authorization_code", "client_id": offer.client_id, **redirect}
    return _token(_post(offer.token_url, grant), offer)


def _with_device_code(offer: SignIn, show: Show, cancel: CancelToken) -> Token:
    assert offer.device_url
    started = _convert(_post(offer.device_url, _client(offer)), _DeviceCode)
    address = started.verification_uri_complete or started.verification_uri or started.verification_url
    show(_private(address), started.user_code)
    deadline, interval = time.monotonic() + min(started.expires_in, 3 * _WAIT), max(started.interval, 0.1)
    grant = {"grant_type": _DEVICE_GRANT, "device_code": started.device_code, "client_id": offer.client_id}
    while time.monotonic() + interval < deadline:
        cancel.sleep(interval)
        try:
            return _token(_post(offer.token_url, grant), offer)
        except _Denied as denied:
            if denied.code not in ("authorization_pending", "slow_down"):
                raise
            interval += 5 * (denied.code == "slow_down")
        except ModelError as error:
            if error.kind != "unavailable":
                raise
            interval *= 2
    raise HarnessError("The code ran out before it was entered.")


def refreshed(token: Token) -> Token:
    """A new token, from the address that gave the old one, whatever the provider declares by now."""
    assert token.refresh_token
    grant = {"grant_type": "refresh_token", "refresh_token": token.refresh_token, "client_id": token.client_id}
    new = _token(_post(token.token_url, grant), SignIn(token.token_url, client_id=token.client_id))
    return new.replace(refresh_token=new.refresh_token or token.refresh_token)


class _DeviceCode(msgspec.Struct):
    device_code: str
    user_code: str
    verification_uri: str = ""
    verification_uri_complete: str | None = None
    verification_url: str = ""
    """Google's name for it."""
    expires_in: float = _WAIT
    interval: float = 5


class _Granted(msgspec.Struct):
    access_token: str = ""
    key: str = ""
    refresh_token: str | None = None
    expires_in: float | None = None


def _token(answer: dict[str, Any], offer: SignIn) -> Token:
    granted = _convert(answer, _Granted)
    if not (key := clean_key(granted.access_token or granted.key, "The service's token")):
        raise ModelError("The service's answer holds no token.")
    expires = None if granted.expires_in is None else time.time() + granted.expires_in
    return Token(key, expires, granted.refresh_token, offer.token_url, offer.client_id)


def _convert[T](answer: dict[str, Any], shape: type[T]) -> T:
    try:
        return msgspec.convert(answer, shape, strict=False)
    except msgspec.ValidationError as error:
        raise ModelError(f"The service's answer is not what OAuth describes: {error}") from error


def _client(offer: SignIn) -> dict[str, str]:
    return {"client_id": offer.client_id} | ({"scope": offer.scope} if offer.scope else {})


def _private(url: str) -> str:
    """An address that nobody on the way can listen to."""
    if not re.fullmatch(r"(https://[^\s/@]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)([/?][!-~]*)?", url):
        raise UsageError(f"A sign-in needs an https:// address, or one on this machine, and not {url[:200]!r}.")
    return url


def _post(url: str, fields: dict[str, str], *, as_json: bool = False) -> dict[str, Any]:
    kind = "json" if as_json else "x-www-form-urlencoded"
    body = msgspec.json.encode(fields) if as_json else urlencode(fields).encode()
    try:
        status, content = http.post(
            url, {"Content-Type": f"application/{kind}", "Accept": "application/json"}, body, _MAX_ANSWER, _PATIENCE
        )
    except OSError as error:
        raise ModelError(f"The request to {urlsplit(url).netloc} failed: {error}", "unavailable") from error
    answer: dict[str, Any] = {}
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        answer = msgspec.json.decode(content, type=dict[str, Any])
    if status == 429 or status >= 500:
        raise ModelError(f"{urlsplit(url).netloc} answered {status}.", "unavailable")
    problem = answer.get("error")
    if status == 200 and not problem:
        return answer
    redactor = Redactor()
    for name in ("code", "code_verifier", "device_code", "refresh_token"):
        redactor.add(name, fields.get(name))
    description = problem.get("message") if isinstance(problem, dict) else answer.get("error_description")
    raise _Denied(problem if isinstance(problem, str) else str(status), redactor.text(str(description or ""))[:500])


def _answer_in(address: str, state: str) -> dict[str, str] | None:
    """The query of an address that the service sent the browser to, if it is the answer to this sign-in."""
    path, _, query = address.partition("#")[0].partition("?")
    answer = dict(parse_qsl(query))
    given = answer.get("state") or path.rpartition("/")[2]
    is_ours = secrets.compare_digest(given.encode(errors="replace"), state.encode())
    return answer if is_ours and answer.keys() & {"code", "error"} else None


class _Callback(ThreadingHTTPServer):
    """Where the browser comes back to. Any page can call it, so it heeds only the one that knows the `state`."""

    timeout = 0.1

    def __init__(self, port: int, state: str) -> None:
        self.state = state
        self.answer: dict[str, str] | None = None
        try:
            super().__init__(("127.0.0.1", port), _Page)
        except OSError as error:
            raise HarnessError(f"The sign-in needs port {port} of this machine: {error}") from error

    def wait(self, cancel: CancelToken) -> dict[str, str]:
        deadline = time.monotonic() + _WAIT
        while self.answer is None:
            cancel.check()
            if time.monotonic() > deadline:
                raise HarnessError(f"Nobody signed in within {_WAIT // 60} minutes.")
            self.handle_request()
        return self.answer


class _Page(BaseHTTPRequestHandler):
    server: _Callback
    timeout = _PATIENCE

    def do_GET(self) -> None:
        if (answer := _answer_in(self.path, self.server.state)) is None:
            self.send_error(404)
            return
        try:
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(b"You can close this page, and go back to where you started.")
        finally:
            self.server.answer = answer

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line holds the code."""
