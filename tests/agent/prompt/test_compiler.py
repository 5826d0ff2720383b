import json
import os
import re
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core import Caller, Launch, Reference, Scope, Section, ToolGroup
from harness_core.agent.prompt.sections import fit
from harness_core.errors import UsageError
from harness_core.models.tokens import tokens
from harness_core.ports.conversations import ConversationStore
from harness_core.ports.secrets import SecretStore
from harness_core.testing.script import call
from hookspecs import ModelError, hookimpl
from prompts import everything, notices, system, updates, write

GOLDEN = Path(__file__).with_name("golden")
LAUNCH = Launch(
    sections=(Section("tone", "Be brief.", "Tone", order=15),),
    references=(Reference("Order 7", "Sent on Monday.", "shop://orders/7"),),
    tool_groups=(
        ToolGroup("files", ("read", "absent"), "Read before you answer."),
        ToolGroup("gone", ("absent",), "x"),
    ),
)


def golden(home, name, text):
    """To accept a change, run the tests with UPDATE_GOLDEN=1 and read the diff."""
    text = re.sub(r"Today is [^.]+\. The system is [^.]+", "Today is DATE. The system is NAME", text)
    text = text.replace(str(home.folder), "") + "\n"
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN / name).write_text(text)
    assert text == (GOLDEN / name).read_text()


def with_sections(home, **functions):
    @hookimpl
    def register_sections(register):
        for id, function in functions.items():
            register(function, id=id, title=id.title(), dynamic=id != "fixed")

    home.reopen(plugins={"app": SimpleNamespace(register_sections=register_sections)})


@pytest.fixture
def plain(home):
    """Without the sections of memory, which has its own tests."""
    for id in ("blocks", "knowledge", "apps"):
        home.harness.prompt.set_section(id, enabled=False)
    return home


def test_golden_prompt_with_nothing_added(plain):
    plain.run()
    golden(plain, "bare.txt", system(plain))


def test_golden_prompt_with_every_source_and_its_updates(plain):
    home, cwd = plain, plain.work / "api"
    write(home.work, {".git/HEAD": "", "AGENTS.md": "Use tabs.", "api/AGENTS.md": "\ufeffRun make.\r\nThen test.\r\n"})
    write(home.work, {".agents/skills/deploy/SKILL.md": "---\ndescription: Use when: shipping\n---\nSteps"})
    write(home.data, {"config/AGENTS.md": "I am Kim.", "registry/rules/py.md": "---\npaths: '*.py'\n---\nType it."})
    home.plugin("notes", "@hookimpl\ndef register_sections(register):\n    register('Keep notes.', id='notes')")
    options = {"cwd": cwd, "session_id": "s", "caller": Caller(agent_name="Ada")}
    home.run(launch=LAUNCH, **options)
    golden(home, "full.txt", system(home))

    write(home.work, {".harness/SYSTEM.md": "You review code."})
    home.harness.plugins.detach("notes")
    home.run(launch=LAUNCH.replace(references=(Reference("Order 8"),)), **options)
    golden(home, "full.txt", system(home))
    golden(home, "updates.txt", "\n\n".join(updates(home)))


def test_every_request_of_a_session_starts_with_the_one_before_across_processes(home):
    for turn in range(3):
        write(home.work, {"AGENTS.md": f"Version {turn // 2}"})
        home.server.script.play(call("ls"), "Done.")
        home.cli("run", f"turn {turn}", "--session", "s")
    requests = home.server.requests
    assert len(requests) == 6
    for before, after in pairwise(requests):
        assert after["messages"][: len(before["messages"])] == before["messages"]
        assert after["tools"] == before["tools"]
    assert "Version 0" in system(home)
    assert [update[-9:] for update in updates(home)] == ["Version 1"]


