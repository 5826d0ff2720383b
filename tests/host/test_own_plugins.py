"""The harness's own plugins are described once, and imported only when they are called."""

import json
import subprocess
import sys

from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.in_process import own_plugins
from harness_core.plugins.plugin import Description, Plugin
from harness_core.testing.script import call
from support import wait_until_settled


def test_a_later_process_offers_and_guards_the_same(home):
    def turn():
        home.server.script.play(call("bash", command="true", unconfined=True), lambda result: result)
        return home.cli("run", "go", "--allow", "bash").stdout, home.json("prompt", "show")

    first = turn()
    cache = home.harness.roots.state / "cache/own-registrations.json"
    assert "coding" in json.loads(cache.read_text())["plugins"]
    assert "would run unconfined" in first[0]
    assert turn() == first
    cache.write_text("{")
    assert turn() == first


def test_one_that_is_never_called_is_not_imported(home):
    code = "import sys, harness_core\nwith harness_core.Harness() as h: h.sessions.run('go')\nprint(*sys.modules)"
    first, second = (subprocess.check_output([sys.executable, "-c", code], text=True).split() for _ in range(2))
    assert "plugins_builtin.tasks" in first
    assert "plugins_builtin.tasks" not in second
    assert {"importlib_metadata", "tomllib", "harness_core.plugins.reader"}.isdisjoint(second)


def test_manifests_are_parsed_again_when_one_changes_or_comes_or_goes(tmp_path):
    def titles(*names):
        plugins = own_plugins(tmp_path, {tmp_path / name: list for name in names})
        return [plugin.description.title for plugin in plugins if plugin.path.parent == tmp_path]

    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "harness.toml").write_text(f'title = "{name}"')
    wait_until_settled(tmp_path)
    assert titles("one") == titles("one") == ["one"]
    assert (tmp_path / "cache/own-plugins.json").exists()
    assert titles("one", "two") == ["one", "two"]
    (tmp_path / "two/harness.toml").write_text('title = "new"')
    assert titles("one", "two") == ["one", "new"]
    assert titles("two") == ["new"]


def test_a_change_of_files_or_settings_describes_it_again(home, tmp_path):
    (folder := tmp_path / "own").mkdir()
    plugin = Plugin(Description("own"), "builtin", folder, objects=list)

    def is_known(**settings):
        imports = []
        home.reopen()
        home.part(PluginHost).in_process.new_runtime(plugin, settings, lambda: imports.append(1) or [])
        return not imports

    (folder / "tools.py").write_text("one")
    assert [is_known(), is_known()] == [False, True]
    (folder / "tools.py").write_text("other")
    assert [is_known(), is_known(), is_known(limit=1)] == [False, True, False]
