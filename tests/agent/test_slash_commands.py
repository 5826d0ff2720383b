import pytest

from prompts import everything, last_said, write

COMMANDS = """
    def echo(args): "Say it back."; return f"<{args}>"
    def plan(args): return Continue(f"Plan {args} with hunter2")
    def boom(): raise ValueError("no")
    @hookimpl
    def register_commands(register): register(echo); register(plan); register(boom)
"""
GUARD = """
    @hookimpl
    def user_prompt(prompt):
        return Deny("No.") if "forbidden" in prompt.text else prompt.replace(text=prompt.text.replace("hunter2", "***"))
"""


@pytest.fixture
def prompts(home):
    return home.data / "registry/prompts"


def test_a_command_answers_without_the_model_or_sends_it_a_prompt(home):
    home.plugin("tools", COMMANDS)
    assert home.cli("run", "/Echo a  b\nc", "--session", "s").stdout == "<a  b\nc>\n"
    assert home.server.requests == []
    home.run(prompt="/plan lunch", session_id="s")
    assert [message["content"] for message in home.server.requests[-1]["messages"][1:]] == ["Plan lunch with hunter2"]
    failed = home.run(prompt="/boom")
    assert failed.status == "failed"
    assert "harness plugins show tools" in failed.error


def test_a_prompt_or_a_skill_is_filled_in(home, prompts):
    write(prompts, {"git/sync.md": "Sync $1 with ${2:-main}.", "../skills/pdf/SKILL.md": "Fill it in."})
    home.run(prompt="/git:sync topic")
    assert last_said(home) == "Sync topic with main."
    home.run(prompt="/pdf form.pdf")
    assert last_said(home).endswith("Fill it in.\n\nform.pdf")
    home.run(prompt="/init")
    assert "AGENTS.md" in last_said(home)


def test_guards_see_all_that_a_command_gets_and_all_that_the_model_would(home, prompts):
    home.plugin("tools", COMMANDS)
    home.plugin("guard", GUARD)
    write(prompts, {"say.md": "Say $1", "bad.md": "Do the forbidden."})
    assert home.run(prompt="/echo hunter2").answer == "<***>"
    assert [home.run(prompt=line).status for line in ("/plan x", "/say hunter2")] == ["done"] * 2
    assert [home.run(prompt=line).status for line in ("/bad", "/echo forbidden")] == ["stopped"] * 2
    assert "hunter2" not in everything(home) + home.stored_text()


@pytest.mark.parametrize("message", ["/usr/bin is slow", "/no/such/path", "/usr is full", "/", "// note", " /init"])
def test_a_path_is_no_command(home, message):
    assert home.run(prompt=message).status == "done"
    assert last_said(home) == message


def test_an_unknown_or_detached_command_is_an_error_and_not_a_prompt(home):
    home.plugin("tools", COMMANDS)
    assert "Did you mean '/echo'?" in home.run(prompt="/ecko x").error
    home.harness.plugins.detach("tools:command:echo")
    assert "no command '/echo'" in home.run(prompt="/echo x").error
    assert home.server.requests == []


def test_every_listed_name_calls_what_it_lists(home, prompts):
    home.plugin("tools", COMMANDS)
    write(prompts, {"echo.md": "---\nargument-hint: [text]\n---\nThe prompt.", "../skills/echo/SKILL.md": "The skill."})
    write(prompts, {"../skills/quiet/SKILL.md": "---\nuser-invocable: false\n---\nx"})
    listed = {view["name"]: view for view in home.harness.call("commands.list")}
    assert list(listed) == ["boom", "echo", "init", "plan", "prompt:echo", "skill:echo"]
    assert (listed["echo"]["description"], listed["prompt:echo"]["argumentHint"]) == ("Say it back.", "[text]")
    for kind in ("prompt", "skill"):
        home.run(prompt=f"/{kind}:echo")
        assert last_said(home).endswith(f"The {kind}.")
    assert "/prompt:echo [text]" in home.cli("skills", "commands").stdout


def test_a_session_that_is_only_a_mistyped_command_is_not_listed_or_continued(home):
    home.run(session_id="work")
    home.run(prompt="/nosuch", session_id="slip")
    assert [one.id for one in home.harness.sessions.list()] == ["work"]
    home.run(session_id="slip")
    assert [one.id for one in home.harness.sessions.list()] == ["slip", "work"]


def test_a_mistyped_command_leaves_the_session_as_it_stood(home):
    for _ in range(2):
        assert "no command '/nosuch'" in home.run(prompt="/nosuch", session_id="s").error
        assert home.harness.sessions.get("s").status == "done"
        home.run(session_id="s")
