"""What `[permissions] session` allows."""

import asyncio
import json
import subprocess

import pytest

from harness_core import AsyncHarness
from harness_core.plugins.plugin import Permissions
from harness_core.testing.script import call
from support import HARNESS, eventually, is_alive

SESSION = "[permissions]\nsession = true"
WAITS_AT_LS = {"defer": True, "gated": ["ls"], "mode": "auto"}
DOER = """
import threading
def do(ctx, code: str):
    return str(eval(code, globals() | {"ctx": ctx}))
def command(ctx, args):
    return do(ctx, args)
def later(path, work):
    def wait():
        while not path.exists():
            time.sleep(0.01)
        try:
            work()
        except Exception as error:
            path.with_suffix(".error").write_text(str(error))
    threading.Thread(target=wait, daemon=True).start()
@hookimpl
def register_tools(register): register(do)
@hookimpl
def register_commands(register): register(command, name="do")
"""


@pytest.fixture
def doer(home):
    """A plugin whose tool and command `do` run the Python that they are given."""
    return home.plugin("doer", DOER, f"{SESSION}\nworkspace = 'write'")


def do(home, code, *steps, **options):
    return home.run(call("do", code=code), *(steps or ["Done."]), allow=["do"], **options)


def ended(home):
    runs = []
    home.harness.runs.subscribe(lambda event: event.type == "run.ended" and runs.append(event.body))
    return runs


@pytest.mark.parametrize(
    "code",
    ["send('x')", "set_tools([])", "set_model('a:b')", "set_mode('plan')", "set_title('x')", "compact()", "fork()"],
)
def test_each_needs_the_permission(home, code):
    home.plugin("doer", DOER)
    assert "grant doer session=true" in home.result_of(call("do", code=f"ctx.{code}"), allow=["do"])


def test_a_message_steers_the_turn_and_is_not_the_persons_word(home, doer):
    save = call("memory_save", text="Loves tabs.", quote="I love tabs.")
    run = do(home, "ctx.send('/do I love tabs.')", save, "Done.")
    assert "/do I love tabs." in home.sent()
    assert [event.data["source"] for event in home.events if event.type == "message.user"][-1] == "doer"
    assert run.status == "done" and "a plugin added" in home.results()[-1]
    assert home.harness.memory.search("tabs") == []


def test_a_thread_starts_a_turn_with_the_last_turns_rules(home, doer):
    runs = ended(home)
    first = do(home, "later(ctx.cwd / 'go', lambda: ctx.send('/do 6 * 7'))", deny=["ls"])
    home.server.script.play(call("ls"), "Heard.")
    (home.work / "go").touch()
    eventually(lambda: len(runs) == 2)
    assert (runs[1].session_id, runs[1].answer) == (first.session_id, "Heard.")
    assert "/do 6 * 7" in home.sent()
    assert "ls" not in home.offered()


def test_a_thread_steers_while_its_plugin_is_not_being_called(home, doer):
    do(
        home,
        "later(ctx.cwd / 'go', lambda: (ctx.send('The build is red.'), ctx.notify('Sent.'), open('sent', 'w')))",
        call("bash", command="touch go; until [ -e sent ]; do sleep 0.01; done", timeout=10),
        "Done.",
        mode="auto",
    )
    assert "The build is red." in home.sent()
    assert home.notices() == ["Sent."]


@pytest.mark.parametrize(("undo", "told"), [("detach", "attached"), ("untrust", "ended"), ("revoke", "may not")])
def test_a_thread_loses_its_say_with_the_plugin(home, doer, undo, told):
    do(home, "later(ctx.cwd / 'go', lambda: ctx.send('More.')) or os.getpid()")
    worker = int(home.results()[-1])
    getattr(home.harness.plugins, undo)("doer", *[Permissions(session=True)] * (undo == "revoke"))
    (home.work / "go").touch()
    # The host's own look at its workers may come first, and end this one.
    eventually(lambda: any(told in path.read_text() for path in home.work.glob("go.error")) or not is_alive(worker))
    assert len(home.server.requests) == 2


def test_a_follow_up_gets_its_own_turn_and_a_message_for_the_next_waits(home, doer):
    runs = ended(home)
    session = do(home, "ctx.send('Then this.', deliver='follow_up')", "First.", "Second.").session_id
    eventually(lambda: len(runs) == 2)
    assert [run.answer for run in runs] == ["First.", "Second."]
    home.harness.sessions.end(session)
    do(home, "ctx.send('Some time.', deliver='next_turn')", session_id=session)
    assert "Some time." not in home.sent()
    home.run(session_id=session, prompt="Now.")
    assert home.sent().endswith("Some time.\nNow.")
    assert len(runs) == 4


