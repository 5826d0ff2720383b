import json
import subprocess
import sys
from typing import Annotated

import pytest

from harness_core import Caller, Harness
from harness_core.errors import NotFound, Refused, UsageError
from harness_core.testing.script import call


def lookup_order(number: Annotated[int, "The order's number"]) -> dict:
    """Find an order."""
    return {"number": number, "place": "depot"}


def test_an_application_provides_picks_and_gates_tools(home):
    home.harness.sessions.provide(lambda session: [lookup_order] if session.caller.agent_id == "support" else [])
    options = {"caller": Caller(agent_id="support"), "tools": ["lookup_order", "read"]}
    assert home.result_of(call("lookup_order", number=7), **options) == '{"number":7,"place":"depot"}'
    assert home.offered() == ["lookup_order", "read"]
    schema = home.server.requests[-1]["tools"][0]["function"]
    assert schema["parameters"]["properties"] == {"number": {"type": "integer", "description": "The order's number"}}
    assert home.run(call("lookup_order", number=7), "Done.", gated=["lookup_order"], **options).denied
    home.run()
    assert "lookup_order" not in home.offered()


def test_two_harnesses_share_nothing(home, tmp_path):
    home.harness.plugins.attach("output-trim")
    with Harness(tmp_path / "d", tmp_path / "s") as other:
        assert not other.plugins.show("output-trim").enabled
    assert (tmp_path / "s").stat().st_mode & 0o777 == 0o700


def test_the_table_speaks_camel_case_and_checks_parameters(home):
    shown = home.harness.call("plugins.attach", {"id": "output-trim", "scope": {"agentId": "a"}})
    assert shown["attachment"]["agents"] == {"a": True}
    with pytest.raises(UsageError, match="agent_id"):
        home.harness.call("plugins.attach", {"id": "output-trim", "scope": {"agent_id": "a"}})
    with pytest.raises(NotFound, match=r"Did you mean 'plugins\.list'"):
        home.harness.call("plugins.lst")


def test_every_method_has_a_description_and_a_schema(home):
    methods = json.loads(home.cli("call", "harness.methods", "-", input="{}").stdout)
    assert {"sessions.run", "plugins.trust"} <= {method["name"] for method in methods}
    assert all(method["description"] and method["params"]["type"] == "object" for method in methods)


def test_importing_the_package_loads_nothing():
    code = "import sys, harness_core; print([m for m in sys.modules if m.startswith(('harness_core.', 'hookspecs'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_managing_plugins_loads_neither_the_agent_nor_the_features(home):
    code = "import sys, harness_core\nwith harness_core.Harness() as h: h.plugins.list()\nprint(*sys.modules)"
    for _ in range(2):  # the first learns what the harness's own plugins register
        loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "harness_core.plugins.registry" in loaded
    assert not {"harness_core.agent.turn", "harness_core.features.memory.hooks"} & set(loaded)


def test_a_harness_that_was_closed_before_any_use_starts_no_turn(home):
    with Harness() as harness:
        pass
    with pytest.raises(Refused, match="closed"):
        harness.sessions.run("go")
