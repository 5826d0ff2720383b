import pytest
from bundles import claude

from harness_core.errors import NotFound, Refused
from harness_core.plugins.plugin import Permissions
from harness_core.testing.script import call

READER = """
@hookimpl
def register_tools(register):
    def peek(path: str): return open(path).read()
    def dial():
        import socket
        socket.socket().close()
        return "opened"
    register(peek), register(dial)
"""


def test_a_declared_permission_really_goes_and_a_grant_brings_it_back(home):
    home.plugin("p", READER, manifest="[permissions]\nnetwork = true")

    def dial():
        return home.result_of(call("dial"), allow=["dial"], session_id="s")

    assert dial() == "opened"
    shown = home.json("plugins", "revoke", "p", "network=true")
    assert (shown["permissions"], shown["revoked"]) == ({}, {"network": True})
    assert dial() != "opened"
    home.cli("plugins", "revoke", "p")
    assert "Revoked by you: network" in home.cli("plugins", "trust", "p", "--yes").stdout
    assert dial() != "opened"
    home.cli("plugins", "grant", "p", "network=true")
    assert dial() == "opened"


def test_a_declared_path_goes_however_it_is_written(home):
    (home.work / "notes").mkdir()
    (note := home.work / "notes/a").write_text("text")
    home.plugin("p", READER, manifest="[permissions]\nread = ['notes/']")
    assert home.result_of(call("peek", path=str(note)), allow=["peek"]) == "text"
    home.cli("plugins", "revoke", "p", f"read={note.parent}")
    assert "denied" in home.result_of(call("peek", path=str(note)), allow=["peek"])


@pytest.mark.parametrize(
    ("less", "error"),
    [
        (Permissions(exec=True, network=True), NotFound),
        (Permissions(workspace="write"), NotFound),
        (Permissions(read=("notes/a",)), Refused),
        (Permissions(env=("AWS_KEY",)), Refused),
    ],
)
def test_revoking_what_would_not_go_fails_and_changes_nothing(home, less, error):
    declared = "[permissions]\nnetwork = true\nworkspace = 'read'\nwrite = ['notes']\nenv = ['AWS_*']"
    before = home.plugin("p", READER, manifest=declared).permissions
    with pytest.raises(error):
        home.harness.plugins.revoke("p", less)
    assert home.harness.plugins.show("p").permissions == before


@pytest.mark.parametrize("permission", ["read=nowhere", "write=nowhere", "read=/dev", "write=/proc"])
def test_a_grant_that_would_give_nothing_fails(home, permission):
    home.plugin("p", READER)
    home.cli("plugins", "grant", "p", permission, expect=1)
    assert home.harness.plugins.show("p").grants == Permissions()


def test_trust_attach_and_retry_fail_for_a_plugin_that_cannot_load(home):
    home.harness.plugins.install(home.project("p", "import missing_module"))
    for words in (["trust", "p", "--yes"], ["attach", "p"], ["retry", "p"]):
        assert "missing_module" in home.cli("plugins", *words, expect=1).stderr


def test_a_plugin_of_which_nothing_can_run_is_not_active(home):
    home.plugin("empty", "")
    home.plugin("off", READER)
    home.activate(claude(home, "servers", {".lsp.json": {}}))
    home.harness.plugins.detach("off:tool:peek")
    assert home.harness.plugins.show("off").obstacle is None
    home.harness.plugins.detach("off:tool:dial")
    rows = [row for row in home.cli("plugins", "list").stdout.splitlines() if row.startswith(("empty", "off", "serv"))]
    assert ["idle" in row for row in rows] == [True] * 3


def test_each_repository_has_its_own_log_and_last_error(home):
    for name in ("one", "two"):
        (folder := home.folder / name / ".harness/extensions").mkdir(parents=True)
        (folder / "x.py").write_text(f"print('from {name}', flush=True)\nraise ValueError('broken in {name}')")
    plugins = home.harness.plugins
    one, two = home.folder / "one", home.folder / "two"
    assert "broken in one" in plugins.trust("workspace", plugins.review("workspace", cwd=one).hash, cwd=one).last_error
    other = plugins.show("workspace", cwd=two)
    assert (other.log, other.last_error, other.traceback) == ("", None, None)
    plugins.trust("workspace", other.hash, cwd=two)
    assert plugins.show("workspace", cwd=one).log.strip() == "from one"


def test_a_sync_conflict_copy_is_no_rule(home):
    (folder := home.data / "registry/rules").mkdir(parents=True)
    for name in ("style.md", "style.sync-conflict-20260101-101010-ABCDEFG.md"):
        (folder / name).write_text("Be brief.")
    yours = home.harness.plugins.show("yours")
    assert [item.name for item in yours.contributions] == ["style"]
    assert "conflict copy" in yours.problems[0]


def test_a_tool_that_waits_for_a_variable_is_offered_once_that_is_granted(home, monkeypatch):
    monkeypatch.setenv("TRACKER", "1")
    code = "@hookimpl\ndef register_tools(register):\n    if os.getenv('TRACKER'): register(lambda: 1, name='t')"
    home.plugin("p", code)
    assert [item.name for item in home.harness.plugins.grant("p", Permissions(env=("TRACKER",))).contributions] == ["t"]


def test_permissions_may_be_given_as_lists(home):
    plugins, id = home.harness.plugins, home.plugin("p", "").id
    plugins.grant(id, Permissions(network=["a.example"], env=["A"]))
    assert plugins.grant(id, Permissions(network=["b.example"], env=["B"])).grants.network == ("a.example", "b.example")
    assert plugins.revoke(id, Permissions(env=["A"])).grants.env == ("B",)
