import shutil
from pathlib import Path

import pytest

from harness_core.errors import Conflict, NotFound, UsageError
from harness_core.testing.script import call

SETTINGS = """
[settings.count]
type = "integer"
default = 3
[settings.names]
type = "list"
[settings.loud]
type = "boolean"
default = false
[settings.token]
type = "secret"
"""
ECHO = """
@hookimpl
def register_tools(register, ctx):
    register(lambda ctx: dict(ctx.settings), name="echo", description=f"Up to {ctx.settings['count']}")
"""


def test_a_new_plugin_is_neither_trusted_nor_attached(home):
    shown = home.json("plugins", "install", home.project("My_Plugin", ""))
    assert (shown["id"], shown["trust"], shown["enabled"], shown["lastError"]) == (
        "my-plugin",
        "untrusted",
        False,
        None,
    )


def test_a_distribution_on_the_path_is_not_a_plugin(home, monkeypatch):
    (info := home.folder / "site/stray-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: stray\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[harness.plugins]\nstray = stray\n")
    monkeypatch.setenv("PYTHONPATH", str(info.parent))
    assert "stray" not in [plugin["id"] for plugin in home.json("plugins", "list")]


@pytest.mark.parametrize(
    ("file", "text", "problem"),
    [
        ("pyproject.toml", "[project", "pyproject.toml"),
        ("pyproject.toml", '[project]\nname = "../x"', "not a valid name"),
        ("pyproject.toml", '[project]\nname = "bad"\nentry-points."harness.plugins".x = "not valid!"', "entry point"),
        ("bad/harness.toml", "[permissions]\nnetwrk = true", "netwrk"),
        ("bad/harness.toml", "required = 'always'", "required"),
        ("bad/harness.toml", "[settings.n]\ntype = 'integer'\ndefault = 'x'", "wrong default"),
        ("bad/harness.toml", "[settings.size]\ntype = 'int'", "setting size. Use one of: string, integer"),
    ],
)
def test_a_broken_plugin_is_one_row_with_a_problem(home, file, text, problem):
    folder = shutil.copytree(home.project("bad", ""), home.data / "plugins/bad")
    (folder / file).write_text(text)
    assert problem in {plugin.id: plugin for plugin in home.harness.plugins.list()}["bad"].problems[0]
    assert home.run().status == "done"
    home.harness.plugins.remove("bad")
    assert len(list(home.data.glob("trash/plugins/*/pyproject.toml"))) == 1


def test_src_layout_with_a_bom_and_crlf_reads_like_a_clean_one(home):
    source = home.project("p", "", "title = 'Mine'\n", {"skills/pdf/SKILL.md": "x", "rules/tone.md": "x"})
    (source / "src").mkdir()
    (source / "p").rename(source / "src/p")
    for file in (source / "pyproject.toml", source / "src/p/harness.toml"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    plugin = home.activate(source)
    assert (plugin.title, plugin.problems) == ("Mine", [])
    assert [item.id for item in plugin.contributions] == ["p:skill:pdf", "p:rule:tone"]


def test_a_stranger_cannot_take_a_built_in_id(home):
    with pytest.raises(Conflict):
        home.harness.plugins.install(home.project("coding", ""))


def test_a_removed_plugin_leaves_no_trust_or_attachment(home):
    path = home.plugin("p", "").path
    home.harness.plugins.remove("p")
    assert not Path(path).exists()
    again = home.harness.plugins.install(home.folder / "sources/p")
    assert (again.trust, again.enabled) == ("untrusted", False)


def test_settings_are_typed_and_secrets_stay_out_of_the_data_root(home):
    home.plugin("p", ECHO, SETTINGS)
    home.settings("# mine\nhook_timeout = 20\n")
    home.cli("plugins", "configure", "p", "count=5", "names=a, b", "loud=Yes", "token=hunter2")
    assert "hunter2" not in home.stored_text() + home.cli("plugins", "show", "p", "--json").stdout
    assert (home.data / "config/settings.toml").read_text().startswith("# mine")
    told = '{"count":5,"names":["a","b"],"loud":true,"token":"[redacted token]"}'
    assert home.result_of(call("echo"), allow=["echo"]) == told
    assert "Up to 5" in str(home.server.requests[-1]["tools"])


@pytest.mark.parametrize("is_a_plugin", [False, True])
def test_a_table_of_settings_under_a_misspelt_id_is_pointed_out(home, is_a_plugin):
    for id in ("notes", "notse")[: 1 + is_a_plugin]:
        home.harness.plugins.install(home.project(id, ""))
    home.settings("[plugins.notse]")
    assert ("write [plugins.notes]" in str(home.harness.plugins.show("notes").problems)) != is_a_plugin


def test_a_wrong_setting_changes_nothing(home):
    home.plugin("p", ECHO, SETTINGS)
    with pytest.raises(UsageError, match="integer"):
        home.harness.plugins.configure("p", {"loud": True, "count": "many"})
    with pytest.raises(NotFound, match="Did you mean 'count'"):
        home.harness.plugins.configure("p", {"cont": 1})
    assert home.harness.plugins.show("p").settings["loud"].value is False
