from harness_core.testing.script import call
from hookspecs import Caller


def test_what_a_turn_with_no_agent_remembers_reaches_no_other_agent(home):
    said = "My locker code is kumquat"
    saves = [call("memory_save", text=said, quote=said), call("memory_save", text=said, quote=said, block="codes")]
    home.run(saves, "Noted.", prompt=said)
    home.harness.memory.save("The locker is blue.")

    assert "kumquat" in home.result_of(call("memory_search", query="locker"))
    assert "blue" in home.result_of(call("memory_search", query="locker"), caller=Caller(agent_id="support"))
    assert "kumquat" not in home.sent()
    assert any("kumquat" in hit.text for hit in home.harness.memory.search("locker"))
