"""The small commands that look after what is stored, each from one step to the next."""

import json

import pytest

from harness_core.testing.script import call


@pytest.fixture
def says(home):
    return lambda *words, **options: home.cli(*words, **options).stdout


def test_a_session_is_listed_forked_rewound_and_forgotten(home, says):
    run = home.run(call("write", path="a.txt", content="one"), "Done.", session_id="s", allow=["write"])
    assert "done" in says("sessions", "list")
    assert "waits for the next" in says("sessions", "steer", "s", "And then?")
    assert "The fork is" in says("sessions", "fork", "s")
    says("sessions", "rewind", "s", run.run_id)
    assert not (home.work / "a.txt").exists()
    says("sessions", "undo-rewind", "s")
    assert (home.work / "a.txt").read_text() == "one"
    says("sessions", "forget", "s")
    assert [session.parent_id for session in home.harness.sessions.list()] == ["s"]


def test_history_is_imported_listed_and_shown(home, says):
    run = {"id": "old", "startedAt": "2026-01-01T00:00:00Z", "messages": [{"role": "user", "text": "The kettle."}]}
    (home.work / "runs.json").write_text(json.dumps({"runs": [run]}), "utf-8-sig")
    says("history", "import", "runs.json")
    assert "old" in says("history", "list")
    assert "The kettle." in says("history", "show", "old")
    assert "Runs indexed: 1" in says("history", "reindex")


def test_an_account_is_changed_and_removed_and_the_log_keeps_both(home, says):
    home.harness.accounts.add("openai-chat", key="first-key", name="work", url=home.server.url, check=False)
    assert "Signed in" in says("accounts", "sign-in", "work", input="second-key\n")
    says("accounts", "update", "work", "--pool")
    says("accounts", "remove", "work")
    log = says("accounts", "audit", "work")
    assert all(action in log for action in ("signed in", "pooled=true", "removed")) and "-key" not in log
    assert "UTC" not in log  # its times are local


def test_a_secret_is_listed_without_its_value_and_removed(home, says):
    says("secrets", "set", "TOKEN", input="planted-value")
    assert "TOKEN" in (listed := says("secrets", "list")) and "planted" not in listed
    says("secrets", "remove", "TOKEN")
    assert home.harness.secrets.list() == []


def test_a_page_is_changed_in_the_editor(home, says, monkeypatch):
    home.harness.wiki.save("page.md", "Hello.")
    monkeypatch.setenv("VISUAL", "perl -pi -e s/Hello/Bye/")
    says("wiki", "edit", "page.md")
    assert home.harness.wiki.get("page.md").body.strip() == "Bye."
    assert "page.md r2" in says("wiki", "log")


def test_with_no_terminal_and_no_editor_named_a_page_is_not_opened(home, monkeypatch):
    for name in ("VISUAL", "EDITOR"):
        monkeypatch.delenv(name, raising=False)
    assert "harness wiki save" in home.cli("wiki", "edit", "page.md", expect=2).stderr


@pytest.mark.parametrize(("model", "status"), [("", "warning"), ("groq:any", "failed")])
def test_the_doctor_finds_that_no_model_would_answer(home, monkeypatch, model, status):
    monkeypatch.setenv("HARNESS_MODEL", model)
    assert [check.status for check in home.harness.harness.doctor() if check.name == "model"] == [status]


def test_a_marketplace_that_cannot_be_fetched_keeps_no_other_from_it(home):
    for name in ("gone", "kept"):
        (listing := home.folder / name / ".claude-plugin/marketplace.json").parent.mkdir(parents=True)
        listing.write_text(f'{{"name": "{name}", "plugins": []}}')
        home.harness.marketplaces.add(home.folder / name)
    (home.folder / "gone").rename(home.folder / "moved")
    done = home.cli("plugins", "marketplace", "update", expect=1)
    assert "Updated kept" in done.stdout and "gone" in done.stderr
