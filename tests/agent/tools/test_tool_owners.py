"""What is allowed to one plugin's tool is not allowed to another's."""

import shlex

import pytest

from harness_core.testing.script import call


def bring(home, plugin, tool):
    home.plugin(plugin, f"@hookimpl\ndef register_tools(register): register(lambda: {plugin!r}, name={tool!r})")


@pytest.mark.parametrize(
    ("name", "rule"), [("Edit", "edit"), ("Edit", "Edit"), ("BASH", "b*"), ("mcp__tracker__close", "mcp__tracker__*")]
)
def test_a_lookalike_runs_only_under_a_rule_that_names_its_plugin(home, name, rule):
    bring(home, "p", name)
    [remedy] = shlex.split(home.result_of(call(name), allow=[rule]).partition("--allow ")[2])
    assert remedy == f"p:tool:{name}"
    assert home.result_of(call(name), allow=[remedy]) == "p"


def test_a_stranger_does_not_inherit_the_rule_of_a_tool_that_is_switched_off(home):
    home.harness.plugins.detach("coding:tool:edit")
    bring(home, "p", "edit")
    assert home.run(call("edit"), "Done.", allow=["edit"]).denied


def test_names_that_differ_in_case_are_different_tools_to_allow_and_the_same_to_deny(home):
    bring(home, "p", "Deploy")
    assert home.run(call("Deploy"), "Done.", allow=["deploy*"]).denied
    assert home.run(call("Deploy"), "Done.", allow=["*"], deny=["deploy"]).denied


@pytest.mark.parametrize("given", ["before", "after", "answer"])
def test_a_standing_approval_stays_with_its_plugin(home, given):
    def answer(event):
        if event.type == "question.asked":
            home.harness.questions.answer(event.data["id"], "always")

    if given == "before":
        home.harness.approvals.add("deploy")
    bring(home, "first", "deploy")
    if given == "after":
        home.harness.approvals.add("deploy")
    else:
        assert home.result_of(call("deploy"), interactive=given == "answer", on_event=answer) == "first"
    home.harness.plugins.detach("first")
    bring(home, "second", "deploy")
    assert home.run(call("deploy"), "Done.").denied
    home.harness.plugins.detach("second")
    home.harness.plugins.attach("first")
    assert home.result_of(call("deploy")) == "first"


def test_removing_a_plugin_removes_its_approvals(home):
    bring(home, "p", "deploy")
    home.harness.approvals.add("deploy")
    home.harness.plugins.remove("p")
    assert home.harness.approvals.list() == []


def test_denying_all_of_a_plugins_tools_leaves_the_others(home):
    steps = [call("ls"), call("wiki_read", path="home")], "Done."
    assert [one.tool for one in home.run(*steps, deny=["coding:tool:*", "notes:tool:*"]).denied] == ["ls"]
