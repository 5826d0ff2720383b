import os
import py_compile
import shutil
from pathlib import Path

import pytest
from bundles import hook, hooked

from harness_core.errors import Conflict, PluginError, Stopped, StorageError
from harness_core.plugins import lockfile
from harness_core.plugins.plugin import PI_ENTRY, Description
from harness_core.plugins.powers import powers_beyond
from harness_core.plugins.trust import TrustFile
from harness_core.testing.script import call
from support import wait_until_settled

GUARD = "@hookimpl\ndef tool_gate(call): return Deny('no')"
TOOL = "@hookimpl\ndef register_tools(register): register(lambda: {}, name='t')"


def test_no_plugin_code_runs_before_trust(home):
    source = home.project("p", "@hookimpl\ndef register_tools(ctx): (ctx.data_dir / 'ran').touch()")
    (source / "setup.py").write_text(f"open({str(home.folder / 'built')!r}, 'w')")
    for words in (["install", source], ["list"], ["show", "p"], ["attach", "p"]):
        home.cli("plugins", *words)
    home.cli("plugins", "trust", "p", input="y\n", expect=1)
    assert "not trusted" in home.cli("run", "go").stderr
    marker = Path(home.json("plugins", "show", "p")["dataDir"], "ran")
    assert not marker.exists()
    home.cli("plugins", "trust", "p", input="yes\n")
    assert marker.exists()
    assert not (home.folder / "built").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_text(file.read_text() + " "),
        lambda file: file.chmod(0o755),
        lambda file: file.with_name("new.py").touch(),
        lambda file: file.with_name("harness.toml").write_text("[permissions]\nnetwork = true"),
    ],
)
def test_any_change_ends_trust_and_a_changed_guard_stops_the_turn(home, change):
    plugin = home.plugin("p", GUARD)
    wait_until_settled(home.state)
    assert home.run().status == "done"
    change(Path(plugin.path, "p/__init__.py"))
    assert home.harness.plugins.show("p").trust == "changed"
    with pytest.raises(Stopped, match=r"(?s)plugins trust p.*plugins detach p"):
        home.run()


