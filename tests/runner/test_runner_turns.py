import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_core import Attachment, Caller, Launch, Reference, Repository, Workspace
from harness_core.errors import Conflict, NotFound, Refused, StorageError, UsageError
from harness_core.ports.workspaces import ScratchWorkspaces
from harness_core.runner import Limits
from hookspecs import Deny
from support import eventually


def test_a_session_goes_from_runner_to_runner_with_all_that_it_had(fleet, home):
    def count(ctx) -> str:
        """Count the calls."""
        ctx.state["calls"] = ctx.state.get("calls", 0) + 1
        return f"{ctx.state['calls']} for {ctx.caller.actor}"

    homes = [{"data_root": home.folder / f"{name}/data", "state_dir": home.folder / f"{name}/state"} for name in "aba"]
    first = {"model": "openai-chat:chosen", "launch": Launch(references=(Reference("Ticket 7"),))}
    for number, (roots, options) in enumerate(zip(homes, (first, {}, {}), strict=True), 1):
        runner = fleet.thread([count], **roots)
        turn = fleet.run("@count", session_id="A session", caller=Caller(agent_id="a", actor="ann"), **options)
        assert (turn.status, turn.answer, turn.usage.requests) == ("done", f"Heard: {number} for ann", 2)
        fleet.retire(runner)
    requests = home.server.requests
    assert home.sent().count("@count") == 3 and "Ticket 7" in requests[-1]["messages"][0]["content"]
    assert {(request["model"], request["messages"][0]["content"]) for request in requests} == {
        ("chosen", requests[0]["messages"][0]["content"])
    }


def test_a_session_belongs_to_its_agent_on_every_runner(fleet):
    first = fleet.thread()
    fleet.run("mine", session_id="s", caller=Caller(agent_id="a"))
    fleet.retire(first)
    fleet.thread()
    assert "belongs to the agent a" in fleet.run("theirs", session_id="s", caller=Caller(agent_id="b")).error
    assert fleet.run("mine again", session_id="s", caller=Caller(agent_id="a")).status == "done"


def test_a_turn_brings_its_output_schema_and_its_limit(fleet):
    fleet.thread()
    assert fleet.run("go", output_schema={"type": "string", "pattern": "go$"}).output == "Heard: go"
    turn = fleet.run("go", output_schema={"type": "integer"}, max_requests=2)
    assert (turn.status, turn.output, turn.usage.requests) == ("stopped", None, 2)
    with pytest.raises(UsageError, match="output schema is refused"):
        fleet.client.submit("go", output_schema={"type": "text"})


def test_one_id_runs_once(fleet, home):
    with ThreadPoolExecutor(4) as pool:
        turns = list(pool.map(lambda _: fleet.client.submit("go", run_id="once"), range(8)))
    assert len({turn.session_id for turn in turns}) == fleet.client.fleet().queued == 1
    fleet.thread()
    fleet.wait(turns[0])
    assert fleet.client.submit("go", run_id="once").answer == "Heard: go"
    assert len(home.server.requests) == 1
    for prompt, session_id in (("other", None), ("go", "other")):
        with pytest.raises(Conflict, match="a different turn"):
            fleet.client.submit(prompt, run_id="once", session_id=session_id)


def test_a_watcher_goes_on_from_its_cursor(fleet):
    fleet.thread()
    fleet.client.submit("before", session_id="s")
    turn, parts, rest = fleet.submit("$ echo hi", session_id="s", allow=["bash"]), [], []
    fleet.client.watch(turn.run_id, parts.append, timeout=60)
    latest = list({part.id: part for part in parts}.values())
    assert [f"{part.role} {part.type}" for part in latest] == ["user text", "assistant tool", "assistant text"]
    assert [part.rev for part in parts] == sorted({part.rev for part in parts})
    fleet.client.watch(turn.run_id, rest.append, since_rev=latest[1].rev)
    assert [part.content for part in rest] == [fleet.client.status(turn.run_id).answer]
    assert list(fleet.client.follow("s")) == fleet.client.transcripts.get_parts("s")


