"""What was stored in format version 1 keeps opening.

The released build made `version_1/`, against a scripted model. Its keys are placeholders. Never edit it or make it
again: a change that fails here needs a migration, and a new format a folder of its own.

It holds two homes. That at the top was closed cleanly, and its caches were deleted. `busy/` lay at `/srv/example`, and
is as its processes left it when they were killed: a runner in a tool call, and a program that was installing a plugin,
delivering an event and saving a page. `runner.sql` is that runner's database, and the bundles are a workspace's origin
and backup. What git cannot hold as it was, the fixture `busy` puts back.
"""

import json
import re
import shutil
import socket
import subprocess
from base64 import b64decode, b64encode
from contextlib import chdir
from pathlib import Path

import psycopg
import pytest

from fault_server import FaultServer
from fleet import Fleet
from harness_core import FileConversationStore, GitWorkspaces, Workspace
from harness_core.runner import Database, PostgresConversationStore, migrate
from harness_core.testing.postgres import Postgres, programs
from harness_core.testing.script import call
from support import eventually
from wire_formats import Said

STORED = Path(__file__).with_name("version_1")
MADE_AT = b"/srv/example"


@pytest.fixture
def old(home):
    left_out = shutil.ignore_patterns("busy", "__pycache__")
    shutil.copytree(STORED, home.data.parent, dirs_exist_ok=True, ignore=left_out)
    accounts = home.state / "accounts/accounts.json"
    accounts.write_text(re.sub(r"http://127\.0\.0\.1:\d+/v1", home.server.url, accounts.read_text()))
    home.reopen()
    return home


@pytest.fixture
def responses():
    """The service of the account that keeps its conversations."""
    with FaultServer() as server:
        yield server