def test_an_edit_that_keeps_size_and_time_is_noticed(home):
    file = Path(home.plugin("p", TOOL.format(1)).path, "p/__init__.py")
    wait_until_settled(home.state)
    home.harness.plugins.list()
    before = file.stat()
    file.write_text(file.read_text().replace("1", "2"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert home.json("plugins", "show", "p")["trust"] == "changed"


def test_what_changed_after_the_review_is_not_trusted(home):
    plugins = home.harness.plugins
    path = plugins.install(home.project("p", GUARD)).path
    shown = plugins.review("p").hash
    Path(path, "p/extra.py").touch()
    with pytest.raises(Conflict):
        plugins.trust("p", shown)
    assert plugins.show("p").trust == "untrusted"


def test_trust_follows_the_bytes_when_they_move(home):
    (folder := home.data / "plugins").mkdir()
    shutil.move(home.project("p", GUARD), folder / "here")
    home.harness.plugins.trust("p", home.harness.plugins.show("p").hash)
    (folder / "here").rename(folder / "there")
    assert home.harness.plugins.show("p").trust == "trusted"


def test_ignored_files_and_bytecode_neither_end_trust_nor_run(home):
    code = "try:\n    from p.local import X\nexcept ImportError:\n    X = 'sealed'\n" + TOOL.format("X")
    package = Path(home.plugin("p", code, files={".gitignore": "local.py"}).path, "p")
    (package / "local.py").write_text("X = 'ignored'")
    (stale := home.folder / "stale.py").write_text("raise SystemExit")
    cached = package / f"__pycache__/__init__.{os.sys.implementation.cache_tag}.pyc"
    py_compile.compile(stale, cached, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    assert home.result_of(call("t"), allow=["t"]) == "sealed"


def test_a_damaged_sealed_copy_never_runs(home):
    plugin = home.plugin("p", TOOL.format("'trusted'"))
    sealed = home.state / "sealed" / plugin.hash / "p/__init__.py"
    sealed.write_text(sealed.read_text().replace("trusted", "swapped"))
    assert home.result_of(call("t"), allow=["t"]) == "trusted"


def test_a_link_out_of_the_folder_is_refused(home):
    source = home.project("p", GUARD)
    (source / "p/leak").symlink_to("../../../work")
    with pytest.raises(PluginError, match="leads out"):
        home.harness.plugins.install(source)


@pytest.mark.parametrize("harm", ["untrust", "delete", "break", "import"])
def test_a_guard_that_cannot_load_stops_the_turn_until_it_is_detached(home, harm):
    path = home.plugin("p", GUARD + ("\nimport missing_module" if harm == "import" else "")).path
    if harm == "untrust":
        home.harness.plugins.untrust("p")
    elif harm == "delete":
        shutil.rmtree(path)
    elif harm == "break":
        Path(path, "pyproject.toml").write_text("[")
    assert "the guard p" in home.cli("run", "go", expect=3).stderr
    assert not home.server.requests
    home.harness.plugins.detach("p")
    assert home.run().status == "done"


def test_another_plugin_that_cannot_load_is_left_out_with_a_notice(home):
    assert "missing_module" in home.plugin("p", "import missing_module\n" + TOOL.format(1)).problems[0]
    assert "p is left out" in home.cli("run", "go").stderr


@pytest.mark.parametrize("file", ["state/plugin-trust.json", "data/config/plugin-attachments.json"])
def test_a_damaged_control_file_stops_the_turn(home, file):
    home.plugin("p", GUARD)
    (home.folder / "home" / file).write_text("{")
    with pytest.raises(StorageError, match="damaged"):
        home.run()


def test_untrusting_stops_a_plugin_in_the_middle_of_a_turn(home):
    home.plugin("p", TOOL.format("'ran'"))

    def untrust(event):
        if event.type == "tool.finished":
            home.harness.plugins.untrust("p")

    home.run(call("t"), call("t"), "Done.", allow=["t"], on_event=untrust)
    assert home.results()[0] == "ran"
    assert "no longer trusted" in home.results()[1]


def record_powers(home, powers):
    """Make the trust and the lock file of the plugin `kit` say that it was given these."""
    home.harness.plugins.lock()
    entry = lockfile.read(path := home.work / "harness.lock")["kit"]
    lockfile.write(path, {"kit": entry.replace(powers=powers)})
    with TrustFile(home.state).edit() as trust:
        trust.trusted["kit"] = trust.trusted["kit"].replace(powers=powers)


@pytest.mark.parametrize(
    ("hooks", "recorded", "more"),
    [
        ({"PostToolBatch": hook("true")}, None, "a command hook on PostToolBatch"),
        ({"Stop": hook("true")}, ("a command hook on Stop",), "the permission exec=True"),
    ],
)
def test_the_same_bytes_need_trust_again_when_they_would_be_given_more(home, hooks, recorded, more):
    hooked(home, PreToolUse=hook("true"), **hooks)
    record_powers(home, recorded)
    with pytest.raises(Stopped, match="not trusted with all that it now gets"):
        home.run()
    with pytest.raises(Stopped, match=f"more than when it was locked: .*{more}"):
        home.run(locked="harness.lock")
    review = home.harness.plugins.review("kit")
    assert review.trust == "changed" and more in review.new_powers
    home.harness.plugins.trust("kit", review.hash)
    home.harness.plugins.lock()
    assert home.run().status == home.run(locked="harness.lock").status == "done"


@pytest.mark.parametrize("options", [{}, {"locked": "harness.lock"}])
def test_hooks_of_format_version_1_stay_trusted_and_get_the_whole_transcript_once_trusted_again(home, options):
    plugin = hooked(home, Stop=hook('cat "$TMPDIR"/*/*.jsonl > "$CLAUDE_PLUGIN_DATA/seen"'))

    def seen():
        home.run(call("ls"), "An answer.", **options)
        return Path(plugin.data_dir, "seen").read_text()

    record_powers(home, None)
    assert "An answer." in (short := seen()) and "tool_result" not in short
    home.harness.plugins.lock() if options else home.harness.plugins.trust("kit", plugin.hash)
    assert "tool_result" in seen()


def test_the_name_of_a_file_cannot_pass_for_a_power_of_format_version_1():
    about = Description("kit", entries=(PI_ENTRY,), entry_arguments={"extensions": ["the MCP server .js"]})
    assert powers_beyond(None, about) == ["the MCP server .js among its extensions"]


def test_a_policy_trusts_only_the_powers_that_its_lock_file_records(home, monkeypatch):
    plugin = hooked(home, PostToolBatch=hook("true"))
    record_powers(home, None)
    (policy := home.folder / "policy.toml").write_text(f'required = ["kit"]\nlock = "{home.work}/harness.lock"')
    monkeypatch.setenv("HARNESS_POLICY", str(policy))
    with pytest.raises(Stopped, match="harness plugins trust kit"):
        home.run()
    home.harness.plugins.trust("kit", plugin.hash)
    assert home.run().status == "done"
