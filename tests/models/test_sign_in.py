"""Logins against a server that checks what RFC 6749, 7636 and 8628 and OpenRouter's guide to PKCE demand."""

import asyncio
import base64
import hashlib
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

from fault_server import FaultServer, Handler, status
from harness_core import AsyncHarness
from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, Interrupted, Refused, UsageError
from hookspecs import ModelError
from pty_driver import Terminal
from support import HARNESS

PROVIDER = """
def stream(request):
    if request.account.key == request.model:
        raise ModelError("It has run out.", "auth")
    yield request.account.key[-1]

@hookimpl
def register_models(register):
    register(stream, name="acme", sign_in=SignIn("{0}/token", "{0}/auth", "{0}/device", "acme-cli", "chat"))
"""
browse = build_opener(ProxyHandler({})).open


class Authority(Handler):
    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        if address.path != "/auth":
            return status(200, {"data": []})(self)
        server.asked = asked = dict(parse_qsl(address.query))
        answer = server.answer | ({"state": asked["state"]} if "state" in asked else {})
        server.back = f"{asked.get('callback_url') or asked['redirect_uri']}?{urlencode(answer)}"
        return (status(302, Location=server.back) if server.redirects else status(200))(self)

    def do_POST(self):
        if self.path.endswith("/chat/completions"):
            self.path = self.path.removeprefix("/api")
            return super().do_POST()
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        answer = self._answer(json.loads(body) if self.path == "/api/v1/auth/keys" else dict(parse_qsl(body)))
        return status(400 if "error" in answer else 200, answer)(self)

    def _answer(self, given):
        server, kind = self.server, given.get("grant_type", "")
        if "code" in given:
            digest = hashlib.sha256(given["code_verifier"].encode()).digest()
            proof = base64.urlsafe_b64encode(digest).rstrip(b"=").decode(), "S256", given.get("redirect_uri")
            asked = tuple(map(server.asked.get, ("code_challenge", "code_challenge_method", "redirect_uri")))
            if (given["code"], proof) != ("the-code", asked):
                return {"error": "invalid_grant"}
        if self.path == "/api/v1/auth/keys":
            return {"key": "sk-or-from-login"}
        if given["client_id"] != "acme-cli":
            return {"error": "invalid_client"}
        if self.path == "/device":
            return {"device_code": "dc", "user_code": "AB-CD", "verification_uri": server.origin, "interval": 0}
        if kind.endswith(":device_code") and server.polls:
            return {"error": server.polls.pop(0)}
        if kind == "refresh_token" and given[kind] != f"refresh-{server.issued}":
            return {"error": "invalid_grant", "error_description": f"{given[kind]} was used."}
        server.issued += 1
        life, server.life = server.life, 3600
        return {
            "access_token": f"access-{server.issued}",
            "refresh_token": f"refresh-{server.issued}",
            "expires_in": life,
        }


@pytest.fixture
def authority(faults):
    with FaultServer() as server:
        server.RequestHandlerClass, server.answer, server.redirects = Authority, {"code": "the-code"}, True
        server.issued, server.life, server.polls = 0, 3600, []
        yield server


@pytest.fixture
def login(home, authority):
    """Log in to a plugin's provider, in a browser that agrees."""
    home.plugin("acme", PROVIDER.format(authority.origin), "[permissions]\nnetwork = true")
    with ThreadPoolExecutor() as browser:

        def login(**options):
            return home.harness.accounts.login(
                "acme", **{"on_url": lambda url, _: browser.submit(browse, url)} | options
            )

        yield login


def test_openrouter_from_the_command_line(home, authority, monkeypatch):
    browser = home.folder / "browser.py"
    browser.write_text("import sys, urllib.request\nurllib.request.urlopen(sys.argv[1])")
    monkeypatch.setenv("BROWSER", f"{sys.executable} {browser} %s")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    done = home.cli("accounts", "login", "openrouter", "--url", f"{authority.origin}/api/v1")
    assert "Logged in" in done.stdout and "client_id" not in authority.asked
    assert (home.run(model="openrouter:a/b").answer, authority.seen[0].key) == ("Done.", "sk-or-from-login")


def test_a_browser_on_another_machine(home, authority):
    authority.redirects = False
    words = [*HARNESS, "accounts", "login", "openrouter", "--url", f"{authority.origin}/api/v1", "--paste"]
    with subprocess.Popen(words, stdin=-1, stdout=-1, stderr=-1, text=True) as command:
        browse(next(found[0] for line in command.stderr if (found := re.search(r"http\S+", line))))
        assert "Logged in" in command.communicate(f" {authority.back}\r\n")[0]