@pytest.fixture
def busy(home, responses, monkeypatch):
    """The busy home, as if it had been made where it now lies."""
    home.harness.close()
    root = home.data.parent
    shutil.copytree(STORED / "busy", root, symlinks=True, dirs_exist_ok=True)
    put_back_what_git_cannot_hold(root)
    relocate(root)
    accounts = json.loads((path := home.state / "accounts/accounts.json").read_text())
    for account in accounts["accounts"].values():
        account["url"] = responses.url if account["store"] else home.server.url
    path.write_text(json.dumps(accounts))
    for name in ("HARNESS_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name)
    home.reopen()
    return home


def put_back_what_git_cannot_hold(root):
    for folder in list(root.rglob("dot-git")):
        folder.rename(folder.with_name(".git"))
    for name in ("origin", "backup"):
        subprocess.run(["git", "clone", "--quiet", "--mirror", f"{name}.bundle", name], cwd=root, check=True)
    for name in ("work", "state/tmp/66460a0abfedba0f0e1cf", "state-workspaces/orders", "state-workspaces/remote"):
        (root / name).mkdir(parents=True)
    (link := root / "state/running/order-8").unlink()
    link.symlink_to(root / "data/runs/order-8")
    with chdir(root / "state/run"), socket.socket(socket.AF_UNIX) as dead:
        dead.bind("58f4e7d06bfe.sock")


def relocate(root):
    for path in (*root.rglob("*.json"), *root.rglob("*.jsonl"), *root.rglob(".git/config")):
        path.write_bytes(path.read_bytes().replace(MADE_AT, bytes(root)))
    (path,) = (root / "state/outbox/intents").iterdir()
    intent = json.loads(path.read_text())
    intent["witness"] = b64encode(b64decode(intent["witness"]).replace(MADE_AT, bytes(root))).decode()
    path.write_text(json.dumps(intent) + "\n")


@pytest.fixture
def fleet(busy):
    """The runner's database, restored and upgraded."""
    if programs() is None:
        pytest.skip("the runners' tests need PostgreSQL: source .ci/setup.d/80-postgres.sh")
    with Postgres(fsync="off") as server:
        with psycopg.connect(url := server.new_database()) as connection:
            dump = (STORED / "busy/runner.sql").read_text()
            connection.execute(dump.replace(MADE_AT.hex(), bytes(busy.data.parent).hex()))
        migrate(url)
        with Fleet(busy, url) as made:
            yield made


def test_plugins_keep_their_trust_settings_and_events(old):
    plugins = old.harness.plugins
    guard = plugins.show("guard")
    assert (guard.trust, guard.enabled, guard.guard, guard.problems) == ("trusted", True, True, [])
    assert guard.settings["prefix"].value == "guarded"
    assert guard.grants.env == ("LANG",)
    assert plugins.show("output-trim", agent_id="support").enabled
    assert "Parked events: 1." in plugins.show("failing").problems[0]
    assert [market.name for market in old.harness.marketplaces.list()] == ["team"]
    plugins.detach("failing")
    assert old.run(locked=old.data.parent / "harness.lock").status == "done"


def test_knowledge_is_whole(old):
    harness = old.harness
    assert [fact.text for fact in harness.memory.list()] == ["The sky is teal."]
    assert [block.text for block in harness.memory.blocks()] == ["Be brief."]
    assert [harness.wiki.get("notes/cafe.md", number).body[-7:] for number in (1, 2)] == ["eight.\n", " nine.\n"]
    assert len(harness.wiki.log()) == 5
    assert harness.history.search("greyhound")[0].run_id == "chat-1"
    assert "greet" in [prompt.name for prompt in harness.skills.list(kind="prompt")]
    assert harness.memory.consolidate().runs == 1  # the imported one; the other was read before
    (item,) = harness.inbox.list()
    harness.inbox.accept(item.id)
    assert harness.plugins.show("idea").trust == "untrusted"


def test_accounts_apps_and_secrets_are_whole(old, monkeypatch):
    harness = old.harness
    assert "work" in [account.name for account in harness.accounts.list()]
    assert harness.accounts.audit()
    monkeypatch.delenv("HARNESS_MODEL")
    assert harness.history.show(old.run().run_id).run.model == "openai-chat:scripted"
    assert [(app.name, app.enabled) for app in harness.apps.list()] == [("echo", True), ("tracker", False)]
    assert [one.tool for one in harness.apps.trace()] == ["echo"]
    assert [secret.name for secret in harness.secrets.list()] == ["DEPLOY_TOKEN"]
    old.run(call("bash", command='printf %s "$DEPLOY_TOKEN" > token'), "Done.", allow=["bash"])
    assert (old.work / "token").read_text() == "placeholder-secret"


def test_the_record_of_a_session_is_whole(old):
    (session,) = old.harness.call("sessions.list")
    (run_id,) = (path.name for path in (old.data / "runs").glob("[0-9]*"))
    assert session["id"] == "first"
    assert old.harness.history.show(run_id).run.answer == "At nine."
    assert "Answer in English." in old.harness.prompt.sent(run_id).system
    assert old.harness.runs.events("first").events[-1].type == "run.ended"
    assert old.harness.call("transcripts.get", {"sessionId": "first"})["parts"][-1]["content"] == "At nine."


def test_a_session_goes_on_under_its_guard_and_rules(old):
    writes = [call("write", path=path, content="") for path in ("guarded", "denied", "allowed")]
    assert old.run(writes, "Done.", session_id="first", cwd=old.work).status == "done"
    assert "The café opens at nine." in old.sent()
    assert [path.name for path in old.work.iterdir()] == ["allowed"]
    budgets = {section.id: section.budget for section in old.harness.prompt.preview().sections}
    assert budgets["instructions"] == 5000


def test_a_rule_with_a_capital_letter_keeps_its_meaning_beside_one_in_claude_codes_form(old):
    path = old.state / "approvals.json"
    path.write_text(re.sub(r'"write\(denied[^"]*"', '"Write(*/secret/*)"', path.read_text()))
    old.harness.approvals.add("Read(.env)", effect="deny")
    old.reopen()
    assert {"write(*/secret/*)", "Read(.env)"} <= {one.rule for one in old.harness.approvals.list()}
    assert "denies it" in old.result_of(call("write", path="secret/key", content=""), allow=["write"])


def test_the_persons_own_files_reach_the_prompt(busy):
    assert busy.run().status == "done"
    for text in ("You keep a shop's books.", "Give prices in euros.", "Count the stock.", "Start at [[library/tea]]."):
        assert text in busy.sent()
    assert busy.harness.directory.name("project", "p1") == "Shop"


def test_plugins_run_from_each_place_with_their_dependencies(busy):
    names = ["weigh", "balance", "loose"]
    busy.run([call(name) for name in names], "Done.", allow=names)
    assert busy.results() == ["scales 1.0", "ledger 2.0", "from a loose file"]
    assert not {"dropped", "halfway"} & {plugin.id for plugin in busy.harness.plugins.list()}
    (trashed,) = (busy.data / "trash/plugins").iterdir()
    assert busy.harness.plugins.install(trashed).id == "dropped"
    assert not list(busy.state.glob("staging/**/halfway"))


def test_a_copied_marketplace_still_installs(busy):
    assert busy.harness.plugins.install("labels@shelf").id == "labels"


def test_a_change_that_was_cut_is_finished_and_no_event_is_lost(busy):
    wiki = busy.harness.wiki
    assert wiki.get("library/tea").body == "Green tea wants 75 °C.\n"
    assert wiki.get("library/tea", 1).body == "Green tea wants 80 °C.\n"
    assert wiki.get("library/old", 1).body == "Out of date.\n"
    assert {change.by for change in wiki.log()} == {"the person"}
    wiki.save("library/new", "New.")
    heard = busy.state / "plugin-data/listener/heard.txt"
    eventually(lambda: "library/new.md" in heard.read_text())
    lines = heard.read_text().splitlines()
    assert (lines[0], lines[-3:]) == ("order 7", ["library/waiting.md", "library/tea.md", "library/new.md"])


def test_facts_keep_their_owners_and_corrections(busy):
    memory = busy.harness.memory
    assert {fact.text for fact in memory.list()} == {"The shop shuts at six.", "Refunds take a week."}
    assert [fact.text for fact in memory.list(agent_id="sales")] == ["The shop shuts at six."]
    assert [hit.text for hit in memory.search("shop shuts")] == ["The shop shuts at six."]


def test_proposed_memories_can_be_accepted(busy):
    harness = busy.harness
    items = harness.inbox.list()
    assert [(item.kind, item.run_id) for item in items] == [(kind, "notes-1") for kind in ("memory", "page", "page")]
    assert items[0].evidence.quote == "The supplier delivers on Tuesdays."
    for item in items:
        harness.inbox.accept(item.id)
    assert "The supplier delivers on Tuesdays." in [fact.text for fact in harness.memory.list()]
    assert [block.text for block in harness.memory.blocks()] == ["Wrap every parcel in brown paper."]
    assert "needs descaling monthly" in harness.wiki.get("library/kettle").body


def test_every_session_is_listed_and_a_killed_run_is_settled(busy):
    assert busy.run(session_id="new").status == "done"
    made = {"tools", "Picture #1", "compacted", "long", "notes", "kept", "scratch", "checkout"}
    assert {session.id for session in busy.harness.sessions.list()} == {*made, "new", "remote", "orders", "packing"}
    assert busy.harness.history.show("order-8").run.status == "interrupted"


def test_a_compacted_session_goes_on_from_its_summary(busy):
    assert busy.run(session_id="compacted").status == "done"
    assert re.search("Three shelves hold jars and tins.*shelf 3.*It is empty", busy.sent(), re.DOTALL)
    assert "shelf 1" not in busy.sent()
    assert busy.harness.history.search("Tell me of shelf 1")[0].run_id == "compacted-1"


def test_an_image_is_sent_again(busy):
    assert busy.run(session_id="Picture #1").status == "done"
    (stored,) = re.findall(r'"(iVBOR[^"]+)"', next(STORED.glob("busy/data/sessions/_*/messages.jsonl")).read_text())
    assert f"data:image/png;base64,{stored}" in busy.sent()


def test_a_long_result_can_still_be_read_whole(busy):
    busy.run(session_id="long")
    (path,) = set(re.findall(r"/\S+/outputs/\S+\.txt", busy.sent()))
    assert "jar 01500" not in busy.sent()
    assert "jar 01500" in busy.result_of(call("read", path=path), session_id="long")


def test_a_services_handle_is_kept(busy, responses):
    checkpoint = FileConversationStore(busy.data / "sessions").get_checkpoint("kept")
    assert "resp_1" in checkpoint.handle
    responses.play(Said("Still here."))
    assert busy.run(session_id="kept", tools=[]).answer == "Still here."
    (request,) = responses.seen
    assert request.key == "placeholder-responses"
    assert "Keep this." in request.text  # the handle is for the folder where the session was


def test_workspaces_keep_their_work(busy):
    assert "A draft." in busy.result_of(call("read", path="draft.txt"), session_id="scratch")
    root = busy.data.parent
    busy.reopen(workspaces=GitWorkspaces(root / "state-workspaces", backup=root / "backup"))
    assert "Written since the backup." in busy.result_of(call("read", path="unsaved.txt"), session_id="checkout")
    (aside,) = (root / "state-workspaces/.sessions/checkout").glob("kept-*")
    assert (aside / "only-here.txt").read_text() == "Never backed up.\n"


def test_a_workspace_is_restored_from_its_backup(busy):
    busy.reopen(workspaces=GitWorkspaces(busy.folder / "elsewhere", backup=busy.data.parent / "backup"))
    busy.run([call("read", path=f"{name}.txt") for name in ("one", "two", "three")], "Done.", session_id="checkout")
    assert busy.results()[-3:] == ["Turn 1.\n", "Turn 2.\n", "Turn 3.\n"]


def test_a_runners_database_is_whole(fleet):
    client = fleet.client
    statuses = [client.status(f"order-{number}").status for number in (7, 8, 9, 10)]
    assert statuses == ["done", "running", "queued", "interrupted"]
    for workspace in (None, Workspace()):
        options = {"tools": ["count"], "allow": ["count"], "workspace": workspace}
        again = client.submit("Where is order 7?", session_id="orders", run_id="order-7", **options)
        assert (again.status, again.answer) == ("done", "At the depot.")
    assert client.transcripts.get_parts("orders")[-1].content == "At the depot."
    assert [message.text for message in fleet.messages("orders")][-2:] == ["count 1", "At the depot."]
    with Database(fleet.url) as database:
        assert "resp_2" in PostgresConversationStore(database).get_checkpoint("remote").handle
        [(queued,)] = database.read("SELECT request FROM harness_turns WHERE id = 'order-9'")
    assert json.loads(queued)["workspace"] == {}  # without which it would now get no file tools


def test_a_new_runner_finishes_what_the_killed_one_left(busy, fleet):
    for session_id in ("orders", "packing"):
        shutil.rmtree(busy.data / "sessions" / session_id)  # so that all comes from the database
    busy.cli("plugins", "attach", "counter", "--unattended")
    busy.server.script.play("Packed.")
    fleet.thread(data_root=busy.data, state_dir=busy.state, takeover=2)
    assert [fleet.client.watch(run_id, timeout=90).answer for run_id in ("order-8", "order-9")] == ["Packed."] * 2
    assert "may or may not have run" in busy.sent()
    (attachment,) = busy.data.parent.glob("state-workspaces/packing/attachments/*order.txt")
    assert attachment.read_text() == "Two jars.\n"
    busy.server.script.play(call("count"), lambda result: result)
    assert fleet.run("Once more.", session_id="orders", allow=["count"]).answer == "count 2"