def test_the_command_shows_the_turn_that_a_plugins_command_starts(home, doer):
    home.server.script.play("Heard.")
    done = home.cli("run", "/do ctx.send('Hello.') or 'Sent.'")
    assert done.stdout == "Sent.\nHeard.\n"
    assert "doer started this turn." in done.stderr


def test_a_plugin_cannot_keep_a_session_going_for_ever(home):
    home.plugin("p", "@hookimpl\ndef model_response(ctx): ctx.send('Again.')", SESSION)
    assert home.run(lambda last: "Done.").usage.requests == 101


def test_tools_stay_narrowed_for_later_turns_until_that_is_taken_back(home, doer):
    run = do(home, "ctx.set_tools(['do', 'read'])", call("ls"), "Done.")
    assert sorted(home.offered()) == ["do", "read"]
    assert [denied.tool for denied in run.denied] == ["ls"]
    do(home, "sorted(ctx.session.active_tools), 'ls' in ctx.session.tools", session_id=run.session_id)
    assert home.results()[-1] == "(['do', 'read'], True)"
    do(home, "ctx.set_tools(None)", session_id=run.session_id)
    assert "ls" in home.offered()
    do(home, "ctx.set_tools(['bash'])", tools=["do"])
    assert "There is no tool 'bash'" in home.results()[-1]


def test_a_model_and_a_title_are_kept_with_the_session(home, doer):
    session = do(home, "ctx.set_model('openai-chat:other'), ctx.set_title(' My\\nwork ')").session_id
    home.reopen()
    home.run(session_id=session)
    home.run(session_id=session, model="openai-chat:mine")
    assert [request["model"] for request in home.server.requests] == ["scripted", "other", "other", "mine"]
    assert home.harness.sessions.get(session).title == "My work"


def test_a_thread_can_name_the_session_between_turns(home, doer):
    session = do(home, "later(ctx.cwd / 'go', lambda: ctx.set_title('Later'))").session_id
    (home.work / "go").touch()
    eventually(lambda: home.harness.sessions.get(session).title == "Later")


def test_the_mode_only_gets_stricter(home, doer):
    do(home, "ctx.set_mode('auto')")
    assert "can only make it stricter" in home.results()[-1]
    write = call("write", path="a", content="")
    run = home.run(call("do", code="ctx.set_mode('plan')"), write, "Done.", allow=["do", "write"])
    assert [denied.tool for denied in run.denied] == ["write"]
    assert home.harness.modes.get(run.session_id) == "plan"


def test_compaction_comes_before_the_next_request_or_at_the_end_of_the_turn(home, doer):
    session = home.run("Old news. " * 50).session_id
    do(home, "ctx.compact('Be brief.')", "A summary.", "Done.", session_id=session)
    assert "Be brief." in str(home.server.requests[-2])
    assert "A summary." in home.sent()
    assert "Old news." not in home.sent()
    home.run("More news. " * 50, session_id=session)
    home.run("Another summary.", prompt="/do ctx.compact()", session_id=session)
    assert "Another summary." in home.harness.sessions.get(session).messages[0].text


def test_a_fork_in_the_middle_of_a_turn_can_go_on(home, doer):
    session = home.run("One.").session_id
    do(home, "ctx.fork(title='Copy', text='Carry on.')", session_id=session)
    fork = home.harness.sessions.get(home.results()[-1])
    assert (fork.title, fork.parent_id) == ("Copy", session)
    assert home.run(session_id=fork.id).status == "done"
    assert "One." in home.sent()
    assert "Carry on." in home.sent()


def test_a_tool_can_end_the_turn(home, doer):
    run = do(home, "ctx.end_turn('Forty-two.')")
    assert (run.status, run.answer, run.usage.requests) == ("done", "Forty-two.", 1)
    assert home.run(session_id=run.session_id).status == "done"


HEARER = """
import json
@hookimpl
def run_event(event, ctx):
    while not (ctx.cwd / "go").exists():
        time.sleep(0.01)
    with open("heard", "a") as file:
        print(event.type, json.dumps(event.data), file=file)
@hookimpl
def tool_gate(call): pass
"""


@pytest.mark.parametrize("reads", [False, True])
def test_a_plugin_hears_every_event_in_order_and_no_turn_waits_for_it(home, reads):
    home.plugin("p", HEARER, f"{SESSION}\nworkspace = 'write'\n" + "conversation = 'read'" * reads)
    assert home.run(call("ls"), "Private.").status == "done"
    (home.work / "go").touch()
    home.reopen()
    heard = (home.work / "heard").read_text()
    assert [line.split()[0] for line in heard.splitlines()] == [event.type for event in home.events]
    assert ("Private." in heard, '"name": "ls"' in heard) == (reads, True)


