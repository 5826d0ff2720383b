import subprocess
import sys
import zipfile

import pytest
from bundles import claude, hook, page, write

from harness_core.errors import Conflict, UsageError
from harness_core.testing.kit import Kit
from harness_core.testing.script import call


@pytest.mark.parametrize("name", ["No_Force.Push", "json", "3d"])
def test_a_new_project_passes_the_check_whatever_its_name(home, name):
    findings = home.harness.plugins.check(home.harness.plugins.new(name).path)
    assert (findings.problems, findings.notes) == ([], [])


def test_new_overwrites_nothing_and_refuses_names_that_cannot_be_installed(home):
    write(home.work / "mine", {"notes.txt": ""})
    for name, error in (("mine", Conflict), ("coding", Conflict), ("two words", UsageError)):
        with pytest.raises(error):
            home.harness.plugins.new(name)
    assert [path.name for path in home.work.rglob("*")] == ["mine", "notes.txt"]


def test_check_finds_mistakes_without_running_the_code(home):
    code = """
        import requests
        from hookspecs import Allow
        open("ran", "w")
        @hookimpl
        def tool_gaet(call): ...
        class Hooks:
            @hookimpl(specname="memory.saved")
            def saved(self, evnt, extra=1): ...
        def turn_ended(turn): ...
        @hookimpl(tools=5)
        def tool_call(call): ...
    """
    files = {"broken.py": "def (", "skills/a/SKILL.md": "---\nname: a\n---", "skills/a/script.py": "import numpy"}
    told = home.cli("plugins", "check", home.project("bad", code, files=files), expect=1).stderr
    expected = ["imports requests", "no Allow", "mean 'tool_gate'", "mean 'event'", "no @hookimpl", "broken.py:1"]
    assert [text for text in (*expected, "no description", "never called for 5") if text not in told] == []
    assert "numpy" not in told and not list(home.folder.rglob("ran"))


def test_check_reads_a_repositorys_own_extensions_as_they_would_run(home):
    files = {"extensions/a.py": "from hookspecs import hookimpl\n@hookimpl\ndef tool_gaet(call): ..."}
    [problem] = home.harness.plugins.check(write(home.work / ".harness", files)).problems
    assert problem.startswith("extensions/a.py:3: There is no hook 'tool_gaet'")


def test_check_takes_other_formats(home):
    folder = claude(home, files={"skills/a/SKILL.md": page("a")}, hooks={"PreToolUs": [hook("true")]})
    assert home.harness.plugins.check(folder).problems == [
        "A PreToolUs hook does not run: that event is not supported."
    ]


HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
SETUPTOOLS = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'


@pytest.mark.parametrize(
    ("settings", "files", "is_whole"),
    [
        (HATCH, {}, True),
        (HATCH, {".gitignore": "harness.toml"}, False),
        (HATCH + '[tool.hatch.build.targets.wheel]\ninclude = ["*.py"]', {}, False),
        (SETUPTOOLS, {}, False),
        (SETUPTOOLS + '[tool.setuptools.package-data]\ndemo = ["**/*"]', {}, True),
        (SETUPTOOLS, {"MANIFEST.in": "recursive-include demo *.toml"}, True),
    ],
)
def test_check_foresees_whether_the_real_wheel_holds_the_manifest(home, settings, files, is_whole):
    folder = home.project("demo", "", manifest='title = "Demo"')
    write(folder, {"pyproject.toml": (folder / "pyproject.toml").read_text() + settings, **files})
    problems = home.harness.plugins.check(folder).problems
    subprocess.run([sys.executable, "-m", "uv", "build", "-q", "--wheel", "-p", sys.executable], cwd=folder, check=True)
    [wheel] = folder.glob("dist/*.whl")
    assert ("demo/harness.toml" in zipfile.ZipFile(wheel).namelist()) == is_whole
    assert [problem.partition(":")[0] for problem in problems] == ["Its wheel would not hold demo/harness.toml"][
        is_whole:
    ]


def test_the_fixture_costs_other_test_runs_none_of_the_harness():
    code = "import sys, harness_core.testing.fixture; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    ours = {name for name in loaded if name.startswith(("harness_core", "hookspecs", "msgspec"))}
    assert ours == {"harness_core", "harness_core.testing", "harness_core.testing.fixture"}


def test_the_fixture_fails_at_once_with_the_traceback_of_a_plugin_that_does_not_load(harness_kit, tmp_path):
    from harness_core.testing.projects import write_plugin

    with pytest.raises(AssertionError, match=r"(?s)failing to load.*line 1.*ZeroDivisionError"):
        harness_kit.load(write_plugin(tmp_path, "broken", "1 / 0"))


def test_check_names_a_manifest_or_a_permission_that_would_do_nothing(home):
    idle = home.project(
        "p",
        "@hookimpl\ndef turn_ended(): ...",
        '[permissions]\nread = ["$HOME/notes", "~/notes"]\nenv = ["A,B", "AWS_*"]',
    )
    path, name = home.harness.plugins.check(idle).problems[:2]
    assert "'$HOME/notes' gives nothing" in path and "'A,B'" in name
    (idle / "p/harness.toml").rename(idle / "p/Harness.toml")
    assert home.harness.plugins.check(idle).problems[0] == "p/Harness.toml is not read. Name it harness.toml."


@pytest.mark.parametrize(
    ("tools", "more", "told"),
    [
        (["shell"], "", "Write 'bash'"),
        (["wirte"], "", "Write 'write'"),
        (["shell", "Bash", "deploy"], "", None),
        (["shell"], "def shell(): ...", None),
    ],
)
def test_check_finds_a_hook_whose_tool_is_a_slip(home, tools, more, told):
    folder = home.project("p", f"@hookimpl(tools={tools})\ndef tool_gate(call): ...\n{more}")
    problems = home.harness.plugins.check(folder).problems
    assert [told in problem for problem in problems] == [True] if told else not problems


def test_a_step_that_is_a_function_can_make_calls_and_fail_the_test(harness_kit):
    def check(told):
        assert "b.txt" in told

    (harness_kit.work / "a.txt").write_text("Found.")
    harness_kit.run(call("ls", path=harness_kit.work), lambda told: call("read", path=told.strip()), "Done.")
    assert "Found." in harness_kit.results()[-1]
    with pytest.raises(AssertionError, match=r"b\.txt"):
        harness_kit.run(call("ls"), check, "Done.")
    with pytest.raises(TypeError, match="A step is"):
        harness_kit.run({"name": "ls"})


def test_the_kit_leaves_out_the_developers_own_skills(tmp_path, monkeypatch):
    write(tmp_path, {".agents/skills/okapi/SKILL.md": page("okapi")})
    monkeypatch.setenv("HOME", str(tmp_path))
    with Kit.opened(tmp_path, monkeypatch) as kit:
        kit.run()
        assert "okapi" not in kit.sent()
