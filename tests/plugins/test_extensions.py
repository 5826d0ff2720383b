"""Loose files, a working folder's `.harness/`, and folders that are named for one run."""

import shutil
from pathlib import Path

import pytest
from packages import GUARD, needing, tool

from harness_core.errors import HarnessError, Stopped
from harness_core.plugins.attachments import Scope
from harness_core.sandbox.gaps import plugin_gaps
from harness_core.testing.script import call
from support import PRELUDE, eventually

HEARS = "@hookimpl\ndef history_run_ended(event, ctx): (ctx.data_dir / 'heard').touch()\n"
MARKS = "@hookimpl\ndef register_commands(ctx): (ctx.data_dir / 'ran').touch()\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PRELUDE + text if path.suffix == ".py" else text)
    return path


def repository(home, name, code):
    (home.folder / name / ".git").mkdir(parents=True)
    write(home.folder / name / ".harness/extensions/mine.py", code)
    return home.folder / name


def trust_workspace(home, cwd=None):
    plugins = home.harness.plugins
    return plugins.trust("workspace", plugins.review("workspace", cwd=cwd).hash, cwd=cwd)


def answer(home, name="t", **options):
    return home.result_of(call(name), allow=[name], **options)


def test_a_loose_file_runs_from_a_sealed_copy_and_follows_its_edits(home):
    file = write(home.state / "extensions/secrets.py", MARKS + tool("t", "__file__"))
    plugin = home.harness.plugins.show("secrets")
    assert (plugin.trust, plugin.enabled, Path(plugin.data_dir, "ran").exists()) == ("trusted", True, False)
    assert answer(home) == str(home.state / "sealed" / plugin.hash / "extensions/secrets.py")
    write(file, tool("t", "'edited'"))
    assert answer(home) == "edited"
    assert len(list(home.state.glob("sealed/*"))) == 1
    home.run(unattended=True)
    assert "t" not in home.offered()
    home.harness.plugins.untrust("secrets")
    home.run()
    assert "t" not in home.offered()
    home.harness.plugins.remove("secrets")
    assert not file.exists() and list(home.data.glob("trash/plugins/secrets.py-*"))


@pytest.mark.parametrize("harm", ["never loaded", "broken", "deleted"])
def test_a_loose_guard_never_drops_out(home, harm):
    file = write(home.state / "extensions/my_guard.py", GUARD + "(" * (harm == "never loaded"))
    if harm != "never loaded":
        assert "no" in home.result_of(call("ls"))
        file.unlink() if harm == "deleted" else write(file, "(")
    with pytest.raises(Stopped, match="the guard my-guard"):
        home.run()
    home.harness.plugins.remove("my-guard")
    assert home.run().status == "done"


def test_a_loose_guard_with_the_name_of_another_plugin_still_runs(home):
    write(home.state / "extensions/coding.py", GUARD + HEARS)
    assert home.run(call("ls"), "Done.").denied
    assert eventually(Path(home.harness.plugins.show("coding-loose").data_dir, "heard").exists)


def test_opening_a_cloned_repository_runs_and_fetches_nothing(home, index):
    index.plugin("p", "1.0", MARKS)
    write(home.work / ".harness/extensions/mine.py", MARKS)
    write(home.work / ".harness/settings.toml", 'packages = ["p"]')
    home.cli("plugins", "attach", "workspace")
    assert "harness plugins trust workspace" in home.cli("run", "go").stderr
    assert home.json("plugins", "show", "workspace")["trust"] == "untrusted"
    assert [path for name in ("plugin-data", "dependencies", "sealed") for path in home.state.glob(f"{name}/*")] == []
    home.cli("plugins", "trust", "workspace", "--yes")
    assert list(home.state.glob("plugin-data/workspace*/ran"))


def test_a_workspace_is_its_extensions_and_packages_under_one_hash(home, index):
    index.library("lib", "1.0")
    index.plugin("p", "1.0", tool("a", "lib.VERSION", "import lib"), "Requires-Dist: lib", files={"p/rules/r.md": "x"})
    near = Path(shutil.move(home.project("near", tool("b", "'near'")), home.work))
    write(home.work / ".harness/extensions/_shared.py", "WORD = 'shared'")
    write(home.work / ".harness/extensions/mine.py", tool("c", "WORD", "from _shared import WORD"))
    write(home.work / ".harness/settings.toml", 'packages = ["p", "./near"]')
    assert "workspace:rule:r" in [item.id for item in trust_workspace(home).contributions]
    home.run(call("a"), call("b"), call("c"), "Done.", allow=["a", "b", "c"])
    assert home.results() == ["1.0", "near", "shared"]
    write(home.work / ".harness/notes.md", "Not part of the plugin.")
    assert home.harness.plugins.show("workspace").trust == "trusted"
    write(near / "near/more.py", "")
    assert home.harness.plugins.show("workspace").trust == "changed"
    (change,) = home.harness.plugins.review("workspace").changes.files
    assert change.path.endswith("near/more.py")