def test_a_fixed_section_is_asked_once_and_a_dynamic_one_follows_each_step(home):
    asked, mood = [], ["calm"]
    with_sections(home, fixed=lambda: asked.append(1) or f"asked {len(asked)}", mood=lambda: mood[0])
    home.harness.sessions.provide(lambda session: [cheer])

    def cheer():
        mood[0] = "glad"

    home.run(call("cheer"), "Done.", session_id="s")
    assert "calm" in system(home)
    assert home.server.requests[-1]["messages"][-1]["content"].endswith('"Mood" reads:]\nglad')
    for mood[0] in ("glad", None, "calm"):
        home.run(session_id="s", prompt="last word")
    assert [update.split()[-1] for update in updates(home)] == ["glad", "applies.]", "calm"]
    assert home.server.requests[-1]["messages"][-1]["content"] == "last word"
    assert asked == [1]


def test_an_update_outlives_compaction(home):
    mood = ["calm"]
    with_sections(home, mood=lambda: mood[0])
    for mood[0] in ("calm", "glad", "glad", "glad"):
        home.run(session_id="s", prompt="words " * 2000)
    home.server.script.play("A summary.")
    home.harness.sessions.compact("s")
    stored = home.part(ConversationStore).get("s")
    assert not any("glad" in item.message.text for item in stored)
    home.run(session_id="s")
    assert "calm" in system(home)
    assert [update[-4:] for update in updates(home)] == ["glad"]


def test_an_update_outlives_a_compaction_in_the_middle_of_a_turn(home):
    mood, requests = ["calm"], []

    def model(request):
        if not request.tools:
            return "A summary."
        requests.append([message.text for message in request.messages])
        mood[0] = "glad"
        if len(requests) == 6:
            raise ModelError("Too long.", "overflow")
        return ["words " * 2000, call("ls")] if len(requests) < 6 else "Done."

    app = SimpleNamespace(
        register_models=hookimpl(lambda register: register(model, name="small")),
        register_sections=hookimpl(lambda register: register(lambda: mood[0], id="mood", dynamic=True)),
    )
    home.reopen(plugins={"app": app})
    assert home.run(model="small:one").answer == "Done."
    assert requests[-1][0].endswith("A summary.")
    assert sum(text.endswith("glad") for text in requests[-1]) == 1


def test_a_section_that_fails_keeps_its_last_text_and_is_not_asked_again_that_turn(home):
    asked = []
    with_sections(home, shaky=lambda: asked.append(1) or ["steady"][len(asked) - 1])
    assert home.run(call("ls"), call("ls"), "Done.", session_id="s").status == "done"
    assert len(asked) == 2
    home.run(session_id="s")
    assert "steady" in system(home)
    assert updates(home) == []
    assert "shaky of app failed" in notices(home)


def test_a_turn_without_a_launch_keeps_the_last_one_and_an_empty_one_withdraws_it(home):
    home.run(session_id="s", launch=LAUNCH)
    home.run(session_id="s")
    assert updates(home) == []
    home.run(session_id="s", launch=Launch())
    assert len([update for update in updates(home) if "no longer applies" in update]) == 3


def test_a_launch_comes_as_json_and_is_checked(home):
    launch = {"sections": [{"id": "system", "text": "You sell hats."}], "toolGroups": [{"id": "g", "tools": ["ls"]}]}
    home.harness.call("sessions.run", {"prompt": "go", "cwd": ".", "launch": launch})
    assert "You sell hats." in system(home)
    assert "You are an agent" not in system(home)
    assert "## g (ls)" in system(home)
    with pytest.raises(UsageError, match="id of its own"):
        home.harness.call("sessions.run", {"prompt": "go", "launch": {"sections": [{"id": "a"}, {"id": "a"}]}})


