"""A new plugin project."""

import keyword
import sys
from pathlib import Path
from string import Template

from harness_core.errors import Conflict, PluginError, UsageError
from harness_core.plugins.plugin import plugin_id
from harness_core.storage.files import storing

_TAKEN = {"hookspecs", "pluggy", "msgspec", "harness_core", "harness_host", "pytest", "tests", "src"}

_FILES = {
    "pyproject.toml": """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "$id"
version = "0.1.0"
description = "Counts words, and refuses force pushes"
readme = "README.md"
requires-python = ">=3.14"
dependencies = []  # the harness provides hookspecs, pluggy and msgspec

[project.entry-points."harness.plugins"]
$id = "$module"

[tool.hatch.build.targets.wheel]
packages = ["$module"]
""",
    "README.md": """\
# $id

A plugin for the harness.

```sh
pytest                               # test it, where harness-host and pytest are installed
harness plugins check .              # validate it
harness run --plugin . "Hello"       # try it for one run
harness plugins install .            # keep it; then trust and attach it
```
""",
    ".gitignore": "dist/\n.venv/\n__pycache__/\n.pytest_cache/\n",
    "$module/__init__.py": '''\
"""The plugin's hooks. `hookspecs.specs` lists all that there are."""

from hookspecs import Context, Deny, RegisterTool, ToolCall, hookimpl


def word_count(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


@hookimpl
def register_tools(register: RegisterTool) -> None:
    register(word_count)


@hookimpl(tools=["bash"])
def tool_gate(call: ToolCall, ctx: Context) -> Deny | None:
    if "push --force" in call.args["command"]:
        return Deny(ctx.settings["reason"])
    return None
''',
    "$module/harness.toml": """\
title = "$title"

[settings.reason]
type = "string"
default = "Force pushes are not allowed here."
description = "What the model is told"

[permissions]  # all are off unless they are named here
# network = true
# workspace = "read"
# exec = true
""",
    "tests/test_$module.py": """\
from pathlib import Path

from harness_core.testing.script import call

PROJECT = Path(__file__).parents[1]


def test_it_counts_words(harness_kit):
    harness_kit.load(PROJECT)
    assert harness_kit.result_of(call("word_count", text="one two three"), allow=["word_count"]) == "3"


def test_it_refuses_a_force_push(harness_kit):
    harness_kit.load(PROJECT)
    assert "not allowed" in harness_kit.result_of(call("bash", command="git push --force"), allow=["bash"])
""",
}


def scaffold(folder: Path) -> str:
    """Fill a new or empty folder, whose name is the plugin's. The result is its id."""
    try:
        id = plugin_id(folder.name)
    except PluginError as error:
        raise UsageError(error.message) from error
    module = id.replace("-", "_")
    if not module.isidentifier() or keyword.iskeyword(module) or module in sys.stdlib_module_names | _TAKEN:
        module = f"{module}_plugin" if module.isidentifier() else f"plugin_{module}"
    names = {"id": id, "module": module, "title": id.replace("-", " ").capitalize()}
    with storing(folder):
        if folder.exists() and (not folder.is_dir() or any(path.name != ".git" for path in folder.iterdir())):
            raise Conflict(f"{folder} is already there, and is not an empty folder.", "Choose another name.")
        for name, content in _FILES.items():
            (path := folder / Template(name).substitute(names)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(content).substitute(names))
    return id
