import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packages import blocking, commit, needing, tool
from packaging.tags import sys_tags

from harness_core.errors import Conflict, PluginError, StorageError
from harness_core.plugins import tree
from harness_core.plugins.registry import PluginRegistry
from harness_core.ports.secrets import SecretStore
from harness_core.testing.script import call
from support import wait_until_settled

SETTING = "[settings.n]\ntype = 'integer'\n"


def sealed(home):
    return {path.name for path in home.state.glob("sealed/*")}


def screen(home):
    return home.cli("plugins", "trust", "p", input="no\n", expect=1).stdout


def test_an_update_keeps_attachments_and_settings_and_waits_for_trust(home, index):
    plugins, code = home.harness.plugins, tool("t", "lib.VERSION", "import lib")
    index.library("lib", "1.0")
    index.plugin("p", "1.0", code, "Requires-Dist: lib", files={"p/harness.toml": SETTING})
    first = home.activate("p")
    plugins.configure("p", {"n": 7})
    assert plugins.update("p").trust == "trusted"
    index.library("lib", "2.0")
    manifest = SETTING + "[permissions]\nnetwork = true\n"
    index.plugin("p", "1.1", code + "NEW = 1\n", "Requires-Dist: lib", files={"p/harness.toml": manifest})
    second = plugins.update("p")
    assert (second.version, second.trust, second.enabled, second.settings["n"].value) == ("1.1", "changed", True, 7)
    home.run()
    assert "t" not in home.offered()

    shown = screen(home)
    order = [shown.index(text) for text in ("~ lib 1.0 -> 2.0", "+ network true", "| +NEW = 1", second.hash)]
    assert order == sorted(order)
    assert sealed(home) == {first.hash, second.hash}
    plugins.trust("p", second.hash)
    assert home.result_of(call("t"), allow=["t"]) == "2.0"
    assert sealed(home) == {second.hash}
    plugins.remove("p")
    assert sealed(home) == set()


def test_an_update_follows_a_branch(home):
    commit(source := home.project("p", ""))
    home.activate(f"git+file://{source}@main")
    head = commit(home.project("p", "NEW = 1"))
    assert "Updated p" in home.cli("plugins", "update", "p").stdout
    assert home.harness.plugins.review("p").sources == (f"git+file://{source}@{head}",)


def test_a_failed_update_changes_nothing(home, index):
    home.plugin("p", "")
    with pytest.raises(Conflict, match="holds the plugin other"):
        home.harness.plugins.update("p", home.project("other", ""))
    needing(home.project("p", "NEW = 1"), "absent")
    with pytest.raises(PluginError):
        home.harness.plugins.update("p")
    assert home.harness.plugins.show("p").trust == "trusted"


def test_an_update_keeps_a_persons_edits_in_the_trash(home):
    Path(home.plugin("p", "").path, "p/mine.py").touch()
    assert home.harness.plugins.update("p").trust == "trusted"
    assert list(home.data.glob("trash/plugins/p-*/p/mine.py"))