def test_hearing_needs_the_permission_and_has_a_time_limit(home):
    home.plugin("p", HEARER)
    home.run()
    assert "needs [permissions] session" in str(home.events)
    home.settings("hook_timeout = 0.5")
    home.harness.plugins.grant("p", Permissions(session=True, workspace="write"))
    home.run()
    eventually(lambda: "timed out" in (home.harness.plugins.show("p").last_error or ""))
    (home.work / "go").touch()


def test_an_application_that_wakes_a_session_at_once_gets_the_turn(home, doer):
    async def main():
        woken = asyncio.get_running_loop().create_future()

        async def on_due(session_id):
            woken.set_result(await harness.sessions.wake(session_id))

        async with AsyncHarness() as harness:
            await harness.sessions.on_wake(on_due=on_due)
            home.server.script.play("Heard.")
            await harness.sessions.run("/do ctx.send('Then this.', deliver='follow_up') or 'Sent.'", cwd=".")
            assert (await asyncio.wait_for(woken, 60)).answer == "Heard."

    asyncio.run(main())


def test_the_commands_result_takes_in_the_turns_that_a_plugin_starts(home, doer):
    (home.work / "schema.json").write_text('{"type": "object"}')
    steps = call("do", code="ctx.send('More.', deliver='follow_up')"), call("bash", command="true"), "{}", "Heard."

    def printed(*options):
        home.server.script.play(*steps)
        return home.cli("run", "go", "--allow", "do", "--output-schema", "schema.json", *options).stdout

    assert printed() == "{}\n"
    assert all("seq" in json.loads(line) for line in printed("--events").splitlines())
    result = json.loads(printed("--json"))
    assert (result["output"], result["usage"]["requests"], len(result["denied"])) == ({}, 4, 1)


def test_the_command_keeps_its_answer_when_a_plugins_turn_cannot_start(home, doer):
    spoil = "open('harness.lock', 'w').close()"
    home.harness.plugins.lock()
    done = home.cli(
        "run", f"/do {spoil} or ctx.send('More.', deliver='follow_up') or 'Sent.'", "--locked", "harness.lock"
    )
    assert done.stdout == "Sent.\n" and "message waits" in done.stderr


