"""What an author needs to see a plugin work, or see why it does not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from packages import needing, tool

from harness_core.errors import PluginError, Stopped
from harness_core.testing.script import call
from support import HARNESS, STUCK, eventually

NOISY = """
@hookimpl
def turn_started(ctx):
    print("half of", ctx.settings["token"][:9], end="")
    time.sleep(0.4)
    print(ctx.settings["token"][9:], "\\x1b[2J")
    ctx.log("logged")
    breakpoint()
    raise ValueError("oops")
"""
TOKEN = '[settings.token]\ntype = "secret"\n'


def test_run_shows_the_prints_and_tracebacks_of_the_folder_that_it_names(home):
    home.plugin("quiet", "@hookimpl\ndef turn_started(): print('not asked for')")
    home.harness.plugins.install(folder := home.project("noisy", NOISY, TOKEN))
    home.harness.plugins.configure("noisy", {"token": "s3cr3t-t0ken-of-noisy"})
    home.server.script.play("Hello.")
    done = subprocess.run([*HARNESS, "run", "--plugin", folder, "Hi"], input="", capture_output=True, text=True)
    assert done.stdout == "Hello.\n"
    for line in ("half of", "logged", "turn_started: ValueError: oops", f'  File "{folder}/noisy/__init__.py", line'):
        assert f"noisy | {line}" in done.stderr
    assert "pytest --harness-in-process" in done.stderr
    assert not [text for text in ("s3cr3t", "\x1b", "not asked for") if text in done.stderr]
    assert "oops" not in home.stored_text()
    logs = home.harness.plugins.logs(str(folder))
    assert "half of" in logs.text and "s3cr3t" not in logs.text


@pytest.mark.parametrize(
    "hang",
    [
        f"def stuck(ctx): {STUCK}; time.sleep(600)",
        f"import re\ndef stuck(ctx): {STUCK}; re.match('(a+)+$', 'a' * 60 + 'b')",
        f"import asyncio\nasync def stuck(ctx): {STUCK}; await asyncio.sleep(600)",
    ],
)
def test_a_timeout_leaves_a_stack(home, skip_ahead, hang):
    home.plugin("slow", f"{hang}\n@hookimpl\ndef register_tools(register): register(stuck, timeout=30)")
    skip_ahead()
    assert "timed out" in home.result_of(call("stuck"), allow=["stuck"])
    assert "stuck" in home.harness.plugins.show("slow").traceback


@pytest.mark.parametrize("code", ["import absent", "@hookimpl\ndef tool_gate(absent): pass"])
def test_a_failure_to_load_shows_only_the_authors_frames(home, code):
    trace = home.plugin("slip", code).traceback
    assert "absent" in trace and "importlib" not in trace and "pluggy" not in trace


def test_logs_are_followed_while_the_call_is_still_running(home, tmp_path):
    code = """
    @hookimpl
    def turn_started(ctx):
        print("before the wait")
        while not (ctx.data_dir / "go").exists():
            time.sleep(0.02)
        raise KeyError("after the wait")
    """
    go, shown = Path(home.plugin("talker", code).data_dir, "go"), tmp_path / "shown"
    with open(shown, "w") as output:
        follower = subprocess.Popen([*HARNESS, "plugins", "logs", "talker", "--follow"], stdout=output)
    runner = subprocess.Popen([*HARNESS, "run", "Hi"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        eventually(lambda: shown.read_text() == "before the wait\n")
        go.touch()
        eventually(lambda: "Traceback" in shown.read_text())
        assert shown.read_text().count("before the wait\n") == 1
    finally:
        for process in (follower, runner):
            process.terminate()
            process.wait()


def test_logs_say_how_much_a_slow_reader_has_missed(home):
    home.plugin("talker", "@hookimpl\ndef turn_started(ctx): ctx.log('x' * 19_999)")
    home.run("Hello.")
    logs = home.harness.plugins.logs("talker", after=0)
    assert (len(logs.text), logs.skipped) == (16_000, 4000)
    assert home.harness.plugins.logs("talker", after=logs.end).text == ""


AT_EXIT = """
import atexit

@hookimpl
def turn_started(ctx):
    file = ctx.data_dir / "sent"
    if linger := float(ctx.settings["linger"]):
        atexit.register(time.sleep, linger)
        atexit.register((ctx.data_dir / "stuck").touch)
    atexit.register(file.touch)
    atexit.register(print, "goodbye")
