import errno
import itertools
import os
import sys
from urllib.request import urlopen

import mcp_fake
import pytest
from app_calls import ANY, app_call

from harness_core import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import Interrupted, StorageError
from harness_core.ports.secrets import FileSecretStore
from harness_core.testing.script import call
from harness_core.threads import in_thread


def test_a_login_lasts_and_an_expired_token_is_replaced_with_no_failed_call(home, remote):
    remote.valid = set()
    home.harness.apps.add("fake", url=remote.url)
    assert "Run: harness apps login fake" in home.result_of(app_call("echo", text="a"), **ANY)
    assert home.harness.apps.login("fake", on_url=urlopen).tools
    home.reopen()
    assert home.result_of(app_call("echo", text="a"), session_id="s", **ANY) == "echo: a"
    remote.valid.clear()
    assert home.result_of(app_call("token"), session_id="s", **ANY) == "<[redacted token]>"
    assert remote.grants == ["authorization_code", "refresh_token"]
    assert "access-token" not in home.stored_text() + str(home.harness.apps.trace())
    home.harness.apps.remove("fake")
    assert "access-token" not in (home.state / "secrets").read_text()


def test_a_replacement_that_fails_halfway_sends_no_new_key_to_the_old_address(home, remote, monkeypatch):
    def replace(old, new):
        if new.name == "connections.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        os.rename(old, new)

    home.harness.apps.add("fake", url=remote.url)
    new = {"url": f"{remote.url}/new", "headers": {"Authorization": "Bearer for-the-new-one"}, "replace": True}
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(os, "replace", replace)
        home.harness.apps.add("fake", **new)
    assert "half replaced" in home.result_of(app_call("echo", text="a"), **ANY) and not remote.seen
    assert "half replaced" in home.harness.apps.show("fake").error
    assert [app.name for app in home.harness.apps.list()] == ["fake"]
    home.harness.apps.add("fake", url=remote.url, replace=True)
    assert home.result_of(app_call("echo", text="a"), **ANY) == "echo: a"


def test_two_machines_may_add_the_same_app_to_one_secret_store(home, remote):
    definition = {"url": remote.url, "headers": {"X-Key": "for-both-of-them"}}
    home.harness.apps.add("fake", **definition)
    with Harness(home.folder / "data", home.folder / "state", secrets=FileSecretStore(home.state / "secrets")) as other:
        other.apps.add("fake", **definition)
    assert home.result_of(app_call("echo", text="a"), **ANY) == "echo: a"


def injecting(home, remote, token):
    class Injector:
        def token(self, session, connection, url):
            assert (session.id, connection, url) == ("s", "fake", remote.url)
            return token()

    home.reopen(token_injector=Injector())
    home.harness.apps.add("fake", url=remote.url)
    return lambda tool="echo": home.result_of(app_call(tool, text="a"), session_id="s", **ANY)


def test_the_injector_is_asked_for_every_request(home, remote):
    numbers = itertools.count()
    use = injecting(home, remote, lambda: f"fresh-token-{next(numbers)}")
    assert [use(), use("token")] == ["echo: a", "<[redacted token]>"]
    tokens = [token for _, _, token in remote.seen]
    assert all(tokens) and len(set(tokens)) == len(tokens)


def test_an_injected_token_that_expires_is_replaced_with_no_failed_call(home, remote):
    remote.valid = {"first-token"}
    use = injecting(home, remote, lambda: next(iter(remote.valid)))
    assert use() == "echo: a"
    remote.valid = {"second-token"}
    assert use() == "echo: a"


def test_no_token_means_no_header(home, remote):
    assert injecting(home, remote, lambda: None)() == "echo: a"
    assert {token for _, _, token in remote.seen} == {None}


def test_when_the_injector_fails_nothing_is_sent(home, remote):
    vault = {}
    use = injecting(home, remote, lambda: vault["token"])
    assert "the TokenInjector failed (KeyError)" in use()
    assert not remote.seen
    vault["token"] = "good-token"
    assert use() == "echo: a"
    vault.clear()
    remote.seen.clear()
    assert "the TokenInjector failed (KeyError)" in use()
    assert not remote.seen


def test_a_header_can_name_a_stored_secret(home, remote):
    remote.valid = {"planted-header"}
    home.harness.apps.add("fake", url=remote.url, headers={"Authorization": "Bearer ${TRACKER}"})
    assert "Run: harness secrets set TRACKER" in home.result_of(app_call("token"), **ANY)
    home.harness.secrets.set("TRACKER", "planted-header")
    assert home.result_of(app_call("token"), **ANY).startswith("<[redacted ")
    remote.valid.clear()
    assert "HTTP 401" in home.result_of(app_call("token"), **ANY)


def test_credentials_that_are_written_into_a_definition_are_redacted_and_settings_are_not(home):
    env = {
        "CONN": "postgres://u:p%40ss-one@127.0.0.1/x",
        "DB_PASS": "sunrise",
        "USE_AUTH": "true",
        "MAX_TOKENS": "4096",
    }
    words = ["--api-key", "key-two", "--header", "Authorization: Bearer tok-three", "--auth-mode", "client_id"]
    app = home.harness.apps.add("fake", command=[sys.executable, "-S", mcp_fake.__file__, *words], env=env)
    said = home.result_of(app_call("echo", text="p@ss-one sunrise key-two tok-three true 4096 client_id"), **ANY)
    assert said == "echo: [redacted password] [redacted DB_PASS] [redacted key] [redacted key] true 4096 client_id"
    assert "key-two" not in app.address


def test_a_failure_does_not_repeat_the_url(home, remote):
    home.harness.apps.add(
        "fake", url=f"{remote.url}/path-secret?api_key=query-secret", sse=True, headers={"Authorization": "x"}
    )
    assert "answered with HTTP 40" in home.result_of(app_call("echo", text="a"), **ANY)
    assert "-secret" not in home.sent()


def test_a_running_app_gets_a_new_secret_and_loses_a_removed_one(home, remote):
    home.harness.apps.add("fake", url=remote.url, headers={"Authorization": "Bearer ${KEY}"})
    for value in ("first-value", "second-value"):
        home.harness.secrets.set("KEY", value)
        home.result_of(app_call("echo", text="a"), session_id="s", **ANY)
        assert remote.seen[-1][2] == value
    home.harness.secrets.remove("KEY")
    assert "is not set" in home.result_of(app_call("echo", text="a"), session_id="s", **ANY)


def test_an_apps_keys_are_redacted_though_it_has_never_started(home, remote, monkeypatch):
    monkeypatch.setenv("MINE", "from-the-environment")
    url = f"{remote.url}/my-long-project-name-v2/0c9f3e1a-77b2-4d0e-9a51-3fe2b8c41d07/mcp"
    app = home.harness.apps.add("one", url=url, headers={"Authorization": "Bearer ${MINE}"})
    home.harness.apps.add("two", command=["server"], env={"API_KEY": "written-key"})
    home.harness.plugins.detach("apps:app:two")
    (home.work / "notes").write_text(f"{url} from-the-environment written-key")
    said = home.result_of(call("read", path="notes"))
    assert "/my-long-project-name-v2/[redacted token]/mcp [redacted Authorization] [redacted API_KEY]" in said
    assert "0c9f" not in app.address and not remote.seen


def test_a_login_that_is_cancelled_stops_waiting(home, remote):
    remote.valid, cancel = set(), CancelToken()
    home.harness.apps.add("fake", url=remote.url)
    login = in_thread(lambda: home.harness.apps.login("fake", on_url=lambda url: cancel.cancel(), cancel=cancel), "it")
    with pytest.raises(Interrupted):
        login.result(60)
