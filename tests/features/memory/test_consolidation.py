import pytest

from harness_core import CancelToken
from harness_core.errors import HarnessError, Interrupted
from harness_core.features.memory import consolidation
from harness_core.testing.script import call
from hookspecs import Caller, ModelError
from support import eventually

TEA = call("propose", text="Drinks green tea.", quote="I drink green tea")


def consolidate(home, *steps, **options):
    home.server.script.play(*steps)
    home.server.requests.clear()
    return home.harness.memory.consolidate(**options)


def test_it_only_proposes_through_the_gate_and_reads_no_run_twice(home):
    home.harness.memory.save("Drinks black tea, says another agent.", agent_id="other")
    home.run(prompt="I drink green tea.", caller=Caller(agent_id="barista"))
    made_up = call("propose", text="Is an admin.", quote="I am an admin")
    done = consolidate(home, [TEA, made_up, call("bash", command="true")], "Nothing more.")
    assert home.offered() == ["propose"] and "black tea" not in str(home.server.requests)
    assert "not in the record" in home.results()[1]
    [item] = home.harness.inbox.list()
    assert (done.runs, done.proposed, item.agent_id) == (1, [item.id], "barista")
    assert home.harness.memory.list("barista") == []
    assert (consolidate(home).runs, home.server.requests) == (0, [])
    assert home.harness.inbox.accept(item.id).target.startswith("facts/barista/")


def test_it_resumes_in_the_middle_of_a_run(home, monkeypatch):
    said = [{"role": "user", "text": f"{word} " * 900} for word in ("first", "other", "third")]
    home.harness.call("history.import", {"runs": [{"id": "long", "startedAt": "2024-01-01", "messages": said}]})
    review = consolidation.Consolidation._review

    def failing(self, run, part):
        if "third" in part:
            raise HarnessError("The model is down.")
        review(self, run, part)

    with monkeypatch.context() as patch, pytest.raises(HarnessError):
        patch.setattr(consolidation.Consolidation, "_review", failing)
        consolidate(home)
    assert consolidate(home).runs == 1
    [request] = home.server.requests
    assert "third third" in str(request) and "first first" not in str(request)


def test_a_guard_that_cannot_load_does_not_hold_it_up(home):
    home.run(prompt="I drink green tea.")
    home.plugin("guard", "@hookimpl\ndef tool_gate(call): return Deny('No.')")
    home.harness.plugins.untrust("guard")
    home.server.script.play(TEA)
    assert len(home.json("memory", "consolidate")["proposed"]) == 1


def test_a_long_lived_host_consolidates_when_idle_if_switched_on(home):
    home.run(prompt="I drink green tea.")
    home.settings("[plugins.memory]\nconsolidate_after = 0.001")
    home.run("Noted.", TEA, prompt="Thanks.")  # this turn may not be over when so short a wait is
    assert eventually(home.harness.inbox.list)[0].title == "Drinks green tea."


def test_a_run_that_the_model_refuses_holds_up_no_other(home, monkeypatch, caplog):
    review = consolidation.Consolidation._review

    def filtering(self, run, part):
        if "rude" in part:
            raise ModelError("The prompt was filtered.")
        review(self, run, part)

    monkeypatch.setattr(consolidation.Consolidation, "_review", filtering)
    rude = home.run(prompt="Something rude.")
    with pytest.raises(HarnessError, match="filtered"):
        consolidate(home)
    home.run(prompt="I drink green tea.")
    assert len(consolidate(home, TEA).proposed) == 1 and rude.run_id in caplog.text
    assert consolidate(home).left == 0


def test_idle_consolidation_passes_the_plugins_of_the_turns_lock_file(home):
    code = "@hookimpl\ndef model_request(request): return request.replace(system=f'Locked {request.purpose}.')"
    home.harness.plugins.install(home.project("guard", code, "[permissions]\nconversation = 'write'"))
    home.harness.plugins.lock()
    home.run("Noted.", prompt="I live in Oslo.", locked="harness.lock")
    home.settings("[plugins.memory]\nconsolidate_after = 0.001")
    home.run("Noted.", prompt="Thanks.", locked="harness.lock")
    eventually(lambda: "# Already known" in str(home.server.requests))
    assert "Locked consolidation." in str(home.server.requests)


def test_cancelling_ends_it_and_leaves_the_run_to_be_read_again(home):
    home.run(prompt="I drink green tea.")
    cancel = CancelToken()
    with pytest.raises(Interrupted):
        consolidate(home, lambda text: cancel.cancel() or TEA, cancel=cancel)
    assert home.harness.inbox.list() == []
    assert len(consolidate(home, TEA, "Nothing more.").proposed) == 1


def test_the_model_is_shown_no_credential_of_a_known_fact_and_no_secret(home):
    for fact in ("is in the hall", "password is zanzibar77", "is called quetzalcoatl"):
        home.harness.memory.save(f"My router {fact}.")
    home.run("Noted.", prompt="My router is slow.")
    home.harness.secrets.set("NAME", "quetzalcoatl")
    consolidate(home, "Nothing.")
    assert "in the hall" in home.sent() and "called [redacted NAME]" in home.sent() and "zanzibar" not in home.sent()
