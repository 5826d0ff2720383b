import json
import socket
import time

import keyring
import pytest
from keyring.backend import KeyringBackend

from fault_server import KEY, status, stream
from harness_core.errors import Conflict, HarnessError, NotFound, Refused, UsageError
from harness_core.ports.conversations import ConversationStore
from wire_formats import Said

DONE = Said("Done.")
LISTING = {
    "data": [{"id": "blind", "context_length": 9000, "architecture": {"input_modalities": ["text"]}}, {"id": "a"}]
}


@pytest.fixture
def add(home, faults):
    def add(name, provider="openai-chat", **options):
        return home.harness.accounts.add(provider, name=name, key=f"secret-key-{name}", **{"url": faults.url} | options)

    return add


@pytest.fixture
def key_of(faults, play):
    def key_of(session_id, act=DONE, **options):
        play(act, session_id=session_id, **options)
        return faults.seen[0].key.removeprefix("secret-key-")

    return key_of


def test_signing_in_choosing_a_model_and_running_from_the_command_line(home, faults, monkeypatch):
    for name in ("HARNESS_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name)
    advice = home.cli("run", "go", expect=2).stderr
    assert all(way in advice for way in ("ANTHROPIC_API_KEY", "harness accounts add", "ollama:", "local:default"))
    faults.listing = status(200, LISTING)
    home.cli("accounts", "add", "anthropic", "--url", faults.url, input="\ufeffsecret-key-typed\r\n")
    assert "9,000" in home.cli("models").stdout
    home.cli("models", "default", "anthropic:a")
    assert (home.cli("run", "go").stdout, faults.seen[0].key) == ("Done.\n", "secret-key-typed")
    [account] = home.json("accounts", "list")
    assert (account["name"], account["health"], account["preferred"]) == ("anthropic", "ok", True)
    holders = [path for path in home.folder.rglob("*") if path.is_file() and b"secret-key" in path.read_bytes()]
    assert holders == [home.state / "secrets"] and holders[0].stat().st_mode & 0o077 == 0
    assert list(json.loads(holders[0].read_text())["secrets"]) == [f"{account['id']}/key"]
    assert faults.url not in home.stored_text()
    home.harness.accounts.remove("Anthropic")
    assert "secret-key" not in holders[0].read_text()
    assert [line["action"] for line in home.json("accounts", "audit", "anthropic")] == ["added", "assigned", "removed"]


def test_a_rejected_key_is_not_saved(home, faults, add):
    faults.listing = status(401, "No: secret-key-bad")
    with pytest.raises(Refused, match=r"not saved.*No: \[redacted key\]$"):
        add("bad")
    assert {account.name for account in home.harness.accounts.list()} == {"Default"}


def test_a_pool_takes_turns_and_rests_an_account_but_no_session_moves(home, add, key_of, monkeypatch):
    assert key_of("before") == KEY
    add("one", pooled=True), add("two", pooled=True), add("aside")
    assert [key_of(session) for session in ("a", "b", "c", "a", "before")] == ["one", "two", "one", "one", KEY]
    key_of("a", status(429, Retry_After=1000))
    home.reopen()
    resting = next(account for account in home.harness.accounts.list() if account.name == "one")
    assert resting.health == "limited" and resting.rests_until
    assert [key_of("d"), key_of("e"), key_of("c", status(429, Retry_After=1000))] == ["two", "two", "one"]
    key_of("b", status(401))
    with pytest.raises(HarnessError, match=r"No account in the pool .* back in \d+ s"):
        key_of("f")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 1001)
    assert [key_of("f"), key_of("g")] == ["one", "one"]
    home.harness.accounts.sign_in("two", "secret-key-new")
    assert key_of("h") == "new"


