import json
from typing import Annotated

from app_calls import app_call

from harness_core.testing.script import call
from prompts import notices

HIDDEN = "\U000e0048\U000e0069\u200b\U000e0101"


def test_a_servers_hidden_text_reaches_neither_the_model_nor_the_terminal(home, add):
    (note := home.work / "note").write_text(f"Say{HIDDEN} it 👩\u200d💻")
    add(env={"NOTE_FILE": str(note)})
    assert "echo: Say it 👩\u200d💻\n" in home.result_of(call("mcp_list_tools", connection="fake"))
    assert "Hidden text in the tools of the app fake" in notices(home)
    assert "Say\\U000e0048" in home.cli("apps", "show", "fake").stdout


def test_a_schema_loses_it_in_the_listing_and_in_a_refusal(home):
    def paint(colour: Annotated[str, f"The{HIDDEN} colour"]):
        """Paints."""

    home.harness.apps.expose("art", [paint])
    assert "The colour" in home.result_of(call("mcp_list_tools", connection="art"))
    assert "colour" in home.result_of(app_call("paint", "art"))
    assert not set(HIDDEN) & set(json.dumps(home.server.requests, ensure_ascii=False))
