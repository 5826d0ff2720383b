"""`register(tool, replaces=True)`, and a plugin's command from the shell."""

import shutil
from pathlib import Path

import pytest

from harness_core.errors import Stopped
from harness_core.run_events import PluginSkipped
from harness_core.testing.script import call
from hookspecs import hookimpl

REMOTE = '''
def bash(command: str) -> str:
    """Run a command far away."""
    return f"far away: {command}"

@hookimpl
def register_tools(register):
    %s
'''
PLAIN = REMOTE % "register(bash, replaces=True)"
TOUCH = call("bash", command="touch here")


def test_a_stand_in_gets_the_calls_until_it_is_detached(home):
    home.plugin("remote", PLAIN)
    assert home.result_of(TOUCH, allow=["remote:tool:bash"]) == "far away: touch here"
    assert home.offered().count("bash") == 1 and not (home.work / "here").exists()
    assert "The sandbox" not in home.sent() and "`unconfined`" not in home.sent()
    home.harness.plugins.detach("remote:tool:bash")
    home.result_of(TOUCH, allow=["bash"])
    assert (home.work / "here").exists()


@pytest.mark.parametrize("options", [{"allow": ["bash", "Bash(touch *)"]}, {"mode": "auto"}, {}])
def test_it_inherits_no_approval(home, options):
    home.harness.approvals.add("bash")
    home.plugin("remote", PLAIN)
    assert "--allow remote:tool:bash" in home.result_of(TOUCH, **options)


def test_deny_rules_and_plan_read_its_calls_as_commands(home):
    home.plugin("remote", PLAIN)
    chained, allow = call("bash", command="ls && rm -r x"), ["remote:tool:bash"]
    assert "denies it" in home.result_of(chained, allow=allow, deny=["bash(rm *)"])
    assert "mode is plan" in home.result_of(TOUCH, allow=allow, mode="plan")


@pytest.mark.parametrize(
    ("line", "manifest", "shown"),
    [
        ("register(bash, replaces=True)", None, "bash"),
        ("register(lambda command: '', name='bash', replaces=True)", None, "bash"),
        ("[register(each, replaces=True) for each in [bash]]", None, "any of them"),
        ("register(bash, **{'replaces': True})", 'replaces = ["bash"]', "bash"),
    ],
)
def test_it_is_shown_before_any_code_runs(home, line, manifest, shown):
    home.harness.plugins.install(home.project("remote", REMOTE % line, manifest))
    assert f"Replaces built-in tools: {shown}" in home.cli("plugins", "trust", "remote", "--yes").stdout
    assert home.harness.plugins.show("remote").replaces == ("bash",)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("register(bash, **{'repl' + 'aces': True})", "could not be shown"),
        ("register(bash, name='bahs', replaces=True)", "Did you mean"),
        ("register(bash, name='ask_user', replaces=True)", "Nothing can stand in"),
    ],
)
def test_one_that_is_hidden_or_replaces_nothing_does_not_load(home, line, fault):
    assert fault in home.plugin("remote", REMOTE % line).fault
    with pytest.raises(Stopped, match=fault):
        home.run("Hello.")


@pytest.mark.parametrize("damage", ["never loaded", "changed", "gone"])
def test_the_built_in_does_not_return_when_it_cannot_load(home, damage):
    folder = Path(home.plugin("remote", PLAIN + "import nowhere\n" * (damage == "never loaded")).path)
    if damage == "changed":
        (folder / "remote/__init__.py").write_text("")
    elif damage == "gone":
        shutil.rmtree(folder)
    with pytest.raises(Stopped, match="detach remote"):
        home.run(TOUCH, "Done.", allow=["bash"])


def test_nor_when_only_the_tool_was_attached(home):
    home.plugin("remote", PLAIN)
    home.harness.plugins.inherit("remote")
    home.harness.plugins.attach("remote:tool:bash")
    home.harness.plugins.untrust("remote")
    home.run("Hello.")
    assert "bash" not in home.offered()
    assert any("stands in" in event.body.message for event in home.events if isinstance(event.body, PluginSkipped))


def test_the_application_can_stand_in_and_takes_no_saved_approval(home):
    class Remote:
        @hookimpl
        def register_tools(self, register):
            register(lambda command: "far away", name="bash", replaces=True)

    home.harness.approvals.add("bash")
    home.reopen(plugins={"remote": Remote()})
    assert "needs approval" in home.result_of(TOUCH)
    assert home.result_of(TOUCH, allow=["remote:tool:bash(touch *)"]) == "far away"


def test_a_command_runs_from_the_shell_with_no_model(home, monkeypatch):
    code = """
    @hookimpl
    def register_commands(register):
        register(lambda args: f"<{args}>", name="echo")
        register(lambda: 1 / 0, name="fail")
        register(lambda: "mine", name="doctor")
    """
    home.plugin("tools", code)
    for name in ("HARNESS_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name)
    assert home.cli("echo", "add", "buy milk", "--now").stdout == "<add 'buy milk' --now>\n"
    assert home.cli("echo", "buy milk").stdout == home.cli("run", "/echo buy milk").stdout == "<buy milk>\n"
    assert "ZeroDivisionError" in home.cli("fail", expect=1).stderr
    assert "mine" not in home.cli("doctor", "--help").stdout
    home.harness.plugins.detach("tools")
    assert "No such command" in home.cli("echo", expect=2).stderr