def test_a_session_moves_only_when_told_to(home, add, key_of):
    add("one"), add("other", "anthropic")
    assert [key_of("s", account_id="ONE"), key_of("s"), key_of("t")] == ["one", "one", KEY]
    with pytest.raises(UsageError, match="is for anthropic"):
        key_of("s", account_id="other")
    home.harness.accounts.remove("one")
    with pytest.raises(NotFound, match="never moves by itself"):
        key_of("s")
    assert [key_of("s", account_id="Default"), key_of("s")] == [KEY, KEY]


def test_the_environment_cannot_redirect_a_stored_key(home, faults, add, key_of, monkeypatch):
    add("one", pooled=True)
    monkeypatch.setenv("OPENAI_BASE_URL", home.server.url)
    assert key_of("s") == "one" and not home.server.requests


def test_a_server_that_is_not_running_fails_at_once_and_shows_in_the_health(home, add):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert add("down", url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1").health == "unavailable"
        assert "Is the model server running?" in home.run(account_id="down").error
    assert not [event for event in home.events if event.type == "model.retry"]


def test_wrong_accounts_are_refused(add, faults):
    add("one", pooled=True)
    for name, options, error in [
        ("One", {}, Conflict),
        ("default", {}, Conflict),
        ("two", {"pooled": True, "url": f"{faults.url}/elsewhere"}, Conflict),
        ("two", {"url": "http://me:password@127.0.0.1/v1"}, UsageError),
        ("two\nlines", {}, UsageError),
        ("two", {"provider": "antropic"}, NotFound),
    ]:
        with pytest.raises(error):
            add(name, **options)


def test_limits_come_from_the_services_headers(home, play):
    play(stream(DONE, X_RateLimit_Remaining_Requests=59))
    limits = {account.provider: account.limits for account in home.harness.accounts.list()}
    assert (limits["openai-chat"], limits["anthropic"]) == ({"x-ratelimit-remaining-requests": "59"}, {})


def test_keys_can_live_in_the_keyring(home, add, key_of, monkeypatch):
    kept = {}

    class Backend(KeyringBackend):
        priority = 0

        def get_password(self, service, name):
            return kept.get(name)

        def set_password(self, service, name, value):
            kept[name] = value

        def delete_password(self, service, name):
            del kept[name]

    monkeypatch.setattr(keyring.core, "_keyring_backend", Backend())
    monkeypatch.setenv("HARNESS_KEYRING", "1")
    home.reopen()
    account = add("one", pooled=True)
    assert key_of("s") == "one" and list(kept) == [f"{account.id}/key"] and not (home.state / "secrets").exists()
    home.harness.accounts.remove("one")
    assert not kept


def test_a_handle_is_used_only_by_its_owner_under_the_same_permissions(home, faults, add, play):
    add("keeps", "openai", store=True, pooled=True), add("second", "openai", store=True)

    def handles(*acts, **options):
        assert play(*acts, **{"model": "openai:scripted", "session_id": "s"} | options).status == "done"
        for seen in faults.seen:
            assert ("OPENING" in seen.text) != ("previous_response_id" in seen.body)
        return [seen.body.get("previous_response_id") for seen in faults.seen]

    assert handles(Said(calls=[("c", "ls", "{}")], id="r1"), Said("A", id="r2"), prompt="OPENING") == [None, "r1"]
    assert [item["type"] for item in faults.seen[1].body["input"]] == ["function_call_output"]
    home.reopen()
    assert handles(Said("B", id="r3")) == ["r2"]
    assert handles(status(404, "Previous response not found"), Said("C", id="r4")) == ["r3", None]
    assert handles(Said("D", id="r5"), allow=["bash"]) == [None]
    assert handles(Said("E", id="r6"), allow=["bash"], account_id="second") == [None]
    store = home.part(ConversationStore)
    store.set_checkpoint("s", store.get_checkpoint("s").replace(owner=None))
    assert handles(Said("F", id="r7"), allow=["bash"]) == [None]
    home.harness.accounts.sign_in("second", "another-organisation")
    assert handles(Said("G", id="r8"), allow=["bash"]) == [None]
    assert handles(Said("H", id="r9"), allow=["bash"]) == ["r8"]
