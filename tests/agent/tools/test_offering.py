from harness_core.testing.script import call


def test_a_tool_that_cannot_work_is_not_offered(home, monkeypatch):
    monkeypatch.delenv("BRAVE_API_KEY", raising=False)
    assert "api_key" in home.result_of(
        call("web_search", query="x"), allow=["web_search"], deny=["write", "bash(rm:*)"]
    )
    assert not {"web_search", "ask_user", "write", "skill"} & set(home.offered()) and "bash" in home.offered()
    home.harness.plugins.configure("web", {"api_key": "key-0123456789"})
    home.run(interactive=True)
    assert {"web_search", "ask_user", "write"} <= set(home.offered())