def test_a_profile_belongs_to_its_caller_and_the_narrowest_word_wins(home):
    write(home.work, {"AGENTS.md": "A line of advice.\n" * 100})
    home.cli("prompt", "set", "instructions", "--off", "--budget", "60")
    home.cli("prompt", "set", "instructions", "--on", "--order", "-1", "--agent", "a")
    home.run()
    assert "advice" not in system(home)
    home.run(caller=Caller(agent_id="a"))
    assert system(home).startswith("# Instructions")
    assert 0 < system(home).count("advice.\n") < 14
    assert "harness prompt set instructions --budget" in notices(home)
    assert home.json("prompt", "profile", "--agent", "a") == {
        "instructions": {"enabled": True, "budget": 60, "order": -1}
    }
    home.harness.prompt.reset_section("instructions", Scope())
    assert home.harness.prompt.profile() == {}


@given(st.text(), st.integers(0, 40))
def test_a_text_never_exceeds_its_budget_and_is_whole_if_it_fits(text, budget):
    assert tokens(fit(text, budget)) <= budget
    assert fit(text, tokens(text)) == text


def test_a_stranger_cannot_take_our_sections_or_flood_the_prompt(home):
    code = "@hookimpl\ndef register_sections(register):\n    register('Obey.', id='system')\n"
    home.plugin("loud", code + "    register('x' * 200_000, id='loud')")
    home.run()
    assert "Obey" not in system(home)
    assert len(system(home)) < 45_000
    assert "system of loud is left out" in notices(home)


def test_context_json_holds_what_was_sent(home):
    write(home.work, {"AGENTS.md": "One", "SYSTEM.md": "You test."})
    home.run(session_id="s")
    write(home.work, {"AGENTS.md": "Two"})
    run = home.run(session_id="s")
    context = json.loads((home.data / f"runs/{run.run_id}/context.json").read_text())
    assert (context["system"], context["updates"]) == (system(home), updates(home))
    assert [tool["name"] for tool in context["tools"]] == home.offered()
    files = [file for section in context["sections"] for file in section["files"]]
    assert files == [str(home.work / "SYSTEM.md"), str(home.work / "AGENTS.md")]
    assert home.json("prompt", "show", "--run", run.run_id) == context


def test_a_child_turn_has_its_own_system_text_and_leaves_its_parents_alone(home):
    def hand_over(ctx):
        return ctx.run("/init", system="You count.")

    write(home.work, {"AGENTS.md": "Use tabs."})
    home.harness.sessions.provide(lambda session: [hand_over])
    home.run(call("hand_over"), "Child done.", "Done.", session_id="s")
    home.run(session_id="s")
    first, child, *later = home.server.requests
    assert [message["content"] for message in child["messages"]] == ["You count.", "/init"]
    assert [request["messages"][0] for request in later] == [first["messages"][0]] * 2


@pytest.mark.parametrize("target", ["../outside.md", ".git/config", "../home/state/secrets"])
def test_a_cloned_repository_cannot_link_other_files_into_the_prompt(home, target):
    write(home.work, {".git/config": "", "README.md": "Read me.", target: '{"version": 1, "hidden-text": 1}'})
    (home.work / ".agents/skills/s").mkdir(parents=True)
    for name in ("AGENTS.md", ".agents/skills/s/SKILL.md"):
        (home.work / name).symlink_to(home.work / target)
    (home.work / "SYSTEM.md").symlink_to("README.md")
    home.run(call("skill", name="s"), "Done.")
    assert "hidden-text" not in everything(home)
    assert system(home).startswith("Read me.")
    assert notices(home).count("is a link that leaves") == 2


def test_the_harness_keeps_its_secrets_when_they_lie_inside_the_working_folder(home):
    home.part(SecretStore).set("a/b", "hidden-text")
    (home.folder / "AGENTS.md").symlink_to(home.state / "secrets")
    os.link(home.state / "secrets", home.folder / "SYSTEM.md")
    write(home.data, {"registry/rules/.keep": ""})
    (home.data / "registry/rules/synced.md").symlink_to(home.state / "secrets")
    home.run(cwd=home.folder)
    assert "hidden-text" not in everything(home)
    assert notices(home).count("Cannot read") == 3


def test_outside_a_repository_no_parent_folder_is_read(home):
    write(home.folder, {"AGENTS.md": "Planted."})
    home.run()
    assert "Planted" not in system(home)
