"""Files that are damaged, hostile or cannot be written."""

import errno
import json
import os
import subprocess
import sys

import pytest

from harness_core.errors import HarnessError, PluginError, StorageError
from harness_core.storage.text import read_toml
from harness_core.testing.script import call
from systems import on

GUARD = "@hookimpl\ndef tool_gate(call):\n    return Deny('No.') if call.args['path'] == 'guarded' else None"
DAMAGES = (b"", b'{"version": 1, "', b"{}", b'{"version": 2}', b'{"version": 1, "misspelt": {}}', None)


@pytest.mark.parametrize(
    "name", ["state/plugin-trust.json", "state/approvals.json", "data/config/plugin-attachments.json"]
)
def test_a_damaged_control_file_is_named_and_kept_and_permits_nothing(home, name):
    home.plugin("guard", GUARD)
    home.harness.approvals.add("write(denied)", "deny")
    path, writes = home.data.parent / name, [call("write", path=path, content="") for path in ("guarded", "denied")]
    for damage in DAMAGES:
        path.unlink()
        path.mkdir() if damage is None else path.write_bytes(damage)
        try:
            error = home.run(writes, "Done.", allow=["write"]).error
        except HarnessError as raised:
            error = str(raised)
        assert str(path) in error
        assert not list(home.work.iterdir())
        assert damage is None or path.read_bytes() == damage


def test_a_cache_that_cannot_be_written_fails_no_turn(home):
    for name in ("accounts/health.json", "cache/prices.json"):
        (home.state / name).mkdir(parents=True)
    assert home.run("Fine.").answer == "Fine."


def test_a_damaged_transcript_or_project_list_is_told_once_without_a_traceback(home):
    home.cli("run", "go", "--session", "one")
    (home.data / "sessions/one/transcript.jsonl").write_text("{}\n")
    (home.data / "projects.json").write_text("{")
    said = home.cli("run", "go", "--session", "one").stderr
    assert said.count("transcript.jsonl is damaged") == 1
    assert "projects.json is damaged" in home.cli("call", "directory.name", '{"kind": "project", "id": "a"}').stderr


def test_a_wiki_change_that_a_full_disk_cuts_short_is_finished_later(home, monkeypatch):
    def full(source, target, replace=os.replace):
        if str(target).endswith("page.md"):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    home.harness.wiki.save("page.md", "one")
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="The change is recorded"):
        patch.setattr(os, "replace", full)
        home.harness.wiki.save("page.md", "two", 1)
    page = home.harness.wiki.get("page.md")
    assert (page.body, page.revision) == ("two", 2)


@pytest.mark.parametrize("form", ["{}a = 1", "[{}a]", "[[ {}a ]]", "b = {{c = 1, {}a = 1}}"])
@pytest.mark.parametrize("part", ["a.", '"\\"" . ', "'a'."])
def test_a_toml_key_that_would_exhaust_the_parser_is_refused(tmp_path, form, part):
    (path := tmp_path / "pyproject.toml").write_text(form.format(part * 20))
    assert read_toml(path, dict, PluginError)
    path.write_text(form.format(part * 21))
    with pytest.raises(PluginError, match="more than 20 dots"):
        read_toml(path, dict, PluginError)


def test_an_ignore_pattern_cannot_hang_the_harness(home):
    files = {".gitignore": "report.[0-9]*.[0-9]*.[0-9]*.[0-9]*.json\n[z-a]", "report.1.2.3.4.json": "", "a" * 200: ""}
    folder = home.project("slow", "", files=files)
    assert "report" not in home.result_of(call("find"), cwd=folder)
    (folder / ".gitignore").write_text("*a" * 30 + "*[bc]")
    assert home.harness.plugins.install(folder).id == "slow"


def test_a_source_that_holds_the_state_folder_is_not_installed(home):
    folder = home.project("nest", "")
    roots = "--data", folder / "home/data", "--state", folder / "home/state"
    home.cli(*roots, "secrets", "set", "TOKEN", input="a-secret-value")
    assert "holds the state folder" in home.cli(*roots, "plugins", "install", folder, expect=1).stderr
    (folder / ".gitignore").write_text("home/")
    home.cli(*roots, "plugins", "install", folder)


@pytest.mark.parametrize("pattern", ["[z-a]", "*a" * 30 + "*[bc]"], ids=["malformed", "backtracking"])
def test_a_pattern_in_a_manifest_cannot_break_the_listing(home, pattern):
    (folder := home.data / "plugins/package").mkdir(parents=True)
    (folder / "package.json").write_text(json.dumps({"name": "package", "pi": {"prompts": [pattern, "*.md"]}}))
    (folder / f"{'a' * 200}.md").write_text("Text.")
    assert len(home.harness.plugins.show("package").contributions) == 1


@pytest.mark.parametrize("line", ['requires-python = ">={}"', 'dependencies = ["pluggy>={}"]'])
def test_an_endless_version_is_a_fault_of_its_plugin(home, line):
    path = home.project("long", "") / "pyproject.toml"
    path.write_text(path.read_text().replace("version", line.format("1" * 5000) + "\nversion"))
    with pytest.raises(PluginError, match="is not a"):
        home.harness.plugins.install(path.parent)


def test_a_plugin_cannot_store_a_state_too_deep_to_read(home):
    home.plugin("deep", "@hookimpl\ndef tool_gate(call, ctx):\n    ctx.state['a'] = eval('[' * 150 + ']' * 150)")
    assert "refused" in home.result_of(call("ls"))
    assert "nests more than 100 deep" in home.harness.plugins.show("deep").last_error


@pytest.mark.parametrize("name", ["state/installed", "state/running", "data/plugins"])
def test_a_file_in_the_place_of_a_folder_is_named(home, name):
    (home.data.parent / name).touch()
    with pytest.raises(StorageError, match=f"{name}: Not a directory"):
        home.run()


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows no such name")
def test_a_plugin_folder_whose_name_is_not_utf8_is_named(home):
    (home.data / "plugins/caf\udce9").mkdir(parents=True)
    with pytest.raises(StorageError, match="Rename it"):
        home.harness.plugins.list()


@pytest.mark.parametrize(
    "name", ["config/settings.toml", "config/plugin-attachments.json", "sessions/s/messages.jsonl"]
)
def test_a_pipe_in_the_place_of_a_file_is_not_waited_on(home, name):
    (home.data / name).parent.mkdir(parents=True)
    os.mkfifo(home.data / name)
    with pytest.raises(StorageError, match=f"{name}: it is not a regular file"):
        home.run(session_id="s")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a user namespace")
def test_a_folder_that_cannot_be_entered_is_named_and_not_taken_for_empty(home):
    home.harness.plugins.detach("web")
    (home.data / "config").chmod(0)
    program = "from harness_core import Harness; Harness().plugins.list()"
    done = subprocess.run([*on("bubblewrap, not root"), sys.executable, "-c", program], capture_output=True, text=True)
    (home.data / "config").chmod(0o700)
    assert f"StorageError: Cannot use {home.data}/config/" in done.stderr