def test_the_command_keeps_its_answer_when_a_plugins_turn_is_interrupted(home, doer):
    home.server.script.play(call("bash", command="touch begun; sleep 300"))
    words = "run", "/do ctx.send('More.', deliver='follow_up') or 'Sent.'", "--allow", "bash"
    with subprocess.Popen([*HARNESS, *words], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        eventually((home.work / "begun").exists)
        process.terminate()
        assert (process.communicate(timeout=60)[0], process.returncode) == ("Sent.\n", 130)


def test_a_message_sent_while_a_closed_session_is_compacted_waits_for_its_next_turn(home):
    code = "@hookimpl\ndef before_compact(ctx): return ctx.send('Carry on.') or 'In short.'"
    home.plugin("p", code, f"{SESSION}\nconversation = 'read'")
    for _ in range(2):
        home.run("Done.", session_id="s")
    home.reopen()
    home.harness.sessions.on_wake(lambda session_id: None)
    home.harness.sessions.compact("s")
    assert home.harness.sessions.wake("s") is None
    home.run("Done.", session_id="s")
    assert "Carry on." in home.sent()


def test_a_steering_message_that_a_plugin_answers_stays_out_of_the_conversation(home):
    home.plugin(
        "p", "@hookimpl\ndef user_prompt(ctx, prompt):\n  if '#' in prompt.text: ctx.end_turn('Noted.')", SESSION
    )
    home.run("Done.", session_id="s")
    home.harness.sessions.steer("s", "#private")
    assert home.run(call("ls"), "Listed.", session_id="s").answer == "Listed."
    assert "#private" not in home.sent()
    assert [event.data["message"] for event in home.events if event.type == "steering.refused"] == ["Noted."]


def test_a_child_and_a_compaction_follow_a_change_of_model(home):
    home.plugin("doer", DOER, f"{SESSION}\nmodel = true")
    home.run("Done.", session_id="s")
    code = "ctx.set_model('openai-chat:other'), ctx.run('Help.'), ctx.compact()"
    do(home, code, "Helped.", "In short.", "Done.", session_id="s")
    assert [request["model"] for request in home.server.requests[2:]] == ["other"] * 3


def test_a_child_on_another_provider_does_not_get_its_parents_account(home):
    provider = """
def stream(request):
    yield 'Helped.'
    yield Finish('stop')
@hookimpl
def register_models(register): register(stream, name='own')
"""
    home.plugin("own", provider)
    home.plugin("doer", DOER, "[permissions]\nmodel = true")
    account = home.harness.accounts.add("openai-chat", key="x" * 12, url=home.server.url, check=False)
    do(home, "ctx.run('Help.', model='own:any')", account_id=account.id)
    assert home.results() == ["Helped."]


def resumed(home, run, **options):
    [question] = home.harness.questions.list()
    home.harness.questions.answer(question.id, "once")
    return home.harness.sessions.run(session_id=run.session_id, resume=True, **options)


def test_a_plugins_message_does_not_take_the_place_of_a_call_that_waits_for_approval(home, doer):
    writes = [call("write", path=name, content="") for name in "ab"]
    run = do(home, "ctx.send('More.', deliver='follow_up')", writes, "Done.", defer=True)
    home.harness.questions.answer(home.harness.questions.list()[0].id, "once")
    assert home.harness.sessions.run(session_id=run.session_id, resume=True).status == "waiting"
    assert resumed(home, run).status == "done"
    assert (home.work / "a").exists() and (home.work / "b").exists() and "More." in home.sent()


def test_a_turn_that_the_person_did_not_start_can_be_resumed(home):
    run = home.run(call("write", path="a", content=""), "Done.", defer=True, source="cron")
    assert resumed(home, run, source="cron").status == "done" and (home.work / "a").exists()


@pytest.mark.parametrize("again", [{}, {"mode": "auto"}])
def test_a_turn_is_resumed_in_the_mode_that_a_plugin_left_it_in(home, doer, again):
    steps = call("ls"), call("write", path="a", content=""), "Done."
    run = do(home, "ctx.set_mode('plan')", *steps, defer=True, mode="auto", gated=["ls"])
    assert resumed(home, run, **again).status == "done"
    assert "The mode is plan" in home.results()[-1]


def test_a_plugins_turn_runs_async_tools_on_the_applications_loop(home, doer):
    harness, loops = AsyncHarness(), asyncio.Queue()

    async def where() -> None:
        loops.put_nowait(asyncio.get_running_loop())

    async def main():
        async with harness:
            await harness.sessions.run("/do ctx.send('Where?', deliver='follow_up')")
            assert await asyncio.wait_for(loops.get(), 20) is asyncio.get_running_loop()

    harness.sessions.provide(lambda session: [where])
    home.server.script.play(call("where"), "Done.")
    asyncio.run(main())


@pytest.mark.parametrize("prompt", ["go", "/do ctx.notify('Ran.') or 'Bye.'"])
def test_a_finished_turn_that_no_model_answered_is_not_run_again(home, doer, prompt):
    turn = {"prompt": prompt, "session_id": "s", "run_id": "r", "resume": True, "allow": ["do"]}
    assert home.run(call("do", code="ctx.notify('Ran.'), ctx.end_turn('Bye.')"), **turn).answer == "Bye."
    assert (home.run("Again.", **turn).answer, home.notices()) == ("Bye.", ["Ran."])


def test_what_a_plugin_asked_for_outlasts_a_deferred_wait(home, doer):
    run = do(home, "ctx.set_tools(['ls'])", call("ls"), call("write", path="a", content=""), "Done.", **WAITS_AT_LS)
    home.reopen()
    assert resumed(home, run).status == "done" and not (home.work / "a").exists()

    home.reopen()
    ending = call("do", code="ctx.compact(), ctx.end_turn('Enough.')")
    run = home.run([ending, call("ls")], "A summary.", allow=["do"], session_id=run.session_id, **WAITS_AT_LS)
    events = []
    assert resumed(home, run, on_event=events.append).answer == "Enough."
    assert any("compact" in event.type for event in events)


def test_a_follow_up_keeps_the_mode_that_its_turn_was_resumed_in(home, doer):
    home.plugin("more", "@hookimpl\ndef turn_ended(turn, ctx): ctx.send('More.', deliver='follow_up')", SESSION)
    home.harness.sessions.on_wake(lambda session_id: None)
    steps = call("ls"), "Done.", call("write", path="a", content=""), "Done."
    run = do(home, "ctx.set_mode('plan')", *steps, **WAITS_AT_LS)
    home.reopen()
    home.harness.sessions.on_wake(lambda session_id: None)
    resumed(home, run)
    assert home.harness.sessions.wake(run.session_id).status == "done" and not (home.work / "a").exists()


@pytest.mark.parametrize(("mode", "is_refused"), [(None, True), ("ask", True), ("auto", False)])
def test_a_plugins_plan_mode_frees_no_command_that_would_have_asked(home, doer, mode, is_refused):
    look = call("bash", command="ls")
    run = do(home, "ctx.set_mode('plan')", look, "Done.", mode=mode)
    assert bool(run.denied) == is_refused
    assert home.run(look, "Done.", session_id=run.session_id).denied
    assert not home.run(look, "Done.", session_id=run.session_id, mode="plan").denied