def test_cancelling_ends_that_turn_alone(fleet, home):
    fleet.thread(limits=Limits(folders=(str(home.work),)))
    command = f"$ touch {home.work}/began; sleep 600"
    running = fleet.submit(command, session_id="s", allow=["bash"], dirs=[str(home.work)])
    queued, last = (fleet.client.submit(prompt, session_id="s") for prompt in ("unwanted", "last"))
    eventually((home.work / "began").exists)
    with pytest.raises(Conflict):
        fleet.client.forget("s")
    assert fleet.client.cancel(queued.run_id).status == "interrupted"
    fleet.client.cancel(running.run_id)
    assert (fleet.wait(running).status, fleet.wait(running).error) == ("interrupted", "The turn was cancelled.")
    assert fleet.wait(last).status == fleet.client.cancel(last.run_id).status == "done"
    assert "unwanted" not in home.sent()


def test_a_policy_may_be_partial_but_not_misspelt(fleet):
    class Partial:
        def scope(self, session, call):
            return Deny("Not that.") if "secret" in call.args["command"] else None

    class Misspelt:
        def authorise(self, session, tool):
            return False

    with pytest.raises(UsageError, match="authorise"):
        fleet.thread(policy=Misspelt())
    fleet.thread(policy=Partial())
    assert "hello" in fleet.run("$ echo hello", allow=["bash"]).answer
    assert fleet.run("$ echo secret", allow=["bash"]).denied


def test_a_forgotten_session_starts_afresh(fleet, home):
    fleet.thread()
    turn = fleet.run("a confidence", session_id="s", caller=Caller(agent_id="a"))
    assert fleet.sql("SELECT request FROM harness_turns") == [(None,)]
    fleet.client.forget("s")
    with pytest.raises(NotFound):
        fleet.client.status(turn.run_id)
    assert fleet.client.transcripts.get_parts("s") == []
    assert fleet.run("afresh", session_id="s").status == "done" and "a confidence" not in home.sent()


def test_files_travel_with_the_turn(fleet, home):
    (report := home.work / "report.txt").write_text("from the submitter")
    turn = fleet.submit("$ cat attachments/*", attachments=[report], allow=["bash"])
    report.unlink()
    fleet.thread()
    assert "from the submitter" in fleet.wait(turn).answer


@pytest.mark.parametrize("shared", [True, False])
def test_a_runner_frees_no_workspace_that_another_may_be_in(fleet, home, shared):
    runner = fleet.thread(workspaces=ScratchWorkspaces(home.folder / "mounted"), shared_workspaces=shared)
    fleet.run("go", session_id="s")
    fleet.retire(runner)
    runner.close()
    assert (home.folder / "mounted/s").exists() == shared


def test_sessions_run_side_by_side(fleet):
    barrier = threading.Barrier(3)

    def meet() -> str:
        """Wait for the others."""
        return str(barrier.wait(60))

    fleet.thread([meet], concurrency=3)
    turns = [fleet.client.submit("@meet") for _ in range(3)]
    assert sorted(fleet.wait(turn).answer for turn in turns) == ["Heard: 0", "Heard: 1", "Heard: 2"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"plugins": ["."]}, Refused),
        ({"locked": "harness.lock"}, Refused),
        ({"interactive": True}, UsageError),
        ({"allow": ["not a rule"]}, UsageError),
        ({"allow": "bash"}, UsageError),
        ({"timeout": -1}, UsageError),
        ({"run_id": "../up"}, UsageError),
        ({"session_id": "nul\0"}, UsageError),
        ({"cwd": "relative"}, UsageError),
        ({"attachments": ["/no/such/file"]}, StorageError),
    ],
)
def test_a_wrong_turn_is_not_queued(shared_client, options, error):
    with pytest.raises(error):
        shared_client.submit("go", **options)
    assert shared_client.fleet().turns == []


def test_a_turn_gets_only_what_its_runner_offers(fleet, home):
    (home.work / "out").symlink_to(home.folder)
    fleet.thread(limits=Limits(folders=(str(home.work),), deny=("bash(rm *)",)))
    assert str(home.work) in fleet.run("$ pwd", cwd=home.work, allow=["bash"]).answer
    assert [denied.tool for denied in fleet.run("$ pwd").denied] == ["bash"]
    assert [denied.tool for denied in fleet.run("$ rm x", allow=["bash"]).denied] == ["bash"]
    for outside in (home.folder, home.work / "out", f"{home.work}/.."):
        assert "--folder" in fleet.run("go", cwd=outside).error
        assert "--folder" in fleet.run("go", dirs=[str(outside)]).error
    assert "--model" in fleet.run("go", model=" Local:some/model").error
    assert fleet.run("go", workspace=Workspace((Repository(str(home.work)),))).status == "failed"
    fleet.run("go", attachments=[Attachment(url=home.server.url)])
    assert "could not be attached" in home.sent() and "server answered" not in home.sent()


