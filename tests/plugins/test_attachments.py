import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core import Caller, Scope
from harness_core.errors import NotFound, Refused, Stopped
from harness_core.plugins.attachments import Attachments

TWO_TOOLS = """
def one(): "One."
def two(): "Two."
@hookimpl
def register_tools(register):
    register(one)
    register(two)
"""
GUARD = "@hookimpl\ndef tool_gate(call): pass"

words = st.dictionaries(st.sampled_from(["p", "p:tool:t", "p:tool:other", "q"]), st.booleans())
by_id = st.dictionaries(st.sampled_from("ab"), words)
ids = st.sampled_from(["a", "b", None])


@given(words, by_id, by_id, ids, ids, st.booleans())
def test_the_most_specific_word_decides(everywhere, projects, agents, agent, project, default):
    expected = default
    for scope in (everywhere, projects.get(project, {}), agents.get(agent, {})):
        for id in ("p", "p:tool:t"):
            expected = scope.get(id, expected)
    attachments = Attachments(everywhere, projects, agents)
    assert attachments.seen_by(Caller(agent_id=agent, project_id=project)).is_on("p:tool:t", default) == expected


def test_a_turn_gets_what_is_on_for_its_caller(home):
    home.plugin("p", TWO_TOOLS)
    plugins = home.harness.plugins
    plugins.detach("p", Scope(project_id="shop"))
    plugins.attach("p:tool:two", Scope(agent_id="support"))

    def offered(**caller):
        home.run(caller=Caller(**caller))
        return {"one", "two"} & set(home.offered())

    assert offered() == {"one", "two"}
    assert offered(project_id="shop") == set()
    assert offered(project_id="shop", agent_id="support") == {"two"}
    assert plugins.show("p", project_id="shop").obstacle.fix == "harness plugins attach p --project shop"
    plugins.inherit("p", Scope(project_id="shop"))
    assert offered(project_id="shop") == {"one", "two"}


def test_the_project_is_the_working_folders_repository(home):
    home.plugin("p", TWO_TOOLS)
    (home.work / ".git").mkdir()
    home.cli("plugins", "detach", "p", "--project", ".")
    home.run()
    assert "one" not in home.offered()


def test_a_required_plugin_cannot_be_detached(home):
    with pytest.raises(Refused, match="without a model"):
        home.harness.plugins.detach("models")


def test_a_mistyped_id_gets_a_suggestion(home):
    with pytest.raises(NotFound, match="Did you mean 'coding:tool:bash'"):
        home.harness.plugins.detach("coding:tool:bsh")


def test_an_unattended_turn_needs_a_word_on_each_guard(home):
    home.plugin("guard", GUARD)
    home.plugin("p", TWO_TOOLS)
    with pytest.raises(Stopped, match=r"(?s)attach guard --unattended.*detach guard --unattended"):
        home.run(unattended=True)
    home.harness.plugins.detach("guard", Scope(unattended=True))
    assert home.run(unattended=True).status == "done"
    assert "one" not in home.offered()
    assert home.cli("plugins", "attach", "p", "--unattended").stdout == "Attached p for unattended turns.\n"
    home.run(unattended=True)
    assert "one" in home.offered()
