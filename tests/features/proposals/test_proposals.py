import os
import sys
import tomllib
from pathlib import Path

import pytest

from harness_core.errors import Conflict, NotFound, UsageError
from harness_core.testing.script import call
from hookspecs import hookimpl

CODE = """from hookspecs import hookimpl

@hookimpl
def memory_saved(event, ctx):
    with (ctx.data_dir / "heard.txt").open("a") as file:
        file.write(event.text)
"""


def propose(home, name="listener", description="Listens.", files=None):
    files = {"__init__.py": CODE} if files is None else files
    listed = [{"path": path, "content": content} for path, content in files.items()]
    return home.result_of(call("plugin_propose", name=name, description=description, files=listed))


def test_a_proposed_plugin_runs_only_once_accepted_trusted_and_attached(home):
    assert "Proposed" in propose(home) == propose(home)
    assert not (home.data / "plugins").exists()
    [item] = home.json("inbox", "list")
    assert "+def memory_saved(event, ctx):" in home.harness.inbox.show(item["id"]).diff
    assert "harness plugins trust listener" in home.cli("inbox", "accept", item["id"]).stdout
    plugin = home.harness.plugins.show("listener")
    assert (plugin.trust, plugin.enabled) == ("untrusted", False)
    home.cli("memory", "save", "Before trust.")
    home.harness.plugins.trust("listener", plugin.hash)
    home.cli("memory", "save", "Before attaching.")
    home.harness.plugins.attach("listener")
    home.cli("memory", "save", "Heard.")
    assert Path(plugin.data_dir, "heard.txt").read_text() == "Heard."
    with pytest.raises(NotFound):
        home.harness.inbox.accept(item["id"])


def test_the_project_file_is_ours(home):
    description = '"\n[build-system]\nbuild-backend = "mine"'
    propose(home, "My_Plugin", description, {"__init__.py": CODE, "pyproject.toml": "[build-system]"})
    home.harness.inbox.accept(home.harness.inbox.list()[0].id)
    [file] = (home.data / "plugins").rglob("pyproject.toml")
    assert (file.parent.name, list(tomllib.loads(file.read_text()))) == ("my-plugin", ["project"])


def test_bad_names_paths_and_sizes_make_no_item(home):
    for name in ("../up", "", "x" * 65, "json", "hookspecs", "coding", "a b"):
        assert "Proposed" not in propose(home, name)
    for path in ("../x.py", "/x.py", "a/../../x.py", ".gitignore", "x.pth", "a\\b", "__INIT__.py", "__init__.py/x"):
        assert "Proposed" not in propose(home, files={"__init__.py": "", path: ""})
    assert "__init__.py" in propose(home, files={"main.py": ""})
    assert "at most" in propose(home, files={"__init__.py": "#" * 600_000})
    assert home.harness.inbox.list() == []


def test_accepting_replaces_nothing_and_checks_the_item_again(home):
    propose(home)
    [item] = home.harness.inbox.list()
    (mine := home.data / "plugins/listener/mine.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(Conflict):
        home.harness.inbox.accept(item.id)
    assert list((home.data / "plugins").rglob("*")) == [mine.parent, mine]
    file = home.data / f"inbox/{item.id}.json"
    file.write_text(file.read_text().replace("__init__.py", "../../escape.py"))
    with pytest.raises(UsageError):
        home.harness.inbox.accept(item.id)


def test_accepting_again_clears_away_what_a_killed_attempt_left(home, monkeypatch):
    propose(home)
    [item] = home.harness.inbox.list()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("pathlib.Path.rename", lambda *_: sys.exit())
        patch.setattr("shutil.rmtree", lambda *_, **__: sys.exit())
        home.harness.inbox.accept(item.id)
    assert os.listdir(home.data / "plugins")
    home.harness.inbox.accept(item.id)
    assert os.listdir(home.data / "plugins") == ["listener"]


def test_events_follow_every_write_whoever_made_it(home):
    heard = []

    class Listener:
        @hookimpl
        def memory_saved(self, event):
            heard.append(("fact", event.text))

        @hookimpl
        def memory_block_changed(self, event):
            heard.append(("block", event.text))

        @hookimpl
        def wiki_page_saved(self, event):
            heard.append((event.path, event.revision, event.body))

    home.reopen(plugins=[Listener()])
    (home.work / "a.txt").write_text("Ships on Monday")
    by_tool = call("memory_save", text="Uses vim", quote="I use vim", block="tools")
    proposed = call("memory_save", text="Ships on Monday", quote="Ships on Monday")
    home.run(by_tool, call("read", path="a.txt"), proposed, "Done.", prompt="I use vim")
    home.harness.inbox.accept(home.harness.inbox.list()[0].id)
    home.harness.wiki.save("a", "one")
    home.harness.wiki.undo()
    home.reopen()
    assert heard == [("block", "Uses vim"), ("fact", "Ships on Monday"), ("a.md", 1, "one"), ("a.md", 2, None)]