def test_a_runner_can_keep_to_its_own_rules(fleet):
    runner = fleet.thread(limits=Limits(own_rules=True, models=("openai-chat:small-*",)))
    runner.harness.approvals.add("bash(echo *)")
    assert "takes no rules" in fleet.run("$ pwd", allow=["bash"]).error
    assert fleet.run("$ echo hi", model="openai-chat:small-1").answer.startswith("Heard: hi")
    assert "--model" in fleet.run("go", model="openai-chat:large").error
    assert "auto mode" in fleet.run("$ pwd", mode="auto").error


def test_a_turn_brings_its_mode(fleet):
    fleet.thread()
    assert fleet.run("$ echo hi").denied
    assert fleet.run("$ echo hi", mode="auto").answer.startswith("Heard: hi")


def test_a_row_cannot_bring_plugins_or_read_the_runners_files(fleet, home):
    folder = home.project("brought", "@hookimpl\ndef user_prompt(prompt):\n    return AddContext('brought')")
    (home.work / "private.txt").write_text("the runner's own")
    turns = []
    for fields in (f'"plugins": ["{folder}"]', f'"attachments": [{{"path": "{home.work}/private.txt"}}]'):
        turns.append(turn := fleet.client.submit("go"))
        request = f'{{"prompt": "go", {fields}}}'.encode()
        fleet.sql("UPDATE harness_turns SET request = %s WHERE id = %s", request, turn.run_id)
    fleet.thread()
    assert "unknown field `plugins`" in fleet.wait(turns[0]).error
    assert fleet.wait(turns[1]).status == "done" and "could not be attached" in home.sent()


GUARD = "@hookimpl\ndef tool_gate(call):\n    return Deny('Guarded.')"


def test_turns_are_unattended(fleet, home):
    home.plugin("guard", GUARD)
    fleet.thread(data_root=home.data, state_dir=home.state)
    turn = fleet.run("$ pwd", allow=["bash"], unattended=False)
    assert turn.status == "stopped" and "attach guard --unattended" in turn.error


def test_a_runner_keeps_to_the_lock_file_that_it_started_with(fleet, home):
    home.plugin("guard", GUARD)
    home.cli("plugins", "lock")
    [lock] = home.work.glob("*.lock")
    home.harness.plugins.untrust("guard")
    fleet.thread(data_root=home.data, state_dir=home.state, locked=lock)
    assert "is not installed" in home.cli("--state", "other", "runner", "work", "--locked", lock, expect=3).stderr
    lock.write_text("")
    assert "Guarded." in fleet.run("$ pwd", allow=["bash"]).answer


def test_a_turn_is_steered_while_queued_while_running_and_after_its_end(fleet, home):
    began, go = threading.Event(), threading.Event()

    def hold() -> str:
        """Wait."""
        began.set()
        return str(go.wait(60))

    with pytest.raises(NotFound):
        fleet.client.steer("s", "hello")
    queued = fleet.client.submit("first", session_id="s")
    assert fleet.client.steer("s", "while queued").running
    fleet.thread([hold])
    assert fleet.wait(queued).answer == "Heard: while queued"
    running = fleet.client.submit("@hold", session_id="s")
    assert began.wait(60) and home.json("runner", "steer", "s", "while running")["running"]
    go.set()
    assert fleet.wait(running).answer == "Heard: while running"
    assert not fleet.client.steer("s", "late", source="reminders").running
    assert fleet.run("next", session_id="s").answer == "Heard: next"
    assert [(one.text, one.source) for one in fleet.messages("s")[-3:-1]] == [("late", "reminders"), ("next", None)]
    fleet.client.steer("s", "forgotten")
    fleet.client.forget("s")
    assert fleet.sql("SELECT * FROM harness_steering") == []


def test_a_runner_is_held_to_the_managed_policy(fleet, home, monkeypatch):
    home.harness.plugins.install(home.project("guard", GUARD))
    home.harness.plugins.lock()
    (policy := home.work / "policy.toml").write_text('required = ["guard"]\nlock = "harness.lock"')
    monkeypatch.setenv("HARNESS_POLICY", str(policy))
    fleet.thread(data_root=home.data, state_dir=home.state)
    assert "Guarded." in fleet.run("$ pwd", allow=["bash"]).answer
    policy.write_text("required = [")
    assert "is damaged" in fleet.run("$ pwd", allow=["bash"]).error
