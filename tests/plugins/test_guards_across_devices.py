"""Devices that share a data root, each with a state folder of its own."""

import json
import shutil

import pytest

from harness_core import Harness
from harness_core.errors import Stopped
from harness_core.plugins.attachments import Scope
from harness_core.testing.script import call
from hookspecs import Caller

GUARD = "@hookimpl(tools=['bash'])\ndef tool_gate(ctx): return Deny(ctx.settings.get('why', 'no'))"
TOOL = "@hookimpl\ndef register_tools(register): register(lambda: 1, name='t')"
ECHO = call("bash", command="echo ran")


def move_to(home, device):
    """The first device is the one that `home` starts on."""
    home.harness.close()
    home.harness = Harness(home.data, home.state if device == "first" else home.folder / device)
    return home.harness.plugins


def test_no_turn_starts_on_another_device_until_the_guard_is_trusted(home):
    source = home.project("p", GUARD)
    home.load(source)
    plugins = move_to(home, "laptop")
    with pytest.raises(Stopped, match=r"(?s)guard p is attached but missing.*plugins detach p"):
        home.run()
    hash = plugins.install(source).hash
    with pytest.raises(Stopped, match="not trusted"):
        home.run()
    plugins.trust("p", hash)
    assert "refused" in home.result_of(ECHO, allow=["bash"])


def test_a_lost_state_folder_stops_turns_until_the_guard_is_detached(home):
    home.plugin("p", GUARD)
    home.harness.close()
    shutil.rmtree(home.state)
    assert "guard p" in home.cli("run", "go", expect=3).stderr
    assert "missing from this device" in home.cli("doctor", expect=1).stdout
    home.cli("plugins", "detach", "p")
    home.cli("run", "go")


def test_a_guard_that_was_never_trusted_holds_up_turns_once_attached(home):
    home.harness.plugins.install(home.project("p", GUARD))
    assert home.run().status == "done"
    assert home.harness.plugins.attach("p").guard
    with pytest.raises(Stopped, match="not trusted"):
        home.run()


def test_only_guards_hold_up_turns_and_only_in_their_scope(home):
    home.plugin("tool", TOOL)
    home.plugin("p", GUARD)
    home.harness.plugins.inherit("p")
    home.harness.plugins.attach("p", Scope(agent_id="ops"))
    move_to(home, "laptop")
    assert home.run().status == "done"
    with pytest.raises(Stopped, match="detach p --agent ops"):
        home.run(caller=Caller(agent_id="ops"))


def test_an_attached_plugin_of_which_nothing_is_known_is_taken_for_a_guard(home):
    (home.data / "config").mkdir(exist_ok=True)
    (home.data / "config/plugin-attachments.json").write_text(json.dumps({"version": 1, "everywhere": {"p": True}}))
    with pytest.raises(Stopped, match="missing"):
        home.run()
    home.harness.plugins.remove("p")
    assert home.run().status == "done"


def test_a_workspaces_guard_outlasts_the_state_folder(home):
    (folder := home.work / ".harness/extensions").mkdir(parents=True)
    (folder / "g.py").write_text("from hookspecs import *\n" + GUARD)
    assert home.run().status == "done"
    home.harness.plugins.trust("workspace", home.harness.plugins.review("workspace").hash)
    move_to(home, "afresh")
    with pytest.raises(Stopped, match="not trusted"):
        home.run()


def test_removing_a_guard_from_one_device_leaves_it_on_the_others(home):
    source = home.project("p", GUARD, manifest="[settings.why]\ndefault = 'no'")
    home.load(source, why="as configured")
    move_to(home, "laptop")
    home.load(source)
    said = []
    move_to(home, "first").remove("p", on_progress=said.append)
    assert "Other devices" in said[0]
    assert home.result_of(ECHO, allow=["bash"]) == "ran\n"
    assert not home.harness.plugins.install(source).enabled
    move_to(home, "laptop")
    assert "as configured" in home.result_of(ECHO, allow=["bash"])
    move_to(home, "first").attach("p")
    with pytest.raises(Stopped, match="not trusted"):
        home.run()
