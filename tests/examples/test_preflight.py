from harness_core.testing.script import call
from support import ROOT

EXAMPLES = ROOT / "examples_plugins"


def writing(home, content):
    return home.run(call("write", path=f"{len(home.events)}.py", content=content), "Done.", "Mended.", allow=["write"])


def test_one_plugin_adds_checks_to_another_whichever_comes_first(home):
    home.load(EXAMPLES / "preflight-python")
    assert writing(home, "breakpoint()\n").answer == "Done."
    home.load(EXAMPLES / "preflight")
    assert writing(home, "x = 1\n").answer == "Done."
    assert writing(home, "x = 1\nbreakpoint()\n").answer == "Mended."
    assert "line 2: a debugger's breakpoint is left in" in home.sent()
    writing(home, "<<<<<<< HEAD\n")
    assert "merge conflict" in home.sent() and "line 1: " in home.sent()
    home.harness.plugins.detach("preflight-python")
    assert writing(home, "breakpoint()\n").answer == "Done."


def test_a_subagent_mends_its_own_files(home):
    home.load(EXAMPLES / "preflight")
    steps = call("run_agent", agent="general", task="Write"), call("write", path="a.py", content="<<<<<<< HEAD\n")
    home.run(*steps, "Written.", "Mended.", "Done.", allow=["write", "run_agent"])
    assert "Mended." in home.results()[0]