"""


@pytest.mark.parametrize(("linger", "untrust"), [(0, False), (600, False), (0, True)])
def test_atexit_runs_for_a_bounded_time_and_only_while_trusted(home, skip_ahead, linger, untrust):
    plugin = home.plugin("exporter", AT_EXIT, f'[settings.linger]\ndefault = "{linger}"')
    home.run("Hello.", session_id="s")
    skip_ahead()
    assert not (sent := Path(plugin.data_dir, "sent")).exists()
    if untrust:
        home.harness.plugins.untrust("exporter")
    home.reopen()
    assert sent.exists() == ("goodbye" in home.harness.plugins.show("exporter").log) == (not untrust)


def test_a_dependencys_programs_run_with_the_other_dependencies(home, index):
    index.library("helper", "2.0")
    main = "import sys, helper, pluggy\ndef main():\n    print(helper.VERSION, *sys.argv[1:])\n    return 3\n"
    files = {
        "linter/__init__.py": main,
        "linter/__main__.py": "import linter; linter.main()",
        "linter-1.0.data/scripts/shipped": "#!python\nimport linter; linter.main()\n",
    }
    index.wheel("linter", "1.0", files, "Requires-Dist: helper", entry_points="[console_scripts]\nlint = linter:main\n")
    commands = "[['lint'], ['shipped'], [sys.executable, '-m', 'linter']]"
    runs = f"[subprocess.run([*c, 'a b'], capture_output=True, text=True) for c in {commands}]"
    code = tool("go", f"[(r.returncode, r.stdout + r.stderr) for r in {runs}]", "import subprocess")
    needing(folder := home.project("user", code, "[permissions]\nexec = true\nworkspace = 'read'"), "linter")
    home.load(folder)
    assert home.result_of(call("go"), allow=["go"]) == r'[[3,"2.0 a b\n"],[0,"2.0 a b\n"],[0,"2.0 a b\n"]]'
    assert not home.harness.plugins.show("user").refused


def test_a_required_setting_keeps_a_plugin_out_until_it_has_a_value(home):
    manifest = f"{TOKEN}required = true\n[settings.url]\nrequired = true\n"
    plugin = home.plugin("pager", "@hookimpl\ndef tool_gate(ctx): ctx.settings['url'].upper()", manifest)
    assert plugin.obstacle.fix == "harness plugins configure pager token=VALUE url=VALUE"
    assert "(string, required)" in home.cli("plugins", "show", "pager").stdout
    home.harness.plugins.configure("pager", {"token": "s3cr3t-t0ken", "url": ""})
    with pytest.raises(Stopped, match="without its required setting url"):
        home.run("Hello.")
    assert home.harness.plugins.configure("pager", {"url": "here"}).obstacle is None
    assert home.run("Hello.").status == "done"


def test_in_process_a_test_stops_at_a_breakpoint_in_the_source_and_the_gate_still_asks(home):
    code = """
    def double(number: int):
        breakpoint()
        return number * 2

    @hookimpl
    def register_tools(register):
        register(double)
    """
    folder = home.project("doubler", code)
    (folder / "test_it.py").write_text(
        "from harness_core.testing.script import call\n"
        "def test_it(harness_kit):\n"
        f"    harness_kit.load({str(folder)!r})\n"
        "    assert 'needs approval' in harness_kit.result_of(call('double', number=1))\n"
        "    assert harness_kit.result_of(call('double', number=21), allow=['double']) == '42'\n"
    )
    command = [sys.executable, "-m", "pytest", "--harness-in-process", "-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=folder, input="p number + 1000\nc\n", capture_output=True, text=True)
    assert done.returncode == 0 and "1021" in done.stdout, done.stdout
    assert f"{folder}/doubler/__init__.py" in done.stdout


@pytest.mark.parametrize("root", ["lib", "packages/python"])
def test_a_package_may_lie_in_any_folder(home, root):
    folder = home.project(
        "placed", tool("where", "part.NAME", "from placed import part"), files={"part.py": "NAME = 1"}
    )
    os.renames(folder / "placed", folder / root / "placed")
    assert home.harness.plugins.check(folder).problems == []
    home.load(folder)
    assert home.result_of(call("where"), allow=["where"]) == "1"


POETRY = '[tool.poetry]\nname = "p"\n[tool.poetry.plugins."harness.plugins"]\np = "p"\n'


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"pyproject.toml": POETRY}, r"in \[tool.poetry\].*under \[project\]"),
        ({"pyproject.toml": f'[project]\nname = "p"\n{POETRY}'}, r"in \[tool.poetry\]"),
        ({"pyproject.toml": "[tool.flit.metadata]\nmodule = 'p'"}, r"in \[tool.flit\]"),
        ({"pyproject.toml": "[build-system]\nrequires = []", "setup.cfg": ""}, "in setup.cfg"),
        ({"setup.py": ""}, "in setup.py"),
        ({"pyproject.toml": '[project]\nname = "p"\ndynamic = ["dependencies"]'}, "not as `dynamic`"),
    ],
)
def test_a_project_that_only_a_build_can_read_is_told_what_to_change(home, files, advice):
    (folder := home.project("p", "")).joinpath("pyproject.toml").unlink()
    for name, text in files.items():
        (folder / name).write_text(text)
    with pytest.raises(PluginError, match=advice) as refusal:
        home.harness.plugins.install(folder)
    assert "uv build" in refusal.value.fix


@pytest.mark.parametrize("line", ["from ._version import V", "from . import _version", "import made.inner"])
@pytest.mark.parametrize("is_built", [True, False])
def test_a_generated_module_is_a_problem_before_it_fails_to_load(home, line, is_built):
    files = {"inner.py": "from made._version import V"} | ({"_version.py": "V = 1"} if is_built else {})
    folder = home.project("made", f"{line}\n{tool('go', '1')}", files=files)
    (folder / ".gitignore").write_text("_version.py\n")
    with open(folder / "pyproject.toml", "a") as file:
        file.write('[tool.setuptools_scm]\nversion_file = "made/_version.py"\n' * (line == "from . import _version"))
    assert "It imports made/_version.py" in home.harness.plugins.check(folder).problems[0]
    with pytest.raises(PluginError, match=r"importlib\.metadata\.version"):
        home.harness.plugins.install(folder)
    (folder / "made/__init__.py").write_text(
        f"try: {line}\nexcept ImportError: pass\nfrom hookspecs import *{tool('go', '1')}"
    )
    assert home.load(folder).fault is None