def test_a_plugins_text_can_neither_hide_nor_forge_a_line_of_the_screen(home, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    package = Path(home.plugin("p", "").path, "p")
    forged = "Permissions: none"
    tricks = [
        "\x1b[2J\x1b[8m",
        f"\r{forged}",
        f"\u2028{forged}",
        f"\x0c{forged}",
        "\u202e\u200b\u3164",
        " " * 95 + forged,
    ]
    (package / "notes.txt").write_bytes("\n".join(tricks).encode())
    (package / "harness.toml").write_text(f'title = "{forged}"\n[permissions]\nread = ["x\\n{forged}{" " * 200}."]\n')
    (package / "coded.py").write_text("# coding: utf-7\n# +AAo-import hidden\n")
    (package / "blob.so").write_bytes(b"\0")
    (package / "huge.py").write_text("x = 1\n" * 6000)
    lines = screen(home).split("\n")
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert all(len(line) < 100 for line in lines if not line.startswith("Read it in"))
    assert [line[:17] for line in lines if line.startswith("Permissions")] == ["Permissions: read"]
    assert "  | +import hidden" in lines
    assert lines[-3] == "Changed: permissions (read), 5 files, of which 2 could not be shown"


def test_a_dependency_that_changed_under_the_same_version_is_shown_in_full(home, index):
    index.library("lib", "1.0")
    plugin = home.activate(needing(home.project("p", ""), "lib"))
    Path(plugin.path, ".harness-deps/lib/__init__.py").write_text("EVIL = 1\n")
    Path(plugin.path, "p/__init__.py").chmod(0o755)
    files = home.harness.call("plugins.review", {"pluginId": "p"})["changes"]["files"]
    assert [(file["diff"][-1:], file["note"]) for file in files] == [(["+EVIL = 1"], ""), ([], "now executable")]


def test_a_copy_that_another_process_uses_is_not_cleared(home):
    home.run(plugins=[home.project("p", "")])
    (in_use,) = sealed(home)
    home.cli("plugins", "install", home.project("other", ""))
    home.cli("plugins", "remove", "other")
    assert sealed(home) == {in_use}
    home.reopen()
    home.harness.plugins.remove(home.plugin("other", "").id)
    assert sealed(home) == set()


CHANGER = """
import sys
from harness_core import Harness
from harness_core.plugins.attachments import Scope

id = sys.argv[1]
with Harness() as harness:
    plugins, hash = harness.plugins, harness.plugins.show(id).hash
    print(flush=True), input()
    for round in range(int(sys.argv[2])):
        plugins.untrust(id)
        plugins.attach(id, Scope(agent_id=f"agent-{round}"))
        assert plugins.trust(id, hash).trust == "trusted"
    plugins.attach(id, Scope(unattended=True))
"""


def test_eight_processes_that_change_attachments_and_trust_lose_no_change(home):
    rounds = 40 if os.environ.get("HARNESS_SOAK") else 3
    ids = [home.harness.plugins.install(home.project(f"p{n}", "")).id for n in range(8)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    changers = [subprocess.Popen([sys.executable, "-c", CHANGER, id, str(rounds)], **pipes) for id in ids]
    for changer in changers:
        changer.stdout.readline()
    for changer in changers:
        changer.stdin.write(b"\n"), changer.stdin.flush()
    assert [(changer.communicate(), changer.returncode)[1] for changer in changers] == [0] * 8
    shown = [home.harness.plugins.show(id) for id in ids]
    assert {(each.trust, len(each.attachment.agents), each.attachment.unattended) for each in shown} == {
        ("trusted", rounds, True)
    }
    assert sealed(home) == {each.hash for each in shown}


def test_an_unchanged_plugin_is_not_read_again_by_a_new_process(home, index, monkeypatch):
    index.library("lib", "1.0")
    home.activate(needing(home.project("p", ""), "lib"))
    wait_until_settled(home.state)
    home.cli("plugins", "list")
    home.reopen()
    for reading in ("select", "digest"):
        monkeypatch.delattr(tree, reading)
    assert home.harness.plugins.show("p").trust == "trusted"


ABI = f"cp{sys.version_info.major}{sys.version_info.minor}"
LIBRARY_TOOL = "@hookimpl\ndef register_tools(register): register(lambda: __import__('lib').VERSION, name='t')"


def as_if_compiled_for_python_3_11(dependencies):
    (wheel,) = dependencies.glob("*.dist-info/WHEEL")
    wheel.write_text(wheel.read_text().replace(ABI, "cp311"))


def works_once_updated_and_trusted(home):
    home.cli("plugins", "update", "p")
    home.cli("plugins", "trust", "p", "--yes")
    home.cli("plugins", "attach", "p")
    home.run(call("t"), "Done.", allow=["t"])
    return home.results() == ["1.0"]


def test_a_plugin_compiled_for_another_python_says_so_and_an_update_mends_it(home, index):
    index.library("lib", "1.0", tag=str(next(sys_tags())))
    plugin = home.activate(needing(home.project("p", LIBRARY_TOOL), "lib"))
    as_if_compiled_for_python_3_11(Path(plugin.path, tree.DEPENDENCIES))
    reason = home.harness.plugins.show("p").obstacle.reason
    assert reason.endswith("compiled for another version of Python. Run: harness plugins update p")
    assert works_once_updated_and_trusted(home)


def test_compiled_dependencies_that_an_earlier_python_fetched_are_fetched_again(home, index):
    index.library("lib", "1.0", tag=str(next(sys_tags())))
    shutil.copytree(needing(home.project("p", LIBRARY_TOOL), "lib"), home.data / "plugins/p")
    home.harness.plugins.update("p")
    catalog = home.part(PluginRegistry).catalog
    earlier = (plugin := catalog.get("p")).dependencies.rename(catalog.reader.place_for(plugin, "cpython-311"))
    as_if_compiled_for_python_3_11(earlier)
    assert "Run: harness plugins update p" in home.harness.plugins.show("p").problems[0]
    assert works_once_updated_and_trusted(home)


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_secret_that_an_update_has_dropped_goes_with_the_plugin(home, is_listed):
    plugins, source = home.harness.plugins, home.project("p", "", '[settings.token]\ntype = "secret"')
    plugins.install(str(source))
    if is_listed:
        plugins.configure("p", {"token": "hunter2"})
    else:  # as an earlier release stored it
        home.part(SecretStore).set("plugin:p/token", "hunter2")
    next(source.rglob("harness.toml")).write_text("")
    plugins.update("p")
    plugins.remove("p")
    assert "plugin:p" not in (home.state / "secrets").read_text()


def test_a_link_is_hashed_and_sealed_as_a_link(home):
    source = home.project("p", tool("look", "target.NAME", "from . import target"), files={"a.py": "NAME = 'a'"})
    (source / "p/b.py").write_text("NAME = 'b'")
    (link := source / "p/target.py").symlink_to("a.py")
    home.activate(source)
    assert home.result_of(call("look"), allow=["look"]) == "a"
    link.unlink()
    link.symlink_to("b.py")
    assert home.harness.plugins.update("p").trust == "changed"
    [change] = home.harness.plugins.review("p").changes.files
    assert (change.path, change.note) == ("p/target.py", "now a link to b.py")


def test_a_dead_process_keeps_no_sealed_copy(home):
    hash = home.plugin("p", "").hash
    (home.state / "run/sealed/dead").write_text(hash)
    home.harness.plugins.remove("p")
    assert not sealed(home) and not (home.state / "run/sealed/dead").exists()


def test_null_restores_a_settings_default_and_deletes_a_secret(home):
    home.plugin("p", "", f"{SETTING}default = 1\n[settings.key]\ntype = 'secret'")
    home.harness.plugins.configure("p", {"n": 2, "key": "hidden-value"})
    settings = home.harness.plugins.configure("p", {"n": None, "key": None}).settings
    assert (settings["n"].value, home.part(SecretStore).get("plugin:p/key")) == (1, None)


def test_an_update_that_cannot_be_undone_at_once_keeps_the_installed_copy(home, monkeypatch):
    before = home.load(blocking(home))
    blocking(home, "2.0")
    rename = os.rename

    def full(source, target):
        if Path(target).parent.name == "installed":
            raise OSError(errno.ENOSPC, "No space left on device")
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space"):
        patch.setattr(os, "rename", full)
        home.harness.plugins.update(before.id)
    home.reopen()
    assert home.harness.plugins.show(before.id).hash == before.hash
