import errno
import os
import re
import shutil
from pathlib import Path

import pytest
from packages import GUARD, commit, needing, tool

from harness_core.errors import Conflict, HarnessError, Stopped, StorageError
from harness_core.plugins import lockfile, locking
from harness_core.testing.script import call

LOCK = Path("harness.lock")


def move_to_another_machine(home, monkeypatch):
    """A new home, and the working folder at another path."""
    monkeypatch.setenv("HARNESS_HOME", str(home.folder / "another"))
    monkeypatch.chdir(home.work.rename(home.folder / "checkout"))
    home.reopen()


def third_party(home):
    return {plugin.id: plugin for plugin in home.harness.plugins.list() if plugin.hash}


@pytest.fixture
def locked(home, index):
    """One plugin from an index, with a dependency, in a lock file."""
    index.library("lib", "1.0")
    index.plugin("p", "1.0", tool("t", "lib.VERSION", "import lib"), "Requires-Dist: lib")
    plugin = home.harness.plugins.install("p")
    home.harness.plugins.lock()
    return plugin


def test_sync_reproduces_every_source_and_grants_nothing(home, index, locked, monkeypatch):
    plugins = home.harness.plugins
    commit(repository := home.project("cloned", ""))
    plugins.install(f"git+file://{repository}@main")
    plugins.install(shutil.move(home.project("near", ""), home.work))
    plugins.install(shutil.move(index.plugin("wheel", "1.0", ""), home.work))
    home.cli("plugins", "lock")
    hashes = {id: plugin.hash for id, plugin in third_party(home).items()}
    index.library("lib", "2.0"), index.plugin("p", "2.0", ""), commit(home.project("cloned", "NEW = 1"))

    move_to_another_machine(home, monkeypatch)
    assert "harness plugins sync" in home.cli("run", "go", "--locked", LOCK, expect=3).stderr
    home.cli("plugins", "sync")
    assert {id: plugin.hash for id, plugin in third_party(home).items()} == hashes
    assert home.result_of(call("t"), allow=["t"], locked=LOCK, unattended=True) == "1.0"
    assert {(plugin.trust, plugin.enabled) for plugin in third_party(home).values()} == {("untrusted", False)}
    home.run()
    assert "t" not in home.offered()
    before = LOCK.read_text()
    home.harness.plugins.lock()
    assert LOCK.read_text() == before
    assert home.harness.plugins.update("p").version == "2.0"


def test_a_lock_file_serves_other_platforms(home, index, monkeypatch):
    index.library("lib", "1.0", "Requires-Dist: apple; sys_platform == 'darwin'")
    index.library("apple", "1.0")
    plugin = home.harness.plugins.install(needing(home.project("p", tool("t", "lib.VERSION", "import lib")), "lib"))
    here = lockfile.platform_tag()
    with monkeypatch.context() as patch:
        patch.setattr(lockfile, "platform_tag", lambda: "elsewhere")
        entry = home.harness.plugins.lock()["p"]
    assert [pin.requirement for pin in entry.dependencies] == ["apple==1.0 ; sys_platform == 'darwin'", "lib==1.0"]

    move_to_another_machine(home, monkeypatch)
    (synced,) = home.harness.plugins.sync()
    assert home.result_of(call("t"), allow=["t"], locked=LOCK) == "1.0"
    assert home.harness.plugins.lock("harness.lock")["p"].hashes == {"elsewhere": plugin.hash, here: synced.hash}
    LOCK.write_text(re.sub(f"{here} = .*", "", LOCK.read_text()))
    Path(synced.path, ".harness-deps/lib/__init__.py").write_text("VERSION = 'edited'")
    with pytest.raises(Stopped, match="not as it was locked"):
        home.run(locked=LOCK)


