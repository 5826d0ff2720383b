import pytest

from harness_core.testing.script import call
from hookspecs import Deny, hookimpl

GUARD = "@hookimpl(tools=['ls'])\ndef tool_gate(call): return Deny('Guarded.')"


@pytest.mark.parametrize("id", ["modes", "nested-instructions", "sandbox", "subagent", "tasks"])
def test_a_guard_keeps_an_id_that_a_built_in_plugin_has_and_both_work(home, id):
    home.run("Done.")
    alone = home.server.requests[0]["tools"]
    home.plugin(id, GUARD)
    home.run(call("ls"), "Done.")
    assert "Guarded." in home.results()[0]
    assert home.server.requests[-1]["tools"] == alone
    assert home.harness.plugins.show(f"{id}-builtin").enabled
    home.harness.plugins.detach(id)
    home.harness.plugins.remove(id)
    assert home.harness.plugins.show(id).enabled


def test_so_does_an_applications(home):
    class Guard:
        @hookimpl
        def tool_gate(self, call):
            return Deny("Guarded.")

    home.reopen(plugins={"tasks": Guard()})
    home.run(call("ls"), "Done.")
    assert "Guarded." in home.results()[0]
