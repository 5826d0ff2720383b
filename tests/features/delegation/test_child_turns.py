import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness_core.testing.script import call
from hookspecs import hookimpl
from support import eventually

AGENT = """
def agent(ctx, task: str = "task", tools: list[str] | None = None):
    ctx.state["before"] = True
    answer = ctx.run(task, system="You are a helper.", tools=tools)
    ctx.state["after"] = True
    return answer
@hookimpl
def register_tools(register):
    register(agent, concurrent=True)
@hookimpl(tools=["ls"])
def tool_gate(call, ctx):
    ctx.state["guarded"] = True
    return Deny("no listing")
"""


@pytest.fixture
def home(home):
    home.plugin("p", AGENT, "[permissions]\nmodel = true")
    return home


def test_a_child_has_its_own_conversation_and_its_usage_counts_for_the_parent(home):
    run = home.run(call("agent", tools=["read"]), "child's answer", "Done.", allow=["agent"], session_id="s")
    child = home.server.requests[1]
    assert child["messages"][0]["content"].startswith("You are a helper.")
    assert [message["content"] for message in child["messages"][1:]] == ["task"]
    assert [tool["function"]["name"] for tool in child["tools"]] == ["read"]
    assert (home.results(), run.usage.requests) == (["child's answer"], 3)
    assert len(home.harness.sessions.get("s").messages) == 4
    [started] = [event.data for event in home.events if event.type == "child.started"]
    assert json.loads((home.data / f"runs/{started['childId']}/run.json").read_text())["parentId"] == run.run_id


def test_a_child_faces_its_parents_guards_and_gate(home):
    steps = call("agent"), [call("ls"), call("bash", command="touch x")], "stuck", "Done."
    run = home.run(*steps, allow=["agent"], session_id="s")
    assert [denied.tool for denied in run.denied] == ["ls", "bash"]
    state = json.loads((home.data / "sessions/s/state.json").read_text())["plugins"]["p"]
    assert state == {"before": True, "guarded": True, "after": True}


def test_a_child_has_no_tool_that_its_parent_lacks(home):
    assert "no tool 'read'" in home.result_of(call("agent", tools=["read"]), allow=["*"], tools=["agent"])
    home.run(call("agent"), "a", "Done.", allow=["*"], tools=["agent", "ls"])
    assert [tool["function"]["name"] for tool in home.server.requests[-2]["tools"]] == ["agent", "ls"]


def test_a_childs_approval_reaches_the_parents_face(home):
    def approve(event):
        if event.type == "question.asked":
            home.harness.questions.answer(event.data["id"], "once")

    steps = call("agent"), call("bash", command="touch x"), "ok", "Done."
    home.run(*steps, allow=["agent"], interactive=True, on_event=approve)
    assert (home.work / "x").exists()


def test_delegating_needs_the_permission(home):
    home.plugin("q", AGENT.replace("agent", "sneak"))
    assert "model = true" in home.result_of(call("sneak"), allow=["sneak"])


def test_children_nest_to_a_bounded_depth_even_side_by_side(home):
    steps = call("agent"), call("agent"), call("agent"), [call("agent"), call("agent")], "3", "2", "1", "Done."
    assert home.run(*steps, allow=["agent"]).answer == "Done."
    assert "at most 3 deep" in home.server.requests[4]["messages"][-1]["content"]


def test_the_budget_covers_parent_and_children_together(home):
    home.harness.plugins.attach("budget-guard")
    home.settings("[plugins.budget-guard]\nmax_requests = 3")
    run = home.run(call("agent"), *[call("find", pattern="x")] * 20, allow=["agent"])
    assert (run.status, run.usage.requests) == ("stopped", 4)


def test_an_interrupt_ends_the_child_and_its_command(home):
    with ThreadPoolExecutor() as pool:
        steps = call("agent"), call("bash", command="touch started; sleep 300")
        run = pool.submit(home.run, *steps, allow=["*"], session_id="s")
        eventually((home.work / "started").exists)
        home.harness.sessions.interrupt("s")
        assert run.result(20).status == "interrupted"
    assert {json.loads(path.read_text())["status"] for path in home.data.glob("runs/*/run.json")} == {"interrupted"}


def test_a_hook_cannot_outlast_its_time_limit_by_delegating(home, skip_ahead):
    plugin = home.plugin("q", "@hookimpl\ndef turn_started(ctx): ctx.run('wait')", "[permissions]\nmodel = true")
    skip_ahead()

    def listen(event):
        home.events.append(event)
        if event.data.get("type") == "tool.started":
            Path(plugin.data_dir, "stuck").touch()

    run = home.run(call("bash", command="sleep 300"), "Done.", allow=["bash"], on_event=listen, timeout=120)
    assert run.status == "done"
    assert [event.data["status"] for event in home.events if event.type == "child.ended"] == ["stopped"]


def test_children_of_the_applications_tools_run_side_by_side(home):
    both = threading.Barrier(2)

    class Plugin:
        @hookimpl
        def register_tools(self, register):
            register(lambda ctx: ctx.run("task", model="meeting:m"), name="fan", concurrent=True)

        @hookimpl
        def register_models(self, register):
            register(lambda request: iter([f"{both.wait(20)}"]), name="meeting")

    home.reopen(plugins=[Plugin()])
    run = home.run([call("fan"), call("fan")], "Done.")
    assert (sorted(home.results()), run.usage.requests) == (["0", "1"], 4)
