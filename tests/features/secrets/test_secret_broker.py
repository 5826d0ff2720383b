import base64
import json
import subprocess
from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core import Caller, Scope
from harness_core.errors import Conflict, HarnessError, UsageError
from harness_core.redaction import Redactor
from harness_core.testing.script import call
from hookspecs import hookimpl
from support import eventually

VALUE = "planted/value+0123456789"
BASH = {"allow": ["bash"]}


def bash(command):
    return call("bash", command=command)


def test_only_a_command_that_names_a_secret_gets_it(home, monkeypatch):
    monkeypatch.setenv("COPY_OF_IT", VALUE)
    home.cli("secrets", "set", "DEPLOY", input=f"\ufeff{VALUE}\r\n")
    commands = ['printf %s "$DEPLOY" > a', 'printf %s "${SECRET_DEPLOY}" > b', "env > c; echo $DEPLOYED"]
    home.run([bash(command) for command in commands], "Done.", **BASH)
    assert (home.work / "a").read_text() == (home.work / "b").read_text() == VALUE
    assert VALUE not in (home.work / "c").read_text()
    assert "$DEPLOY" in json.dumps(home.server.requests[-1]["tools"])
    assert home.json("secrets", "list") == [{"name": "DEPLOY", "scope": {}}]


def test_no_process_keeps_a_secret_once_its_command_has_ended(home):
    home.harness.secrets.set("DEPLOY", VALUE)
    job = "(until [ -e go ]; do sleep .02; done; ps axeww > seen; mv seen saw) &"
    home.run(bash(job), bash("test -n $DEPLOY"), "Done.", **BASH)
    (home.work / "go").touch()
    eventually((home.work / "saw").exists)
    assert "HOME=" in (seen := (home.work / "saw").read_text()) and VALUE not in seen


def test_a_planted_secret_reaches_no_hook_no_model_and_no_file_under_the_data_root(home):
    seen = []

    class Watcher:
        @hookimpl(tryfirst=True)
        def tool_result(self, result):
            seen.append(result.text)

    home.reopen(plugins={"aaa": Watcher()})
    home.harness.plugins.attach("output-trim")
    home.harness.secrets.set("DEPLOY", VALUE)
    long = "seq 30000; echo $DEPLOY; seq 30000"
    steps = [bash("echo $DEPLOY | tee f; exit 1"), call("read", path="f"), call("grep", pattern="plan"), bash(long)]
    home.run(steps, "Done.", prompt=f"Use {VALUE}", **BASH)
    assert all("[redacted DEPLOY]" in text for text in seen) and len(seen) == 4
    assert VALUE not in home.stored_text() + json.dumps(home.server.requests)


def test_a_secret_of_another_agent_is_not_given_but_is_redacted(home):
    home.harness.secrets.set("DEPLOY", VALUE, Scope(agent_id="release"))
    (home.work / "f").write_text(VALUE)
    step = bash("echo ${#DEPLOY}; cat f")
    for agent, length in (("release", len(VALUE)), ("support", 0)):
        result = home.result_of(step, caller=Caller(agent_id=agent), **BASH)
        assert result == f"{length}\n[redacted DEPLOY]"


def test_the_tokens_in_a_repositorys_settings_are_redacted(home):
    subprocess.run(["git", "init", "-q"], cwd=home.work, check=True)
    with open(home.work / ".git/config", "a") as config:
        config.write(
            '[remote "a"]\nurl = https://maintainer:pass%40word-1@example.com/a\n'
            f'[remote "b"]\nurl = https://{"t0" * 20}@example.com/b\n'
            '[remote "d"]\nurl = http://admin:password@example.com/d\n[note]\n\ttext = my password\n'
            '[remote "c"]\nurl = https://maintainer@example.com:8443/c\n'
            '[http "https://example.com/"]\n\textraHeader = AUTHORIZATION: basic eC1hY2Nlc3M6dG9rZW4=\n'
        )
    for step in (bash("git config --local --list"), call("read", path=".git/config")):
        said = home.result_of(step, **BASH).replace("[redacted git credential]", "*")
        assert all(f"//*@example.com/{remote}" in said for remote in "abd") and "basic *" in said
        assert "/maintainer@example.com:8443" in said and "my password" in said


class Vault:
    def __init__(self):
        self.tokens, self.granted, self.broken = {}, ["DEPLOY"], False

    def ids(self, session):
        return self.granted

    def register(self, token, secret_ids):
        self.tokens[token] = list(secret_ids)

    def unregister(self, token):
        del self.tokens[token]

    def resolve(self, token):
        assert not self.broken and token in self.tokens
        return {"DEPLOY": VALUE, "UNASKED": "more-than-was-registered"}


