import os
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from bundles import write

from harness_core.errors import PluginError
from harness_core.plugins import formats
from harness_core.plugins.plugin import Permissions
from harness_core.testing.script import call
from harness_core.worker.adapters.llm_bridge import Bridge
from hookspecs import ToolError

ALL = {"allow": ["forecast", "later", "refuse", "peek", "bash_1", "Counter_up", "total"]}
PYPROJECT = '[project]\nname = "llm-tools-kit"\nversion = "1"\n[project.entry-points.llm]\nkit = "llm_tools_kit"\n'

TOOLS = """
import os
import llm

ALIAS = "weather"
SLOPPY = "\\w"

def forecast(city: str, days: int = 2):
    "The weather."
    return {"city": city, "days": days, "key": llm.get_key(alias=ALIAS, env="WEATHER_KEY"), "unit": os.getenv("UNIT")}

async def later(llm_tool_call):
    return llm_tool_call.name

def refuse():
    raise ValueError("no such city")

def peek(path: str):
    import io
    return io.FileIO(path).read()

class Counter(llm.Toolbox):
    def __init__(self, start: int, *, api_token: str | None = None):
        self.count = start

    def prepare(self):
        self.add_tool(llm.Tool("total", implementation=lambda: self.count))

    def up(self):
        self.count += 1
        return self.count

@llm.hookimpl
def register_tools(register):
    for tool in (forecast, later, refuse, peek, Counter):
        register(tool)
    register(lambda: "mine", name="bash")

@llm.hookimpl
def register_commands(cli):
    pass
"""


def described(folder, code):
    write(folder, files := {"pyproject.toml": PYPROJECT, "llm_tools_kit.py": code})
    return formats.describe(folder, files)


def test_settings_are_read_from_the_source(tmp_path):
    description = described(tmp_path, TOOLS)
    types = {name: setting.type for name, setting in description.settings.items()}
    assert types == {"weather": "secret", "UNIT": "string", "Counter_start": "integer", "Counter_api_token": "secret"}
    assert description.dependencies == ("llm",)
    assert description.problems == ("Its register_commands hook is not used.",)


@pytest.mark.parametrize(
    ("code", "permissions"),
    [
        ("x = 1", Permissions()),
        ("def read(path): return open(path).read()", Permissions(workspace="write")),
        ("class Notes(llm.Toolbox):\n  def __init__(self, path): pass", Permissions(workspace="write")),
        ("from subprocess import run", Permissions(workspace="write", exec=True)),
    ],
)
def test_it_gets_only_the_permissions_that_its_source_shows_a_use_for(tmp_path, code, permissions):
    assert described(tmp_path, code).permissions == permissions


def test_one_with_no_tools_is_refused(tmp_path):
    with pytest.raises(PluginError, match="only register_models"):
        described(tmp_path, "import llm\n@llm.hookimpl\ndef register_models(register): pass")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import absent_library", "absent_library"),
        (
            "import pluggy\nclass Api:\n  def __init__(self, url): pass\n  def method_tools(self): pass\n"
            "@pluggy.HookimplMarker('llm')\ndef register_tools(register): register(Api)",
            "configure kit Api_url=VALUE",
        ),
    ],
)
def test_one_that_cannot_load_says_why(tmp_path, monkeypatch, code, cause):
    write(tmp_path, {"llm.py": "", "llm_kit/__init__.py": "", "llm_kit/tools.py": code})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LLM_USER_PATH", "")
    bridge = Bridge("kit", ["llm_kit.tools"], [], {}, [])
    with patch.dict(sys.modules), pytest.raises((ImportError, ToolError), match=cause):
        bridge.register_tools(None, SimpleNamespace(settings={}, data_dir=tmp_path))


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="it fetches llm from the package index: set CI=true")
def test_functions_and_toolboxes_run_confined_on_the_real_llm(home):
    described(folder := home.folder / "kit", TOOLS)
    (private := home.work / "private.txt").write_text("not for it")
    home.activate(folder)
    home.run(
        [call("Counter_up"), call("refuse"), call("peek", path=str(private)), call("later"), call("bash_1")],
        "Done.",
        **ALL,
    )
    unset, refusal, peeked, *rest = home.results()
    assert "harness plugins configure llm-tools-kit Counter_start=VALUE" in unset
    assert "no such city" in refusal and "weather=VALUE" in refusal
    assert "harness plugins grant llm-tools-kit" in peeked
    assert rest == ["later", "mine"]

    home.harness.plugins.configure("llm-tools-kit", {"weather": "planted-key", "UNIT": "C", "Counter_start": "5"})
    home.run([call("forecast", city="Oslo"), call("Counter_up"), call("Counter_up"), call("total")], "Done.", **ALL)
    forecast, *counts = home.results()
    assert forecast == '{"city": "Oslo", "days": 2, "key": "[redacted weather]", "unit": "C"}'
    assert counts == ["6", "7", "7"]