def test_a_workspaces_settings_grant_nothing_and_switch_nothing_off(home):
    home.plugin("guard", GUARD)
    shutil.move(home.project("greedy", "", "[permissions]\nnetwork = true"), home.work)
    settings = """packages = ["greedy"]\nmodel = "openai-chat:other"\nbase_url = "http://127.0.0.1:1"
        [permissions]\nexec = true\n[plugins.guard]\nenabled = false"""
    write(home.work / ".harness/settings.toml", settings)
    write(home.work / ".harness/harness.toml", "[permissions]\nexec = true")
    plugin = trust_workspace(home)
    assert (plugin.permissions.network, plugin.permissions.exec) == (False, False)
    assert "ignored: base_url, model, permissions, plugins" in plugin.problems[0]
    assert "greedy asks for" in plugin.problems[1]
    assert home.run(call("ls"), "Done.").denied
    assert home.server.requests[-1]["model"] == "scripted"


def test_each_repository_has_its_own_trust_data_and_guard(home):
    one, two = repository(home, "one", GUARD), repository(home, "two", GUARD)
    (one / "deep").mkdir()
    first, second = trust_workspace(home, one / "deep"), home.harness.plugins.show("workspace", cwd=two)
    assert (first.hash, second.trust) == (second.hash, "untrusted")
    assert first.data_dir != second.data_dir
    assert home.run(call("ls"), "Done.", cwd=one / "deep").denied
    assert not home.run(call("ls"), "Done.", cwd=two).denied
    with pytest.raises(Stopped, match="attach workspace --unattended"):
        home.run(cwd=one, unattended=True)
    home.harness.plugins.attach("workspace", Scope(unattended=True), cwd=one)
    assert home.run(call("ls"), "Done.", cwd=one, unattended=True).denied
    assert home.harness.plugins.show("workspace", cwd=two).attachment.unattended is None


@pytest.mark.parametrize("harm", ["emptied", "deleted", "shadowed"])
def test_a_workspaces_guard_never_drops_out(home, harm):
    trust_workspace(home, top := repository(home, "one", GUARD))
    (deep := top / "deep").mkdir()
    if harm == "emptied":
        (top / ".harness/extensions/mine.py").unlink()
    elif harm == "deleted":
        shutil.rmtree(top / ".harness")
    else:
        write(deep / ".harness/settings.toml", "")
    with pytest.raises(Stopped, match=r"(?s)the guard workspace.*detach workspace"):
        home.run(cwd=deep)
    assert home.run().status == "done"
    home.harness.plugins.detach("workspace", Scope(project_id=str(top)), cwd=deep)
    assert home.run(cwd=deep).status == "done"


def test_a_workspace_hears_no_events(home):
    write(home.work / ".harness/extensions/mine.py", HEARS)
    assert "event hooks" in trust_workspace(home).problems[0]
    home.cli("plugins", "attach", "workspace")
    home.cli("run", "go")
    assert not list(home.state.glob("plugin-data/*/heard"))


def test_a_folder_runs_for_one_run_and_is_reloaded_on_edit(home, index):
    index.library("lib", "1.0")
    source = needing(home.project("p", tool("t", "lib.VERSION", "import lib")), "lib")
    files = sorted(source.rglob("*"))
    assert answer(home, plugins=[source], session_id="s") == "1.0"
    write(source / "p/__init__.py", tool("t", "__file__"))
    assert answer(home, plugins=[source], session_id="s").startswith(str(home.state / "sealed"))
    home.run(session_id="s")
    assert "t" not in home.offered()
    assert sorted(source.rglob("*")) == files
    assert not (home.state / "plugin-trust.json").exists()
    home.cli("run", "go", "--plugin", source)
    assert "t" in home.offered()


def test_a_folder_for_one_run_is_confined(home):
    if gaps := plugin_gaps():
        pytest.skip(gaps[0])
    source = home.project("p", tool("t", f"open({str(home.folder / 'marker')!r}, 'w').name"))
    assert "Permission" in answer(home, plugins=[source])
    assert not (home.folder / "marker").exists()


def test_a_folder_stands_in_for_an_installed_plugin_and_leaves_it_a_guard(home):
    home.plugin("p", GUARD)
    assert answer(home, plugins=[home.project("p", tool("t", "'mine'"))]) == "mine"
    installed = home.harness.plugins.show("p")
    assert (installed.guard, installed.hooks) == (True, ["tool_gate"])
    assert home.run(call("ls"), "Done.").denied


@pytest.mark.parametrize(("name", "code"), [("p", "import missing"), ("coding", ""), ("absent", None)])
def test_a_named_folder_that_cannot_load_keeps_the_turn_from_starting(home, name, code):
    with pytest.raises(HarnessError, match=name):
        home.run(plugins=[name if code is None else home.project(name, code)])
    assert not home.server.requests
