import pytest
from bundles import claude, hook, page

from harness_core.testing.script import call

ASK = call("run_agent", agent="reviewer", task="Look at a.txt")


def tools_of(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def test_the_tool_is_offered_only_while_an_agent_is_on(home):
    home.harness.plugins.detach("subagent")
    home.run()
    assert "run_agent" not in home.offered() + home.sent().split("`")
    assert [tool.name for tool in home.harness.prompt.preview().tools] == home.offered()
    assert home.load(claude(home, files={"agents/r.md": page("reviewer")})).trust == "no-code"
    home.run()
    assert "run_agent" in home.offered() and "- reviewer: About reviewer" in home.sent()
    home.harness.plugins.detach("kit:agent:reviewer")
    home.run()
    assert "run_agent" not in home.offered() and "reviewer" not in home.sent()


def test_an_agent_has_its_own_prompt_and_tools_and_the_parents_model(home):
    agent = page("reviewer", "Use ${CLAUDE_PLUGIN_ROOT}.", tools="Read, Grep, Unknown", model="other:x", skills="style")
    home.load(claude(home, files={"agents/r.md": agent, "skills/style/SKILL.md": page("style", "Be brief.")}))
    (home.work / "a.txt").write_text("content")
    run = home.run(ASK, call("read", path="a.txt"), lambda last: f"It says {last}", lambda last: last)
    assert run.answer == "It says content"
    child = home.server.requests[1]
    system, task = (message["content"] for message in child["messages"])
    assert system.startswith(f"Use {home.state}/sealed/") and "Be brief." in system and task == "Look at a.txt"
    assert (tools_of(child), child["model"]) == (["read", "grep"], "scripted")


def test_an_agent_stays_under_the_gate_and_the_guards(home):
    hooks = {"PreToolUse": [hook("echo hands off >&2; exit 2", "Write")]}
    home.load(claude(home, files={"agents/r.md": page("reviewer", disallowedTools="Edit")}, hooks=hooks))
    steps = [call("bash", command="touch x"), call("write", path="y", content="")]
    run = home.run(ASK, steps, "No luck.", "Done.", allow=["write"])
    assert ["needs approval" in run.denied[0].reason, "hands off" in run.denied[1].reason] == [True, True]
    assert not {"edit", "run_agent"} & set(tools_of(home.server.requests[1]))


def test_a_wrong_name_is_a_result_that_suggests_the_right_one(home):
    home.load(claude(home, files={"agents/r.md": page("reviewer")}))
    assert "Did you mean 'reviewer'?" in home.result_of(call("run_agent", agent="reviwer", task="x"))


def test_the_general_agent_knows_the_project_and_has_the_parents_tools(home):
    (home.work / "AGENTS.md").write_text("Use tabs.")
    ask = call("run_agent", subagent_type="general-purpose", prompt="Look around")
    assert home.run(ask, "Nothing here.", lambda last: last).answer == "Nothing here."
    parent, child = home.server.requests[:2]
    system, task = (message["content"] for message in child["messages"])
    assert "- general: " in parent["messages"][0]["content"] and task == "Look around"
    assert "Use tabs." in system and "# Working on code" in system and str(home.work) in system
    assert set(tools_of(parent)) - set(tools_of(child)) == {"run_agent", "update_tasks"}


@pytest.mark.parametrize(
    "line", ["Tools: READ", "allowed-tools: Read", "disallowed-tools: Shell", "disallowed_tools: Edit(a)|bsh."]
)
def test_an_agents_tools_are_narrowed_however_the_key_is_typed(home, line):
    home.load(claude(home, files={"agents/reviewer.md": f"---\n{line}\n---\nReview."}))
    home.run(ASK, "Fine.", "Done.")
    assert {"read", "bash"} & set(tools_of(home.server.requests[1])) == {"read"}


@pytest.mark.parametrize("head", ["tools: Read\nand no more", "description: Reviews\ndisallowedTools:Bash"])
def test_an_agent_whose_tools_cannot_be_read_does_not_get_them_all(home, head):
    files = {"agents/reviewer.md": f"---\n{head}\n---\nReview.", "agents/free.md": "---\na: b\nc\n---\nTools: any."}
    home.load(claude(home, files=files))
    assert "There is no agent 'reviewer'" in home.result_of(ASK)
    assert "- free: " in home.sent()
    assert any("reviewer is left out. Its tools are not known" in str(event.data) for event in home.events)
