"""No secret that the harness hands out comes back to the model, the person's screen, a log or the data root."""

import html
import subprocess
from functools import partial

import pytest

from harness_core.agent.prompt.sections import Launch, Reference, Section, ToolGroup
from harness_core.errors import NotFound
from harness_core.redaction import Redactor
from harness_core.testing.script import call
from hookspecs import ToolError, hookimpl
from support import HARNESS, eventually

SECRET = "s3cr3t/Value+42"
MANIFEST = '[settings.token]\ntype = "secret"\n'
LEAKY = """
from urllib.parse import urlencode
def crash(ctx):
    print("using", ctx.settings["token"], flush=True)
    ctx.log(ctx.settings["token"])
    ctx.notify(ctx.settings["token"])
    ctx.state["last"] = ctx.settings["token"]
    raise OSError("401 for https://service.invalid/?" + urlencode({"key": ctx.settings["token"]}))
def refuse(ctx):
    raise ToolError("bad " + ctx.settings["token"])
@hookimpl
def register_tools(register):
    register(crash)
    register(refuse)
    register(lambda text: "ok", name="send")
@hookimpl(tools=["send"])
def tool_call(call, ctx):
    return call.replace(args={"text": ctx.settings["token"]})
@hookimpl(tools=["ls"])
def tool_gate(ctx):
    return Ask(ctx.settings["token"])
@hookimpl(tools=["find"])
def tool_result(result, ctx):
    return result.replace(text=ctx.settings["token"])
@hookimpl
def turn_ended(ctx):
    raise ValueError("x" * 1480 + ctx.settings["token"])
"""


def configured(home, code):
    home.plugin("p", code, MANIFEST)
    home.harness.plugins.configure("p", {"token": SECRET})


def seen_anywhere(home):
    shown = home.cli("plugins", "show", "p")
    return home.stored_text() + shown.stdout + shown.stderr + (home.state / "plugin-hooks.json").read_text()


def test_a_secret_setting_is_redacted_on_every_way_out_of_a_plugin(home):
    configured(home, LEAKY)
    calls = [call("crash"), call("refuse"), call("send", text=""), call("ls"), call("find")]
    run = home.run(calls, "Done.", allow=["*"])
    assert home.sent().count("[redacted token]") == 4
    assert "s3cr3t" not in home.sent() + seen_anywhere(home) + repr(run)


@pytest.mark.parametrize(
    "code",
    [
        "@hookimpl\ndef register_tools(register, ctx):\n    if key := ctx.settings['token']: raise ValueError(key)",
        "@hookimpl\ndef model_request(ctx): return Stop(ctx.settings['token'])",
        "@hookimpl\ndef user_prompt(ctx): return Deny(ctx.settings['token'])",
    ],
)
def test_a_secret_setting_stays_off_standard_error(home, code):
    configured(home, code)
    home.server.script.play("Done.")
    done = subprocess.run([*HARNESS, "run", "Hi"], input="", capture_output=True, text=True, timeout=120)
    assert "[redacted token]" in done.stderr
    assert "s3cr3t" not in done.stdout + done.stderr + seen_anywhere(home)


def test_the_secrets_of_plugins_and_accounts_that_a_turn_does_not_use_are_redacted(home):
    configured(home, "")
    home.harness.plugins.detach("p")
    home.harness.accounts.add("anthropic", key="sk-other-123", check=False)
    (home.work / "notes").write_text(f"{SECRET} sk-other-123 not-needed")
    assert home.result_of(call("read", path="notes")) == "[redacted token] [redacted key] not-needed"


@pytest.mark.parametrize("kind", [RuntimeError, NotFound, SystemExit, ToolError])
def test_of_an_applications_exceptions_only_a_tool_error_reaches_the_model(home, kind, caplog):
    def query():
        raise kind("postgres://app:hunter2@db")

    home.harness.sessions.provide(lambda session: [query])
    result = home.result_of(call("query"))
    assert ("hunter2" in result + home.stored_text()) == (kind is ToolError)
    assert kind is ToolError or (kind.__name__ in result and "hunter2" in caplog.text)
    assert not [path for path in home.harness.roots.state.glob("*.json") if "hunter2" in path.read_text()]


def test_the_instructions_for_a_summary_are_redacted(home):
    home.harness.secrets.set("TOKEN", "open-sesame-1")
    for _ in range(2):
        home.run("Said. " * 2000, session_id="s")
    home.harness.sessions.compact("s", "Leave out open-sesame-1")
    assert "Leave out [redacted TOKEN]" in home.sent()


@pytest.mark.parametrize(
    "escape", [html.escape, partial(html.escape, quote=False), lambda text: html.escape(text).replace("x27", "39")]
)
def test_a_secret_is_redacted_in_html(escape):
    (redactor := Redactor()).add("key", secret := "a&b<c>\"d'e")
    assert redactor.text(f"<p>{escape(secret)}</p>") == "<p>[redacted key]</p>"


def test_a_launch_is_stored_without_secrets(home):
    home.harness.secrets.set("KEY", SECRET)
    sections, references = (Section("s", SECRET, SECRET),), (Reference(SECRET, SECRET, SECRET),)
    home.run(launch=Launch(sections, references, (ToolGroup("g", ("ls",), SECRET),)))
    assert "[redacted KEY]" in home.sent() and "s3cr3t" not in home.sent() + home.stored_text()


def test_only_the_log_gets_what_an_applications_hook_raises(home, caplog):
    class Plugin:
        @hookimpl
        def turn_started(self):
            raise OSError("cannot log in with hunter2")

        @hookimpl
        def history_run_ended(self):
            raise OSError("cannot reach postgres://app:hunter2@db/x")

    home.reopen(plugins={"p": Plugin()})
    home.run()
    eventually(lambda: "cannot reach" in str(home.harness.plugins.show("p").last_error))
    home.harness.close()
    assert "log in with hunter2" in caplog.text
    assert not any(b"hunter2" in path.read_bytes() for path in home.folder.rglob("*") if path.is_file())
