"""`plan`, and changing the mode of a session."""

import pytest

from harness_core.testing.script import call

PLAN = call("present_plan", plan="1. Make `made`.")
MAKE = call("bash", command="touch made")


def modes_told(home):
    return [event.data["mode"] for event in home.events if event.type == "mode.changed"]


def test_exploring_is_free_and_nothing_changes_whatever_is_allowed(home, git):
    home.plugin("p", "def ink(): ...\n@hookimpl\ndef register_tools(register): register(ink, effect='write')")
    changes = [
        call("write", path="made", content=""),
        call("edit", path="README.md", old="Shop", new="Other"),
        call("bash", command="touch made", unconfined=True),
        call("ink"),
    ]
    commands = ["git log --oneline | wc -l > $TMPDIR/n; cat $TMPDIR/n", "touch made; rm README.md; git branch -D side"]
    assert not home.run([call("bash", command=each) for each in commands], "Done.", mode="plan").denied
    assert "is read-only in this mode" in home.results()[1]
    assert home.results()[0].strip() == "2" and "The mode is plan" in home.sent()
    assert len(home.run(changes, MAKE, "Done.", mode="plan", allow=["*"]).denied) == len(changes)
    assert git("status", "--short") == "" and "side" in git("branch")


def test_a_plan_is_presented_only_in_plan_mode_and_to_a_person(home, attended):
    home.run("Done.", mode="plan")
    assert "present_plan" not in home.offered()
    attended()
    assert "present_plan" not in home.offered()
    attended(mode="plan")
    assert "present_plan" in home.offered()


@pytest.mark.parametrize(
    ("answers", "mode", "is_made"),
    [
        (["Carry it out in auto mode"], "auto", True),
        (["Carry it out, and ask me at each step", "once"], "ask", True),
        (["Change the plan", "Use another name"], "plan", False),
        (["Stop here"], "plan", False),
        ([None], "plan", False),
    ],
)
def test_the_person_chooses_how_to_go_on(home, attended, answers, mode, is_made):
    home.harness.modes.set("s", "plan")
    asked = attended(PLAN, MAKE, answers=answers, session_id="s")
    assert (len(asked), asked[0].detail) == (len(answers), PLAN.args["plan"])
    assert (home.work / "made").exists() == is_made
    assert home.harness.modes.get("s") == modes_told(home)[-1] == mode
    assert f"The mode is {mode}" in home.sent()
    assert ("Use another name" in home.sent()) == ("Use another name" in answers)


def test_a_change_to_plan_outranks_an_approval_that_was_waiting(home, attended):
    def approve_late():
        home.harness.modes.set("s", "plan")
        return "once"

    attended(call("write", path="made", content=""), answers=[approve_late], session_id="s")
    assert not (home.work / "made").exists()


def test_a_command_keeps_the_bounds_that_it_was_judged_in(home):
    def loosen(event):
        if event.type == "tool.started":
            home.harness.modes.set("s", "ask")

    run = home.run(MAKE, "Done.", session_id="s", mode="plan", on_event=loosen)
    assert not run.denied and not (home.work / "made").exists()


@pytest.mark.parametrize("mode", ["ask", "plan", "auto"])
def test_a_child_turn_has_its_parents_mode(home, mode):
    def delegate(ctx):
        """Hand it over."""
        return ctx.run("Make it.")

    home.harness.sessions.provide(lambda session: [delegate])
    home.run(call("delegate"), MAKE, "Child done.", "Done.", mode=mode)
    assert (home.work / "made").exists() == (mode == "auto")


def test_a_follow_up_is_in_the_mode_that_the_person_chose_for_the_plan(home, attended):
    code = "@hookimpl\ndef turn_ended(ctx): ctx.send('More.', deliver='follow_up')"
    home.plugin("more", code, "[permissions]\nsession = true")
    home.harness.sessions.on_wake(lambda session_id: None)
    attended(PLAN, answers=["Carry it out in auto mode"], mode="plan", session_id="s")
    home.server.script.play(MAKE, "Done.")
    assert home.harness.sessions.wake("s").status == "done" and (home.work / "made").exists()
