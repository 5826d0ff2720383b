"""Facts arrive with the prompts that they bear on, give way to newer ones, and keep secrets to themselves."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.features.memory import recall
from harness_core.features.wiki import search
from harness_core.features.wiki.credentials import has_credential, without_credentials
from harness_core.storage.files import locked
from harness_core.testing.script import call
from hookspecs import Caller
from support import wait_until_settled

UV, TEA, ACME = "I always use uv, never pip.", "Dana takes her tea without milk.", "I work at Acme."
GLOBEX = "Since March I work at Globex."


def recalled(home, prompt, **options):
    """The texts of the facts that the person is told of, which the model must have been sent too."""
    home.events.clear()
    assert home.run(prompt=prompt, **options).status == "done"
    paths = [path for event in home.events if event.type == "memory.recalled" for path in event.data["paths"]]
    assert all(path in home.sent() for path in paths)
    texts = {fact.path: fact.text for fact in home.harness.memory.list()}
    return [texts[path] for path in paths]


def save(home, text, said=None, **args):
    return home.result_of(call("memory_save", text=text, quote=said or text, **args), prompt=said or text)


def test_only_what_bears_on_a_prompt_arrives(home):
    for text in (UV, TEA, ACME):
        home.harness.memory.save(text)
    home.harness.wiki.save("library/tea", "Green tea wants 80 degrees.")
    assert recalled(home, "Install the requests package.") == [UV]
    assert recalled(home, "Make some tea for the guests") == [TEA]
    assert recalled(home, "Where do I work?") == [ACME]
    for prompt in ("What is the capital of France?", "Why does this loop never work?", "Use a set. Take care.", "?"):
        assert recalled(home, prompt) == [] and "Recalled" not in home.sent()
    assert recalled(home, "Does this work?") == []
    assert f"Recalled: {TEA}" in home.cli("run", "Who is Dana?").stderr


def test_a_fact_arrives_once_and_changes_nothing_before_it(home):
    home.harness.memory.save(TEA)
    assert recalled(home, "Hello", session_id="s") == []
    before = home.server.requests[-1]["messages"]
    assert recalled(home, "Dana is here", session_id="s") == [TEA]
    assert home.server.requests[-1]["messages"][: len(before)] == before
    home.reopen()
    assert recalled(home, "Dana wants tea", session_id="s") == [] and home.sent().count(TEA) == 1


def test_the_budget_holds_and_can_be_none(home):
    for n in range(8):
        home.harness.memory.save(f"Kestrel {n} " + "flies far " * 200)
    assert len(recalled(home, "kestrel")) == 2 and home.sent().count("flies far") < 90
    home.cli("plugins", "configure", "memory", "recall=0")
    assert recalled(home, "kestrel") == []


def test_what_is_private_superseded_or_secret_stays_away(home):
    memory = home.harness.memory
    memory.save("Dana's salary is private.", agent_id="payroll")
    memory.save("Dana's password is hunter22.")
    memory.save("Dana drinks coffee.", supersedes=memory.save(TEA).path)
    assert recalled(home, "Dana", caller=Caller(agent_id="support")) == ["Dana drinks coffee."]


def test_a_recalled_fact_is_no_evidence(home):
    home.harness.memory.save(TEA)
    result = home.result_of(call("memory_save", text="Dana takes tea.", quote=TEA), prompt="Who is Dana?")
    assert "harness or a plugin added" in result


def test_tags_find_a_fact_and_are_not_shown(home):
    assert save(home, "I am allergic to peanuts.", tags="recipe, dinner").startswith("Saved")
    assert recalled(home, "Suggest a dinner") == ["I am allergic to peanuts."] and "recipe" not in home.sent()


def test_among_many_facts_a_change_is_still_noticed(home, monkeypatch):
    monkeypatch.setattr(search, "_MANY_FACTS", 0)
    file = home.data / "wiki" / home.harness.memory.save(TEA).path
    wait_until_settled(file.parent)
    assert recalled(home, "Dana") == [TEA]
    file.write_text("Grace drinks coffee.")
    assert recalled(home, "Dana") == []
    home.harness.memory.save(UV)
    assert recalled(home, "pip") == [UV]


def test_a_busy_index_does_not_hold_up_the_turn(home, monkeypatch):
    monkeypatch.setattr(recall, "_PATIENCE", 0)
    home.harness.memory.save(TEA)
    with locked(home.data / "index.sqlite"):
        assert recalled(home, "Dana") == []
    assert any("No facts were recalled" in event.data.get("message", "") for event in home.events)


def test_saving_shows_the_older_fact_and_the_newer_ranks_first(home):
    memory = home.harness.memory
    old, _ = memory.save(ACME), memory.save(TEA)
    told = save(home, GLOBEX)
    assert old.path in told and ACME in told and TEA not in told
    assert [hit.text for hit in memory.search("Where do I work?")] == [GLOBEX, ACME]
    assert memory.search("work", 1)[0].text == GLOBEX and memory.search("work at Acme")[0].text == ACME
    save(home, GLOBEX, replaces=old.path)
    assert [hit.text for hit in memory.search("work")] == [GLOBEX]


def test_a_secret_waits_for_the_person_and_names_no_file(home):
    assert "password or a key" in save(home, "My password is hunter22.")
    assert "password or a key" in save(home, "The token is abc123def.", block="notes")
    assert home.harness.memory.list() == home.harness.memory.blocks() == []
    for item in home.harness.inbox.list():
        home.harness.inbox.accept(item.id)
    home.harness.memory.save("Locker code is hunter22.")
    assert len(home.harness.memory.list()) == 2
    assert not [path for path in home.folder.rglob("*") if "hunter" in path.name]


def test_a_secret_in_the_quotation_is_left_out(home):
    assert save(home, "I like green tea.", "I like green tea, and my password is hunter22.").startswith("Saved")
    assert "hunter" not in home.harness.wiki.get(home.harness.memory.list()[0].path).body


SECRETS = {
    "My password is sunshine": "sunshine",
    "The wifi password for the office is correct horse battery.": "horse",
    "hunter2 is my GitHub password": "hunter2",
    "DB_PASSWORD=swordfish": "swordfish",
    "my PIN is 4821": "4821",
    "The door code is 4821#": "4821",
    "Log in with postgres://app:swordfish@db/main": "swordfish",
    "Use sk-" + "proj-Ab3dEf6hIj9k for staging": "Ab3d",
    "Use ghp" + "_a1B2c3D4e5F6g7H8": "a1B2",
    "AKIA" + "ABCDEFGHIJKLMNOP": "ABCD",
    "The Stripe key: 9f86d081884c7d659a2feaa0c55ad015": "9f86",
    "Staging takes q7Rt2LmX9vB4nK8sW3zY6pD1": "q7Rt",
    "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIE": "MIIE",
    "Mein Passwort ist Sonnenschein": "Sonnen",
    "The admin password for grafana has been set to blueberry": "blueberry",
    "I changed my wifi password to blueberry today": "blueberry",
    "The password's blueberry": "blueberry",
    "AWS secret wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY": "bPx",
    "My card number is 4111 2222 3333 4444": "4444",
}
HARMLESS = [
    "My passwords are kept in 1Password.",
    "The password is rotated every month.",
    "The API key is in the environment variable OPENAI_API_KEY.",
    "We pin dependencies, and the key idea is speed.",
    "The token limit is 128000.",
    "The password is set by the installer.",
    "The key is in /Users/dana/Documents/projects2/certificates/server",
    "Sign with an ed25519 key.",
    "The fix is commit 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b.",
    "Use AbstractSingletonProxyFactoryBean from sk-learn-examples.",
    "Tests must pass on python3.14.",
]


@pytest.mark.parametrize("text", [*SECRETS, *HARMLESS])
def test_what_looks_like_a_credential(text):
    assert has_credential(text) == (text in SECRETS)
    assert SECRETS[text] not in without_credentials(text) if text in SECRETS else without_credentials(text) == text


@given(st.sampled_from(list(SECRETS)), st.text(), st.text())
def test_no_other_line_hides_a_credential(secret, before, after):
    assert has_credential(f"{before}\n{secret}\n{after}")


def test_a_home_page_behind_a_link_stays_out_of_the_prompt(home):
    (home.data / "wiki").mkdir()
    (secret := home.work / "secret.md").write_text("zanzibar")
    (home.data / "wiki/home.md").symlink_to(secret)
    home.run("Done.")
    assert "zanzibar" not in home.sent() and any("symbolic link" in str(event.data) for event in home.events)


def test_hidden_text_in_a_fact_is_not_recalled(home):
    home.harness.memory.save(f"{TEA}\U000e0048\U000e0069")
    home.run(prompt="Who is Dana?")
    assert TEA in home.sent() and "\U000e0048" not in home.sent()