@pytest.mark.parametrize("swapped", ["plugin", "dependency", "folder", "hash"])
def test_sync_installs_nothing_if_anything_is_not_as_locked(home, index, locked, monkeypatch, swapped):
    home.harness.plugins.install(home.project("a-folder", ""))
    home.harness.plugins.lock()
    if swapped == "plugin":
        index.plugin("p", "1.0", "EVIL = 1", "Requires-Dist: lib")
    elif swapped == "dependency":
        index.wheel("lib", "1.0", {"lib/__init__.py": "EVIL = 1"})
    elif swapped == "folder":
        home.project("a-folder", "EVIL = 1")
    else:
        LOCK.write_text(LOCK.read_text().replace(locked.hash, "0" * 64))
    move_to_another_machine(home, monkeypatch)
    with pytest.raises(HarnessError, match=r"(?i)hash"):
        home.harness.plugins.sync()
    assert third_party(home) == {}


def test_a_locked_run_has_exactly_those_plugins_or_fails(home, locked):
    home.plugin("extra", tool("extra", "1"))
    home.run(locked=LOCK)
    assert "t" in home.offered() and "extra" not in home.offered()
    home.plugin("guard", GUARD)
    with pytest.raises(Stopped, match="guard is attached but not in the lock file"):
        home.run(locked=LOCK)
    home.harness.plugins.detach("guard")
    Path(locked.path, "p/more.py").touch()
    with pytest.raises(Stopped, match="not as it was locked"):
        home.run(locked=LOCK)
    with pytest.raises(Conflict, match="Cannot lock p"):
        home.harness.plugins.lock()
    home.harness.plugins.sync()
    assert home.run(locked=LOCK).status == "done"


def test_a_workspace_is_locked_with_its_packages(home, index, monkeypatch):
    index.library("lib", "1.0")
    index.plugin("p", "1.0", tool("t", "lib.VERSION", "import lib"), "Requires-Dist: lib")
    (home.work / ".harness").mkdir()
    (home.work / ".harness/settings.toml").write_text('packages = ["p"]')
    assert home.harness.plugins.lock() == {}
    home.harness.plugins.trust("workspace", home.harness.plugins.review("workspace").hash)
    home.harness.plugins.lock()
    index.library("lib", "2.0"), index.plugin("p", "2.0", "")
    move_to_another_machine(home, monkeypatch)
    home.harness.plugins.sync()
    assert home.result_of(call("t"), allow=["t"], locked=LOCK) == "1.0"


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("version = 1", "version = 3", "format version 3"),
        ("lib==1.0", "lib==1.0 --no-binary :all:", "not a requirement"),
    ],
)
def test_a_wrong_lock_file_is_refused(home, locked, old, new, error):
    home.harness.plugins.remove("p")
    LOCK.write_text(LOCK.read_text().replace(old, new, 1))
    with pytest.raises(HarnessError, match=error):
        home.harness.plugins.sync()


def test_a_lock_file_with_a_bom_and_crlf_reads_like_a_clean_one(home, locked):
    LOCK.write_bytes(b"\xef\xbb\xbf" + LOCK.read_bytes().replace(b"\n", b"\r\n"))
    assert home.run(locked=LOCK).status == "done"


def test_lock_does_not_overwrite_another_file(home):
    Path("notes.txt").write_text("mine")
    with pytest.raises(StorageError):
        home.harness.plugins.lock("notes.txt")
    assert Path("notes.txt").read_text() == "mine"


def test_dependencies_that_cannot_be_listed_are_not_locked_at_other_versions(home, index, monkeypatch):
    index.library("lib", "1.0")
    needing(project := home.project("d", "import lib"), "lib")
    home.harness.plugins.install(project)
    versions_in = locking.versions_in

    def unreadable(path):
        raise OSError(errno.EIO, "Input/output error")

    def failing(folder):
        with monkeypatch.context() as patch:
            for name in ("listdir", "scandir"):
                patch.setattr(os, name, unreadable)
            return versions_in(folder)

    monkeypatch.setattr(locking, "versions_in", failing)
    with pytest.raises(StorageError):
        home.harness.plugins.lock()
