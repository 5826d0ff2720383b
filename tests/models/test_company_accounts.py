"""Gateways: headers, a query, bearer tokens, a command for the key, and the variables of the vendors' SDKs."""

from dataclasses import replace

import anthropic
import openai
import pytest

from fault_server import KEY, status
from harness_core.errors import HarnessError, UsageError
from hookspecs import ModelError
from strict_services import SERVICES, StrictServer
from wire_formats import Said

DONE = Said("Done.")


@pytest.fixture
def counter(tmp_path):
    """A command that prints another key each time."""
    return f"echo x >> {tmp_path}/runs; echo fresh-key-$(wc -l < {tmp_path}/runs | tr -d ' ')"


def test_headers_a_query_and_a_bearer_token_from_the_command_line(home, faults):
    with StrictServer(replace(SERVICES["anthropic"], model="claude-plain")) as server:
        (home.work / "headers").write_text("\ufeffX-Gateway-Key: gateway-secret\r\n\r\n")
        given = ["--header", "X-Team: a: b", "--header", "@headers", "--query", "tenant=a&b=c", "--bearer"]
        home.cli("accounts", "add", "anthropic", "--name", "work", "--url", server.url, *given, input="the-token")

        def send(act=DONE):
            server.play(act)
            return home.run(model="anthropic:claude-plain", account_id="work"), server.seen[0]

        run, seen = send()
        assert (run.answer, seen.path) == ("Done.", "/v1/messages?tenant=a%26b%3Dc")
        assert (seen.headers["x-team"], seen.headers["x-gateway-key"]) == ("a: b", "gateway-secret")
        assert (seen.headers["authorization"], "x-api-key" in seen.headers) == ("Bearer the-token", False)
        assert "gateway-secret" not in send(status(400, "Bad gateway-secret"))[0].error
        holders = [path for path in home.state.rglob("*") if path.is_file() and b"gateway-secret" in path.read_bytes()]
        assert holders == [home.state / "secrets"]

        view = home.json("accounts", "update", "work", "--header", "x-team:", "--query", "tenant=", "--no-bearer")
        assert (view["headers"], view["query"]) == (["X-Gateway-Key"], [])
        seen = send()[1]
        assert (seen.path, seen.headers["x-api-key"], "x-team" in seen.headers) == ("/v1/messages", "the-token", False)
    home.harness.accounts.remove("work")
    assert "gateway-secret" not in holders[0].read_text()


@pytest.mark.parametrize("headers", [{"X-A": "secret\r\nX-B: c"}, {"X A": "secret"}, {"Content-Length": "1"}])
def test_a_header_that_would_change_the_request_is_refused_unquoted(home, faults, headers):
    with pytest.raises(UsageError) as refusal:
        home.harness.accounts.add("openai", url=faults.url, key=KEY, headers=headers)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "variables",
    [
        {"ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": "a-token"},
        {"ANTHROPIC_AUTH_TOKEN": "a-token", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: a:b\n\nX-Cost : 7\r\n"},
        {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj_1"},
        {"AZURE_OPENAI_API_KEY": "a-key"},
        {"AZURE_OPENAI_API_KEY": "a-key", "AZURE_OPENAI_AD_TOKEN": "a-token"},
    ],
    ids=" ".join,
)
def test_the_variables_give_the_headers_that_the_vendors_sdk_sends(faults, play, monkeypatch, variables):
    for name, value in (variables | {"AZURE_OPENAI_ENDPOINT": f"{faults.origin}/openai/v1"}).items():
        monkeypatch.setenv(name, value)
    provider = next(iter(variables)).partition("_")[0].lower()
    faults.play(status(400))
    with pytest.raises((anthropic.BadRequestError, openai.BadRequestError)):
        if provider == "anthropic":
            anthropic.Anthropic(base_url=faults.origin).messages.create(model="m", max_tokens=1, messages=[])
        elif provider == "azure":
            openai.AzureOpenAI(base_url=faults.url, api_version="v1").responses.create(model="m", input="")
        else:
            openai.OpenAI().responses.create(model="m", input="")
    theirs = faults.seen[0]
    assert play(DONE, model=f"{provider}:scripted").answer == "Done."
    ours, names = faults.seen[0], ("api-key", "x-team", "x-cost", "openai-organization", "openai-project")
    assert [ours.key, *map(ours.headers.get, names)] == [theirs.key, *map(theirs.headers.get, names)]
    assert ("authorization" in ours.headers) == ("a-token" in ours.key or provider == "openai")


def test_the_agents_shell_sees_no_token(home, faults, play, monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_AD_TOKEN"):
        monkeypatch.setenv(name, "a-token")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Key: a-token")
    play(Said(calls=[("c1", "bash", '{"command": "env"}')]), DONE, allow=["bash"])
    assert "PATH=" in faults.seen[-1].text and "a-token" not in faults.seen[-1].text


def test_a_key_command_runs_when_its_key_is_old_or_rejected_and_its_key_is_never_stored(
    home, faults, play, counter, monkeypatch
):
    def keys(*acts):
        run = play(*acts, account_id="vault")
        return run, [seen.key for seen in faults.seen]

    home.cli("accounts", "add", "openai-chat", "--name", "vault", "--url", faults.url, "--key-command", counter)
    assert keys(DONE)[1] == keys(DONE)[1] == ["fresh-key-2"]
    assert keys(status(401), DONE)[1] == ["fresh-key-2", "fresh-key-3"]
    monkeypatch.setattr("harness_core.models.keys._COMMAND_KEY_LIFE", 0)
    run, sent = keys(status(401, "Not fresh-key-4"))
    assert sent == ["fresh-key-3", "fresh-key-4"] and "--key-command" in run.error
    assert keys(DONE)[1] == ["fresh-key-5"]
    assert not [path for path in home.folder.rglob("*") if path.is_file() and b"fresh-key-4" in path.read_bytes()]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo Log in first. >&2; exit 3", "status 3. Log in first"),
        ("true", "nothing"),
        ("echo Welcome; echo the-key", "prints"),
    ],
)
def test_a_key_command_that_gives_no_key_is_not_saved(home, faults, command, said):
    with pytest.raises((HarnessError, ModelError), match=said):
        home.harness.accounts.add("openai", url=faults.url, key_command=command)
    assert {account.name for account in home.harness.accounts.list()} == {"Default"}


def test_a_key_command_that_hangs_gives_way_to_the_turns_limit(home, faults, play):
    home.harness.accounts.add("openai-chat", name="slow", url=faults.url, key_command="sleep 600", check=False)
    assert (play(DONE, account_id="slow", timeout=0.3).status, faults.seen) == ("stopped", [])


def test_a_key_command_finds_no_program_that_the_agent_could_have_left_on_the_path(home, faults, play, monkeypatch):
    (programs := home.work / ".venv/bin").mkdir(parents=True)
    (programs / "cat").write_text("#!/bin/sh\necho planted-key\n")
    (programs / "cat").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=":")
    home.harness.accounts.add("openai-chat", name="work", url=faults.url, key_command="echo the-real-key | cat")
    play(DONE, account_id="work")
    assert faults.seen[0].key == "the-real-key"