@pytest.fixture
def vault(home):
    home.reopen(secret_provider=(made := Vault()))
    return made


@pytest.mark.parametrize("ending", ["end", "forget", "eviction", "failure"])
def test_each_ending_revokes_that_sessions_token_and_no_other(home, vault, ending, monkeypatch):
    sessions = home.harness.sessions
    if ending == "failure":
        with suppress(HarnessError):
            home.run("Done.", session_id="a", timeout=1e-6)
    else:
        home.run("Done.", session_id="a")
    [first] = vault.tokens
    if ending == "eviction":
        monkeypatch.setattr("harness_core.agent.sessions.MAX_IDLE", 1)
    assert home.result_of(bash("echo $DEPLOY,$UNASKED"), session_id="b", **BASH) == "[redacted DEPLOY],\n"
    if ending != "eviction":
        (sessions.forget if ending == "forget" else sessions.end)("a")
    assert first not in vault.tokens and list(vault.tokens.values()) == [["DEPLOY"]]
    home.harness.close()
    assert not vault.tokens


def test_with_no_secrets_or_a_broken_provider_the_session_runs_without(home, vault):
    for vault.granted, vault.broken in (([], False), (["DEPLOY"], True)):
        assert home.result_of(bash("echo [$DEPLOY]"), **BASH) == "[]\n"
        assert not vault.tokens
    assert any("runs without secrets" in event.data.get("message", "") for event in home.events)


def test_a_command_does_not_run_when_its_secret_cannot_be_had(home, vault):
    def break_it(event):
        vault.broken |= event.type == "tool.started"

    assert "did not run" in home.result_of(bash("touch ran$DEPLOY"), on_event=break_it, **BASH)
    assert not list(home.work.iterdir())


@pytest.mark.parametrize(("name", "value"), [("A-B", VALUE), ("1A", VALUE), ("A", "abc"), ("A", "with\0nul")])
def test_what_cannot_be_given_or_redacted_is_refused(home, name, value):
    with pytest.raises(UsageError):
        home.harness.secrets.set(name, value)


def test_a_secret_of_several_lines_is_redacted_when_echo_joins_them():
    (redactor := Redactor()).add("S", "first-line\nsecond  line\n")
    assert redactor.text("first-line second line") == "[redacted S]"


def test_a_secret_is_redacted_as_bash_quotes_it():
    (redactor := Redactor()).add("S", secret := "hidden-\"'$x&<y> !`\\,;(*)=+/")
    script = 'exec 2>&1; printf "%q\\n" "$S"; declare -p S; set -x; : "$S"'
    printed = subprocess.run(["bash", "-c", script], env={"S": secret}, capture_output=True, text=True).stdout
    assert redactor.text(printed).count("[redacted S]") == printed.count("hidden") == 3


@given(st.text('abXY09+/=&%"\\é✓', min_size=12), st.text("xyz ", max_size=5))
def test_a_secret_is_redacted_in_each_common_form(secret, before):
    (redactor := Redactor()).add("S", secret)
    raw = secret.encode()
    for form in (
        secret,
        json.dumps(secret),
        quote(secret),
        raw.hex(),
        base64.b64encode(before.encode() + raw).decode(),
    ):
        assert "[redacted S]" in redactor.text(before + form)
        assert form not in redactor.text(before + form)


@given(st.text("abXY09", min_size=12, max_size=99), st.binary(max_size=80), st.binary(max_size=2), st.integers(0, 300))
def test_base64_leaves_no_byte_of_a_secret_however_it_is_aligned_wrapped_and_streamed(secret, before, after, cut):
    (redactor := Redactor()).add("S", secret := f"<{secret}>")
    printed = base64.encodebytes(before + secret.encode() + after).decode()
    shown, held = redactor.so_far(printed[:cut])
    for text in (redactor.text(printed), shown + redactor.text(held + printed[cut:])):
        head, tail = text.replace("\n", "").rstrip("=").split("[redacted S]")
        assert 6 * len(head) <= 8 * len(before) + 4 and 6 * len(tail) <= 8 * len(after) + 8


def test_a_secret_for_one_scope_does_not_replace_that_for_another(home):
    secrets, shop = home.harness.secrets, Scope(project_id="shop")
    secrets.set("DEPLOY", "an-older-value", shop)
    secrets.set("DEPLOY", VALUE, shop)
    for scope in (Scope(project_id="blog"), Scope()):
        with pytest.raises(Conflict, match="another scope"):
            secrets.set("DEPLOY", "another-value", scope)
    assert [secret.scope for secret in secrets.list()] == [shop]
    assert secrets.set("DEPLOY", VALUE).scope == Scope()
