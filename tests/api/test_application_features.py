import json
import subprocess
import sys

import pytest

import harness_core
from harness_core import Caller, Harness, Launch, PluginDescriptor, Section, ToolGroup
from harness_core.errors import Conflict, NotFound, Refused, UsageError
from hookspecs import hookspec

LISTENER = """
@hookimpl
def order_shipped(event, ctx):
    with open(ctx.data_dir / "heard", "a") as file:
        print(event.id, event.name, event.caller.agent_id, event.payload["number"], file=file)
"""
ORDERS = PluginDescriptor("orders", "Orders", tools=["lookup"], sections=["policy"], tool_groups=["shop"], code="a.py")


class Specs:
    @hookspec
    def order_shipped(self, event):
        """An order has left."""


def lookup() -> str:
    """Find an order."""
    return "depot"


def test_a_harness_with_no_arguments_runs_a_turn(home, monkeypatch):
    monkeypatch.delenv("HARNESS_HOME")
    for name in ("HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(home.folder / name))
    with Harness() as harness:
        assert harness.sessions.run("go").answer == "Done."
        assert all(root.is_relative_to(home.folder) for root in harness.roots)


def test_the_exports_load_and_are_the_ones_that_type_checkers_see():
    homes = harness_core._HOMES
    assert sorted(harness_core.__all__) == sorted(name for names in homes.values() for name in names)
    assert all(getattr(harness_core, name).__name__ == name for name in harness_core.__all__)
    code = "import runpy, typing, harness_core as h; [getattr(h, n) for n in h.__all__]; typing.TYPE_CHECKING = True\n"
    code += "print(*sorted(set(h.__all__) - set(runpy.run_path(h.__file__))))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


@pytest.mark.parametrize("spec", ["order.shipped", Specs])
def test_a_third_party_receives_the_applications_events_in_order(home, spec):
    home.reopen(events=[spec])
    plugin = home.plugin("courier", LISTENER)
    assert home.json("plugins", "show", "courier")["problems"] == []
    assert home.harness.plugins.check(home.folder / "sources/courier").problems == []
    ids = [home.harness.events.emit("order.shipped", {"number": n}, caller=Caller("a")) for n in range(3)]
    assert home.run().status == "done"
    home.reopen()
    heard = (home.state / f"plugin-data/{plugin.id}/heard").read_text().splitlines()
    assert heard == [f"{id} order.shipped a {n}" for n, id in enumerate(ids)]


def test_a_hook_for_an_undeclared_event_is_an_error_until_it_is_declared(home):
    home.harness.events.declare(["order.shiped"])
    assert "Did you mean 'order_shiped'" in home.plugin("courier", LISTENER).obstacle.reason
    home.harness.call("events.declare", {"names": ["order.shipped"]})
    assert home.harness.plugins.show("courier").obstacle is None


def test_an_application_cannot_send_what_is_not_its_own_json_event(home):
    events = home.harness.events
    events.declare(["order.shipped"])
    with pytest.raises(UsageError, match="harness's own"):
        events.declare(["tool.gate"])
    with pytest.raises(NotFound):
        events.emit("memory.saved")
    for payload in (object(), "x" * (2 << 20)):
        with pytest.raises(UsageError, match="JSON"):
            events.emit("order.shipped", payload)


def test_a_descriptor_is_listed_claims_its_items_and_changes_no_turn(home):
    launch = Launch((Section("policy", "Be kind."),), tool_groups=(ToolGroup("shop", ("lookup",), "Look first."),))
    for descriptors in ([], [ORDERS]):
        home.reopen(descriptors=descriptors)
        home.harness.sessions.provide(lambda session: [lookup])
        home.run(launch=launch)
    assert home.server.requests[0] == home.server.requests[1]
    [shown] = [plugin for plugin in home.harness.call("plugins.list") if plugin["id"] == "orders"]
    assert [item["id"] for item in shown["contributions"]] == [
        "orders:tool:lookup",
        "orders:section:policy",
        "orders:toolGroup:shop",
    ]
    assert (shown["trust"], shown["enabled"], shown["descriptor"]["code"]) == ("builtin", True, "a.py")
    inventory = home.harness.plugins.inventory(launch=launch)
    [holding] = [holding for holding in inventory.plugins if holding.id == "orders"]
    assert {item.name for item in holding.items} == {"lookup", "policy", "shop"}


def test_only_the_application_switches_a_descriptor(home):
    plugins = home.harness.plugins
    home.harness.call("plugins.describe", {"descriptors": [{"id": "orders", "switchable": True, "enabled": False}]})
    assert not plugins.show("orders").enabled
    for refused in (plugins.attach, plugins.detach, lambda id: plugins.configure(id, {})):
        with pytest.raises(Refused, match="alone switches"):
            refused("orders")
    with pytest.raises(Conflict):
        plugins.describe([PluginDescriptor("coding")])
    with pytest.raises(UsageError, match="twice"):
        plugins.describe([ORDERS, ORDERS.replace(id="other")])


def test_a_descriptor_does_not_hide_a_guard_of_the_same_id(home):
    home.plugin("orders", "@hookimpl\ndef user_prompt(prompt):\n    return Deny('no')")
    home.reopen(descriptors=[ORDERS])
    assert home.run().status == "stopped"
    assert home.harness.plugins.show("orders").descriptor is None


def test_the_directory_names_an_agent_in_the_prompt_and_the_record(home):
    class Staff:
        def name(self, kind, id):
            return {"a1": "Ada\nLovelace"}[id]

    home.reopen(directory=Staff())
    run = home.run(caller=Caller("a1"))
    assert "You are Ada Lovelace" in home.sent()
    assert home.harness.history.show(run.run_id).run.caller.agent_name == "Ada Lovelace"
    assert home.run(caller=Caller("unknown")).status == "done"
    home.harness.call("directory.set", {"agents": {"a1": "Grace"}})
    home.run(caller=Caller("a1"))
    assert "You are Grace" in home.sent()


def test_the_default_directory_reads_the_applications_projects(home):
    (home.data / "projects.json").write_text(json.dumps({"projects": [{"id": "p1", "name": "Shop", "more": 1}]}))
    assert [home.harness.directory.name("project", id) for id in ("p1", "p2")] == ["Shop", "p2"]
