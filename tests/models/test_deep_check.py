import pytest

from fault_server import status
from harness_core.models.probes import small_model
from strict_services import SERVICES
from wire_formats import Said

CALL = Said(calls=[("c1", "open_box", '{"number": 7}')], thought="Hm.")
GOOD = [CALL, Said("Marzipan."), Said("It was marzipan."), Said("Red."), Said("397", thought="391, so...")]


def outcomes(home, server, *acts):
    server.play(*acts)
    [view] = home.harness.accounts.check(f"strict {server.server_port}", deep=True, model=server.service.model)
    return view, [probe.outcome for probe in view.probes]


@pytest.mark.parametrize("name", SERVICES)
def test_every_service_takes_the_five_requests(home, strict, name):
    server = strict(name)
    view, found = outcomes(home, server, *GOOD)
    asked = [seen for seen in server.seen if seen.path != "/api/show"]
    assert (server.refusals, view.health, len(asked)) == ([], "ok", 5)
    assert found == ["ok"] * 4 + ["ok" if server.service.thinks_in else "unclear"]
    assert not home.harness.sessions.list()


def test_what_does_not_work_is_named_from_the_command_line(home, strict):
    server = strict("anthropic")
    server.play(*GOOD[:2], Said("No idea."), status(400, "Images are off for this team."), GOOD[-1])
    shown = home.cli("accounts", "check", f"strict {server.server_port}", "--deep", expect=1).stdout
    assert "anthropic:claude-haiku-4-5" in shown and "Images are off for this team." in shown and "No idea." in shown


def test_a_model_that_calls_no_tool_still_has_the_rest_tried(home, strict):
    found = outcomes(home, strict("groq"), Said("I cannot."), Said("Seven."), *GOOD[3:])[1]
    assert found == ["failed", "skipped", "ok", "ok", "ok"]


def test_a_rejected_key_costs_one_request(home, strict):
    server = strict("groq")
    view, found = outcomes(home, server, status(401))
    assert (view.health, found, len(server.seen)) == ("rejected", ["failed"] + ["skipped"] * 4, 1)


def test_a_small_model_that_chats_is_chosen():
    assert small_model(["text-embedding-3-small", "gpt-5", "gpt-4o-mini-tts", "gpt-5-mini"]) == "gpt-5-mini"
    assert small_model(["whisper-1"]) is None
