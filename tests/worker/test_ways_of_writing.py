"""Plugins as authors really write them."""

from pathlib import Path

import pytest

from harness_core import Harness
from harness_core.errors import Stopped, UsageError
from harness_core.testing.script import call
from hookspecs import Deny, hookimpl

TOOLS = """
def add(a, b): return a + b
def echo(**rest): return rest
def greet(name: str = None): return f"Hello, {name}"
def count(words: "Sequence[str]", folder: "Path"): return folder / str(len(words))
def raw(): return b"as it is"
def notes(): return "A section by its name."

@hookimpl
def register_tools(register):
    for tool in (add, echo, greet, count, raw):
        register(tool)

@hookimpl
def register_sections(register): register(notes)
"""


def test_tools_take_and_give_what_their_code_suggests(home):
    home.plugin("p", TOOLS)
    calls = [
        call("add", a=1, b=2),
        call("echo", x=1, ctx="forged"),
        call("greet", name=None),
        call("count", words=["a"], folder="/f"),
        call("raw"),
    ]
    home.run(calls, "Done.", allow=["*"])
    assert home.results() == ["3", '{"x":1}', "Hello, None", "/f/1", "as it is"]
    assert "A section by its name." in home.sent()


@pytest.mark.parametrize(("parameters", "value"), [("*, call", "call"), ("**given", "given['call']")])
def test_a_hook_may_take_its_arguments_as_keywords(home, parameters, value):
    home.plugin("p", f"@hookimpl\ndef tool_gate({parameters}): return Deny('No ' + {value}.name)")
    assert "No ls" in home.result_of(call("ls"))


def test_a_guard_in_a_class_that_the_entry_point_misses_stops_the_turn(home):
    home.plugin("p", "class Guard:\n    @hookimpl\n    def tool_gate(self): return Deny('No.')")
    with pytest.raises(Stopped, match='"p:Guard"'):
        home.run("Hello.")


def test_an_editors_lock_file_beside_the_code_is_no_fault(home):
    project = home.project("p", "@hookimpl\ndef tool_gate(call): pass")
    (project / "p/.#__init__.py").symlink_to("me@laptop.1234:5678")
    assert home.harness.plugins.check(project).problems == []
    assert home.run(plugins=[project]).status == "done"


def test_a_forgotten_decorator_is_a_problem(home):
    home.plugin("p", "def tool_gate(call): return Deny('No.')")
    assert "Put @hookimpl above it" in home.harness.plugins.show("p").problems[0]


GUARD = "from hookspecs import *\n@hookimpl\ndef tool_gate(): return Deny('No.')"


def test_a_guard_named_like_a_standard_module_stops_the_turn(home):
    home.plugin("secrets", GUARD)
    with pytest.raises(Stopped, match="already has a module 'secrets'"):
        home.run("Hello.")


def test_a_guard_in_a_module_that_nothing_imports_stops_the_turn(home):
    home.plugin("p", "", files={"hooks.py": GUARD})
    with pytest.raises(Stopped, match=r"hooks in hooks\.py"):
        home.run("Hello.")


def test_a_source_folder_knows_its_own_version_and_state_can_be_assigned(home):
    code = """
    from importlib.metadata import version

    def note(ctx):
        before, ctx.state = dict(ctx.state), {"version": version("My_Plugin")}
        return before

    @hookimpl
    def register_tools(register): register(note)
    """
    home.plugin("my-plugin", code)
    home.run(call("note"), call("note"), "Done.", allow=["note"])
    assert home.results() == ["{}", '{"version":"1.0"}']


def test_an_application_may_pass_a_class_or_a_function_and_not_a_path(home):
    class Guard:
        @hookimpl
        def tool_call(self):
            return Deny("No.")

    @hookimpl
    def tool_gate():
        return Deny("No.")

    with Harness(plugins=[Guard, tool_gate]) as harness:
        assert [harness.plugins.show(id).hooks for id in ("guard", "tool-gate")] == [["tool_call"], ["tool_gate"]]
    with pytest.raises(UsageError, match="modules and objects"):
        Harness(plugins=["./guard"])


ONLY_FOR_TYPES = """
from typing import TYPE_CHECKING
from hookspecs import Deny, hookimpl

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path
    from hookspecs import Context, RegisterTool, ToolCall

def count(words: Sequence[str], folder: Path, ctx: Context, more: list[Path] | None = None) -> Path:
    return folder / str(len(words))

@hookimpl
def register_tools(register: RegisterTool): register(count)

@hookimpl
def tool_gate(call: ToolCall, ctx: Context): return None if call.args["words"] else Deny("Nothing to count.")
"""


def test_annotations_may_name_what_is_imported_only_for_type_checkers(home):
    plugin = home.activate(home.project("p", ""))
    Path(plugin.path, "p/__init__.py").write_text(ONLY_FOR_TYPES)
    assert home.harness.plugins.trust("p", home.harness.plugins.review("p").hash).fault is None
    home.run(call("count", words=["a", "b"], folder="x"), call("count", words=[], folder="x"), "Done.", allow=["count"])
    counted, refused = home.results()
    assert counted == "x/2"
    assert "Nothing to count." in refused


SLIPS = """
def stream(request):
    if request.model == "bytes":
        yield b"Hello"
    raise ModelError("limit", "Slow down.")

def raw(): return ToolResult(b"as it is")

@hookimpl
def register_models(register): register(stream, name="my")

@hookimpl
def register_tools(register): register(raw)

@hookimpl(tools=["ls"])
def tool_result(result): return result.replace(text=b"Hello")
"""


@pytest.mark.parametrize(("option", "value", "told"), [("effect", "wirte", "wirte"), ("efect", "write", "efect")])
def test_a_misspelt_effect_refuses_an_applications_tool(home, option, value, told):
    @hookimpl
    def register_tools(register):
        register(lambda: None, name="save", **{option: value})

    home.reopen(plugins=[register_tools])
    with pytest.raises(Stopped, match=f"The tool 'save' is refused.*'{told}'"):
        home.run()


def test_bytes_never_reach_the_model_as_base64_and_slips_are_named(home):
    home.plugin("p", SLIPS)
    home.run([call("raw"), call("ls")], "Done.", allow=["*"])
    assert home.results()[0] == "as it is" and "withheld" in home.results()[1]
    assert "bytes where text belongs" in home.run(model="my:bytes").error
    assert "its second argument" in home.run(model="my:swapped").error
    returns = home.plugin("q", "@hookimpl\ndef register_tools():\n    return [print]")
    assert "Call register(function)" in returns.obstacle.reason
