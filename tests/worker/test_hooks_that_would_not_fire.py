import pytest

from harness_core.errors import Stopped
from harness_core.testing.script import call

OTHER = "@hookimpl\ndef turn_ended(): pass\n"
GATE = "def tool_gate(call): return Deny('no')\n"


@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("Bash", call("bash", command="echo ran")),
        ("BA*", call("bash", command="echo ran")),
        ("Glob", call("find", pattern="*")),
    ],
)
def test_a_tool_may_be_named_in_any_case_or_as_claude_code_does(home, name, made):
    home.plugin("p", f"@hookimpl(tools=[{name!r}])\n{GATE}")
    assert "refused. p: no" in home.result_of(made, allow=["bash"])
    assert "refused" not in home.result_of(call("ls"))


@pytest.mark.parametrize(
    ("code", "files", "told"),
    [
        (OTHER + GATE, {}, "Put @hookimpl above it"),
        (OTHER + "def wrap(f): return lambda call: f(call)\n@wrap\n@hookimpl\n" + GATE, {}, "any other decorator"),
        (OTHER + "import functools\n@hookimpl\n@functools.cache\n" + GATE, {}, "made it an object"),
        (OTHER + "import functools\n@functools.cache\n@hookimpl\n" + GATE, {}, "made it an object"),
        (OTHER + "import functools\n@hookimpl(specname='tool_gate')\n@functools.cache\ndef g(): pass", {}, "an object"),
        (OTHER + "class G:\n    @hookimpl\n    def tool_gate(self): pass", {}, "hooks of the class G"),
        (OTHER, {"p/more.py": "from hookspecs import *\n@hookimpl\n" + GATE}, "hooks in more.py"),
        (f"@hookimpl(tools=['bash'])\n{GATE}@hookimpl(tools=['edit'])\n{GATE}", {}, "defined twice"),
        (f"@hookimpl(tools=[])\n{GATE}", {}, "empty tools="),
        (f"@hookimpl(tools=['bash|edit'])\n{GATE}", {}, "can match no tool"),
        (f"@hookimpl(tools=['Bash(git push:*)'])\n{GATE}", {}, "can match no tool"),
    ],
)
def test_a_guard_that_would_never_be_called_does_not_load(home, code, files, told):
    assert told in "".join(home.plugin("p", code, files=files).problems)
    with pytest.raises(Stopped, match="guard p"):
        home.run()


def test_a_guard_behind_a_proxy_like_wrapts_is_called(home):
    proxy = """
class Proxy:
    def __init__(self, function): self.__wrapped__ = function
    __class__ = property(lambda self: type(self.__wrapped__))
    def __getattr__(self, name): return getattr(self.__wrapped__, name)
    def __call__(self, **arguments): return self.__wrapped__(**arguments)
"""
    home.plugin("p", f"{proxy}@Proxy\n@hookimpl\n{GATE}")
    assert "refused. p: no" in home.result_of(call("ls"))


def test_an_applications_unmarked_gate_stops_the_turn(home):
    from hookspecs import hookimpl

    class Policy:
        @hookimpl
        def turn_ended(self): ...

        def tool_gate(self, call): ...

    home.reopen(plugins=[Policy()])
    with pytest.raises(Stopped, match="tool_gate is never called"):
        home.run()


def test_a_helper_may_have_a_hooks_name(home):
    home.plugin("p", GATE + "@hookimpl(specname='tool_gate')\ndef gate(call): return tool_gate(call)")
    assert "refused. p: no" in home.result_of(call("ls"))


@pytest.mark.parametrize("name", ["bsh", "basj"])
def test_a_misspelt_tool_is_a_problem_and_the_one_that_was_meant_asks(home, name):
    assert "Did you mean 'bash'?" in home.plugin("p", f"@hookimpl(tools=[{name!r}])\n{GATE}").problems[0]
    assert "may be meant for bash" in home.result_of(call("bash", command="echo ran"), allow=["bash"])


def test_check_notes_each_name_that_matches_no_tool(home):
    folder = home.project("p", f"@hookimpl(tools=['Bash', 'web_*', 'mcp__a__*', 'terminal', 'webb*'])\n{GATE}")
    notes = [note.split("'")[1] for note in home.harness.plugins.check(folder).notes if "matches no tool" in note]
    assert notes == ["terminal", "webb*"]