def test_a_plugin_gets_a_current_token_and_never_the_refresh_token(home, authority, login):
    assert login().logged_in and (authority.asked["client_id"], authority.asked["scope"]) == ("acme-cli", "chat")
    assert home.run(model="acme:any").answer == "1"
    assert home.run(model="acme:access-1").answer == "2"
    holders = [path for path in home.folder.rglob("*") if path.is_file() and b"refresh-2" in path.read_bytes()]
    assert holders == [home.state / "secrets"]
    assert login(pooled=True).pooled and login().pooled


def test_processes_renew_an_old_token_once_between_them(home, authority, login):
    authority.life = 1
    login()
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: home.cli("run", "go", "--model", "acme:any").stdout, range(3)))
    assert (answers, authority.issued) == (["2\n"] * 3, 2)


def test_a_login_that_was_revoked_says_how_to_log_in_again(home, authority, login):
    authority.life = 1
    first = login()
    authority.issued = 5
    error = home.run(model="acme:any").error
    assert "invalid_grant" in error and "refresh-1" not in error
    again = login(name=re.search(r"harness accounts login acme --name (\w+)", error)[1])
    assert (again.id, again.health, home.run(model="acme:any").answer) == (first.id, "ok", "6")


def test_a_device_code(home, authority, login):
    authority.polls = ["authorization_pending"] * 2
    assert "AB-CD" in home.cli("accounts", "login", "acme", "--device").stderr
    assert (home.run(model="acme:any").answer, authority.polls) == ("1", [])
    authority.polls = ["access_denied"]
    with pytest.raises((HarnessError, ModelError), match="access_denied"):
        login(name="other", device=True)


def test_an_answer_for_another_login_is_ignored_and_a_refusal_saves_nothing(home, authority, login):
    def visit(url):
        with pytest.raises(HTTPError, match="404"):
            browse(dict(parse_qsl(urlsplit(url).query))["redirect_uri"] + "?code=another&state=another")
        with suppress(OSError):
            browse(url)

    authority.answer, visits = {"error": "access_denied"}, []
    with ThreadPoolExecutor() as browser, pytest.raises(Refused, match="access_denied"):
        login(on_url=lambda url, _: visits.append(browser.submit(visit, url)))
    visits[0].result()
    cancel = CancelToken()
    with pytest.raises(Interrupted):
        login(on_url=lambda *_: cancel.cancel(), cancel=cancel)
    assert not [account for account in home.harness.accounts.list() if account.provider == "acme"]


def test_a_login_needs_an_offer_the_network_and_a_private_address(home, authority):
    with pytest.raises(UsageError, match="accounts add groq"):
        home.harness.accounts.login("groq")
    home.plugin("acme", PROVIDER.format(authority.origin))
    with pytest.raises(Refused, match="network"):
        home.harness.accounts.login("acme")
    with pytest.raises(UsageError, match="https://"):
        home.harness.accounts.login("openrouter", url="http://models.invalid/v1")


def test_the_terminals_first_start_offers_the_login(home, authority, login, monkeypatch):
    for name in ("HARNESS_MODEL", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with Terminal(HARNESS, columns=600, BROWSER="true") as terminal:
        terminal.see("Providers")
        terminal.say("acme")
        terminal.see("Log in with a browser")
        terminal.say("")
        terminal.see("Open http")
        browse(re.search(r"Open (\S+)", terminal.text)[1])
        terminal.see("Logged in to acme.")
    assert home.run(model="acme:any").answer == "1"


def test_a_server_gives_its_host_the_address_and_the_device_code(home, login):
    line = {"v": 1, "id": 1, "method": "accounts.login", "params": {"provider": "acme", "device": True}}
    first, *_, last = map(json.loads, home.cli("serve", input=json.dumps(line)).stdout.splitlines())
    assert first["event"]["data"]["code"] == "AB-CD" and last["result"]["loggedIn"]


def test_an_async_application_pastes_the_address(home, authority, login):
    async def main():
        shown = asyncio.Queue()

        async def paste():
            await asyncio.to_thread(browse, await shown.get())
            return authority.back

        account = await harness.accounts.login("acme", on_url=lambda url, _: shown.put_nowait(url), on_paste=paste)
        assert account.logged_in

    authority.redirects, harness = False, AsyncHarness()
    with harness.sync:
        asyncio.run(main())
