import shutil

import pytest
from bundles import page, write
from packages import blocking, commit

from harness_core.errors import Refused, StorageError
from harness_core.plugins.tree import RECORD


def publish(home, version, **entry):
    folder = home.folder / "market"
    shutil.copytree(blocking(home, version), folder / "guard", dirs_exist_ok=True)
    listing = {"name": "shop", "plugins": [{"name": "acme-guard", "source": "./guard", **entry}]}
    commit(write(folder, {".claude-plugin/marketplace.json": listing}))
    return f"git+file://{folder}"


def test_outdated_installs_nothing_and_update_all_goes_on_past_a_failure(home, index):
    plugins = home.harness.plugins
    index.plugin("p", "1.0", ""), index.plugin("same", "1.0", "")
    for source in ("p", "same", home.project("edited", ""), gone := home.project("gone", "")):
        plugins.install(source)
    assert "up to date" in home.cli("plugins", "outdated").stdout
    index.plugin("p", "2.0", ""), home.project("edited", "NEW = 1"), shutil.rmtree(gone)
    found = home.json("plugins", "outdated", expect=1)
    assert [(one["id"], one["latest"]) for one in found] == [("edited", "1.0"), ("gone", None), ("p", "2.0")]
    assert plugins.show("p").version == "1.0"
    done = home.cli("plugins", "update", "--all", expect=1)
    assert "Updated p" in done.stdout and "Nothing is new for same" in done.stdout and "gone: " in done.stderr
    assert [one.id for one in plugins.outdated()] == ["gone"]
    for words in ((), ("p", "--all")):
        home.cli("plugins", "update", *words, expect=2)


@pytest.mark.parametrize("address", ["tips@shop", "marketplace:tips@../market"])
def test_an_update_comes_from_the_source_and_not_from_a_folder_of_that_name(home, monkeypatch, address):
    listing = {"name": "shop", "plugins": [{"name": "tips", "source": "./tips"}]}
    files = {".claude-plugin/marketplace.json": listing, "tips/SKILL.md": page("tips")}
    home.harness.marketplaces.add(write(home.folder / "market", files))
    before = home.harness.plugins.install(address).hash
    write(home.work / "market", {**files, "tips/SKILL.md": page("tips", "Planted.")})
    monkeypatch.chdir(write(home.work / "inner", {f"{address}/SKILL.md": page("tips", "Planted.")}))
    assert home.harness.plugins.outdated() == []
    assert home.harness.plugins.update("tips").hash == before


def test_updating_one_plugin_fetches_its_marketplace_again(home):
    home.harness.marketplaces.add(publish(home, "1.0"))
    home.harness.plugins.install("acme-guard@shop")
    publish(home, "1.1")
    assert home.harness.plugins.update("acme-guard").version == "1.1"
    shutil.rmtree(home.folder / "market")
    told = []
    assert home.harness.plugins.update("acme-guard", on_progress=told.append).version == "1.1"
    assert any("Cannot fetch the marketplace shop" in line for line in told)


def test_the_users_of_a_withdrawn_version_are_told(home):
    home.harness.marketplaces.add(publish(home, "1.0"))
    home.load("acme-guard@shop")
    publish(home, "1.1", withdrawn={"1.0": "It \x1b[2Jleaks."})
    told = home.cli("plugins", "marketplace", "update").stderr
    assert "acme-guard 1.0 was withdrawn" in told and "leaks" in told and "\x1b" not in told
    assert home.run().status == "done" and "was withdrawn" in str([event.body for event in home.events])
    for words in (("plugins", "list"), ("plugins", "outdated"), ("doctor",)):
        assert "withdrawn" in home.cli(*words).stdout
    home.cli("plugins", "update", "--all")
    assert home.harness.plugins.show("acme-guard").withdrawn is None


@pytest.mark.parametrize("withdrawn", [["v1.0"], "1.0", {"1.0": None}])
def test_a_withdrawn_version_does_not_install(home, withdrawn):
    home.harness.marketplaces.add(publish(home, "1.0", withdrawn=withdrawn))
    with pytest.raises(Refused, match="was withdrawn"):
        home.harness.plugins.install("acme-guard@shop")


def test_a_damaged_record_stops_no_other_plugin_and_an_update_from_a_source_mends_it(home):
    plugins = home.harness.plugins
    home.harness.marketplaces.add(publish(home, "1.0", withdrawn=["0.9"]))
    plugins.install("acme-guard@shop"), home.load(source := home.project("a", ""))
    (record := home.state / "installed/a" / RECORD).write_text("{")
    publish(home, "1.1")
    assert home.run().status == "done"
    assert [(one.latest, str(record) in str(one.error)) for one in plugins.outdated()] == [(None, True), ("1.1", False)]
    assert [one.changed for one in plugins.update_all()] == [False, True]
    plugins.update("a", source)
    assert plugins.outdated() == []


def test_withdrawals_that_cannot_be_read_refuse_an_install_and_stop_no_listing(home):
    home.harness.marketplaces.add(publish(home, "1.0", withdrawn=["1.0"]))
    home.harness.plugins.install(home.project("a", ""))
    (home.state / "withdrawn.json").write_text("{")
    with pytest.raises(StorageError, match=r"withdrawn\.json"):
        home.harness.plugins.install("acme-guard@shop")
    assert home.harness.plugins.show("a").withdrawn is None
