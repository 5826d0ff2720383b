"""`harness acp`, driven by the SDK's client."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from functools import wraps

import acp
import mcp_fake
import pytest
from acp import schema
from packages import FOLLOWING, blocking

from fault_server import FaultServer
from harness_core.errors import UsageError
from harness_core.server.acp.content import Block, Resource, prompt_of
from harness_core.testing.script import call
from support import HARNESS
from wire_formats import Said


class Editor:
    """It picks `choices` in order. With none left, it keeps the request waiting."""

    def __init__(self):
        self.updates, self.requests, self.choices = [], [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.requests.append((tool_call, options))
        if not self.choices:
            await asyncio.Event().wait()
        if isinstance(choice := self.choices.pop(0), Exception):
            raise choice
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=choice))

    async def create_elicitation(self, message, mode, **_):
        return schema.AcceptElicitationResponse(action="accept", content={"answer": f"Re: {message}"})

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def said(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    async def say(self, session_id, text, *more):
        return (
            await self.agent.prompt(session_id=session_id, prompt=[schema.TextContentBlock(text=text), *more])
        ).stop_reason


SHAPES = {
    "initialize": schema.InitializeResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/list": schema.ListSessionsResponse,
    "session/close": schema.CloseSessionResponse,
    "session/prompt": schema.PromptResponse,
    "session/set_mode": schema.SetSessionModeResponse,
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "elicitation/create": schema.CreateFormSessionElicitationRequest,
    "$/cancel_request": schema.CancelRequestNotification,
}


def check_strictly(events):
    """The SDK's client passes over what is wrong with a message. Here the protocol must have each of its fields."""
    asked = {}
    for event in events:
        message = event.message
        if event.direction == "outgoing":
            asked |= {message.get("id"): message["method"]} if "method" in message else {}
        elif "error" not in message and ("method" in message or not asked[message["id"]].startswith("_")):
            shape = SHAPES[message.get("method") or asked[message["id"]]]
            body = message.get("params", message.get("result"))
            shape.model_validate(body, extra="forbid", by_alias=True, by_name=False)


@asynccontextmanager
async def editing(*options, capabilities=None):
    editor, events = Editor(), []
    how = {"env": os.environ, "transport_kwargs": {"stderr": asyncio.subprocess.PIPE}, "use_unstable_protocol": True}
    spawned = acp.spawn_agent_process(editor, *HARNESS, "acp", *options, observers=[events.append], **how)
    async with spawned as (editor.agent, editor.process):
        editor.about = await editor.agent.initialize(protocol_version=1, client_capabilities=capabilities)
        yield editor
        editor.process.stdin.close()
        assert (await editor.process.stderr.read(), await editor.process.wait()) == (b"", 0)
    check_strictly(events)


async def opened(editor, home, servers=()):
    return (await editor.agent.new_session(cwd=str(home.work), mcp_servers=list(servers))).session_id


def embedded(uri, text):
    return schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=uri, text=text))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def in_loop(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 120))

    return run


@in_loop
async def test_the_sdks_client_completes_a_turn_with_plugins_and_permission_requests_and_loads_it_again(home):
    home.plugin("no-rm", "@hookimpl(tools=['bash'])\ndef tool_gate(call): return Deny('No shell here.')")
    writes = [call("write", path=name, content="hi") for name in ("once", "no", "failed", "unoffered", "kept", "kept")]
    home.server.script.play(*writes, call("bash", command="rm once"), "All done now.")
    async with editing() as editor:
        editor.choices = ["once", "no", acp.RequestError.internal_error(), "yes", "session"]
        id = await opened(editor, home)
        assert await editor.say(id, "Write them.") == "end_turn"
    assert sorted(os.listdir(home.work)) == ["kept", "once"]
    assert editor.said() == "All done now." and "No shell here." in home.results()[-1]
    shown, options = editor.requests[0]
    assert (shown.title, shown.kind, shown.content[0].new_text) == ("write once", "edit", "hi")
    assert editor.of("tool_call")[-1].title == "bash rm once"
    assert shown.tool_call_id == editor.of("tool_call")[0].tool_call_id
    assert [option.kind for option in options] == ["allow_once", "allow_always", "allow_always", "reject_once"]
    ends = [update.status for update in editor.of("tool_call_update") if update.content]
    assert ends == ["completed", "failed", "failed", "failed", "completed", "completed", "failed"]

    async with editing() as later:
        [listed] = (await later.agent.list_sessions(cwd=str(home.work))).sessions
        assert (listed.session_id, listed.title) == (id, "Write them.")
        await later.agent.load_session(cwd=str(home.work), session_id=id, mcp_servers=[])
        assert (later.said("user_message_chunk"), later.said()) == ("Write them.", "All done now.")
        assert [update.status for update in later.of("tool_call_update") if update.content] == ends
        assert [shown.title for shown in later.of("tool_call")] == [shown.title for shown in editor.of("tool_call")]
        home.server.script.play("Yes.")
        assert await later.say(id, "Sure?") == "end_turn"
        assert "Write them." in home.sent()
        await later.agent.close_session(session_id=id)
        with pytest.raises(acp.RequestError, match="not open"):
            await later.say(id, "Hello?")
        with pytest.raises(acp.RequestError, match="no session"):
            await later.agent.load_session(cwd=str(home.work), session_id="nothing", mcp_servers=[])


@in_loop
async def test_a_session_that_never_had_a_prompt_is_loaded_and_not_listed(home):
    where = {"cwd": str(home.work), "mcp_servers": []}
    async with editing() as editor:
        id = (await editor.agent.new_session(**where)).session_id
    assert home.harness.sessions.list() == []
    async with editing() as later:
        await later.agent.load_session(session_id=id, **where)
        assert await later.say(id, "Hello?") == "end_turn"
    assert [(one.id, one.title) for one in home.harness.sessions.list()] == [(id, "Hello?")]


@in_loop
async def test_a_request_for_permission_shows_what_a_write_would_replace(home):
    (home.work / "a").write_text("first\n@@ second")
    home.server.script.play(call("write", path="a", content="oops\n"), "Done.")
    async with editing() as editor:
        editor.choices = ["no"]
        await editor.say(await opened(editor, home), "go")
    [change] = editor.requests[0][0].content
    assert (change.old_text, change.new_text) == ("first\n@@ second", "oops\n")


@in_loop
async def test_steering_joins_a_running_turn_and_is_handed_back_if_there_is_none(home):
    home.server.script.play(call("bash", command="until [ -e go ]; do sleep 0.02; done"), "Done.")
    async with editing("--allow", "bash") as editor:
        assert editor.about.field_meta["steering"]["supported"]
        message = {"sessionId": await opened(editor, home), "prompt": [{"type": "text", "text": "Be brief."}]}
        with pytest.raises(acp.RequestError, match="No turn"):
            await editor.agent.ext_method("session/steering", message)
        message["_meta"] = {"steering": {"idleBehavior": "promptRequired"}}
        assert (await editor.agent.ext_method("session/steering", message))["outcome"] == "promptRequired"
        turn = asyncio.create_task(editor.say(message["sessionId"], "go"))
        await until(lambda: editor.of("tool_call"))
        assert await editor.agent.ext_method("session/steering", message) == {"outcome": "injected"}
        (home.work / "go").touch()
        assert await turn == "end_turn" and home.sent().count("Be brief.") == 1


@in_loop
async def test_cancel_ends_a_turn_wherever_it_is_and_so_does_leaving(home):
    async with editing("--allow", "bash") as editor:
        id = await opened(editor, home)
        sleep = call("bash", command="sleep 600")
        for step, reached in [
            (sleep, lambda: True),
            (sleep, lambda: editor.of("tool_call")),
            (call("write", path="a", content=""), lambda: editor.requests),
        ]:
            home.server.script.play(step)
            editor.updates.clear()
            turn = asyncio.create_task(editor.say(id, "go"))
            await asyncio.sleep(0)
            await until(reached)
            await editor.agent.cancel(session_id=id)
            assert await turn == "cancelled"
        assert editor.of("tool_call_update")[-1].status == "failed"
        turn = asyncio.create_task(editor.say(id, "go"))
        await until(lambda: len(editor.requests) == 2)
        with pytest.raises(acp.RequestError, match="another turn"):
            await editor.say(id, "And this.")
    assert (await turn, home.harness.sessions.get(id).status) == ("cancelled", "interrupted")


@in_loop
async def test_images_files_commands_choices_and_failures(home):
    (prompts := home.data / "registry/prompts").mkdir(parents=True)
    (prompts / "review.md").write_text("---\ndescription: Review a file.\n---\nLook hard at $ARGUMENTS")
    async with editing() as editor:
        id = await opened(editor, home)
        await until(lambda: editor.of("available_commands_update"))
        assert "review" in [command.name for command in editor.updates[0].available_commands]
        file = embedded("file:///src/a%20b.py", "x = 1")
        await editor.say(id, "/review ", file, schema.ImageContentBlock(data="aGVsbG8=", mime_type="image/png"))
        assert all(part in home.sent() for part in ("Look hard at @/src/a b.py", "x = 1", "base64,aGVsbG8="))

        home.server.script.play(
            [call("ask_user", question="Which?", options=["a", "b"]), call("ask_user", question="?")], "OK"
        )
        editor.choices = ["b"]
        await editor.say(id, "Ask me.")
        assert home.results() == ["b", "The person gave no answer."]

        with pytest.raises(acp.RequestError, match="no command '/reviw'"):
            await editor.say(id, "/reviw")
        with pytest.raises(acp.RequestError, match="no sound"):
            await editor.say(id, "Listen.", schema.AudioContentBlock(data="aGVsbG8=", mime_type="audio/wav"))
        with pytest.raises(acp.RequestError, match="absolute"):
            await editor.agent.new_session(cwd="here", mcp_servers=[])


@in_loop
async def test_the_editors_servers_serve_one_session_and_inherit_nothing(home):
    home.harness.secrets.set("TOKEN", "the-persons-own-secret")
    home.harness.approvals.add("mcp__fake__env")
    given = [schema.EnvVariable(name="GIVEN", value="by the editor ${TOKEN}")]
    local = schema.McpServerStdio(name="Fake", command=sys.executable, args=["-S", mcp_fake.__file__], env=given)
    forms = schema.ClientCapabilities(
        elicitation=schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())
    )
    with mcp_fake.Remote() as server:
        remote = schema.HttpMcpServer(type="http", name="far", url=server.url, headers=[])
        async with editing(capabilities=forms) as editor:
            home.server.script.play(
                call("mcp_call_tool", connection="fake", tool="env"),
                call("mcp_call_tool", connection="session_far", tool="echo", args={"text": "hello"}),
                call("ask_user", question="Name?"),
                "Done.",
            )
            editor.choices = ["once", "once"]
            await editor.say(await opened(editor, home, [local, remote]), "go")
            assert "by the editor ${TOKEN}" in home.results()[0] and "test-key" not in home.results()[0]
            assert home.results()[1:] == ["echo: hello", "Re: ask-user asks: Name?"]
            assert [shown.title for shown, _ in editor.requests] == ["mcp__session_fake__env", "mcp__session_far__echo"]
            home.server.script.play("Done.")
            await editor.say(await opened(editor, home), "go")
            assert "mcp_call_tool" not in home.offered()
    assert home.harness.apps.list() == []


def test_piped_lines_are_answered_and_a_bad_one_is_survived(home):
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    wrong = [{"id": 2, "method": "fly"}, {"id": 3, "method": "session/prompt", "params": {"sessionId": []}}]
    stray = [{"id": [], "result": 1}, {"method": "session/cancel", "params": 3}]
    lines = "\n".join(["nonsense", *map(json.dumps, [*stray, *wrong, hello])])
    replies = {one["id"]: one for one in map(json.loads, home.cli("acp", input=lines).stdout.splitlines())}
    assert replies.pop(1)["result"]["agentCapabilities"]["loadSession"]
    assert {id: one["error"]["code"] for id, one in replies.items()} == {None: -32700, 2: -32601, 3: -32602}


@in_loop
async def test_a_mentioned_file_that_a_rule_closes_is_left_out(home):
    home.server.script.play("OK")
    async with editing("--deny", "Read(.env)") as editor:
        files = [embedded((home.work / name).as_uri(), f"inside {name}") for name in ("app/.env", "a.py")]
        await editor.say(await opened(editor, home), "Look", *files)
    assert ("inside a.py" in home.sent(), "inside app/.env" in home.sent()) == (True, False)


def test_an_embedded_file_cannot_end_its_block_or_start_a_command():
    file = Block("resource", resource=Resource("file:///a.md", "```\nhi"))
    assert prompt_of([file, Block("text", "Why?")]).text == "@/a.md\nWhy?\n\n/a.md:\n````\n```\nhi\n````"


@in_loop
async def test_a_reply_that_was_cut_or_refused_is_no_end_of_turn(home, monkeypatch):
    with FaultServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        async with editing() as editor:
            id = await opened(editor, home)
            for said, reason in (
                (Said("Half", stop="length"), "max_tokens"),
                (Said("No", stop="refusal"), "refusal"),
                (Said(calls=[("c1", "ls", "[1]")]), "max_turn_requests"),
            ):
                server.play(said)
                assert await editor.say(id, "Go.") == reason


@in_loop
async def test_the_editor_sets_the_mode_and_hears_when_an_approved_plan_changes_it(home):
    home.server.script.play(call("present_plan", plan="1. Make it."), call("bash", command="touch made"), "Done.")
    async with editing() as editor:
        session = await editor.agent.new_session(cwd=str(home.work), mcp_servers=[])
        id, modes = session.session_id, session.modes
        assert (modes.current_mode_id, [mode.id for mode in modes.available_modes]) == ("ask", ["ask", "auto", "plan"])
        with pytest.raises(acp.RequestError, match="no mode"):
            await editor.agent.set_session_mode(session_id=id, mode_id="free")
        await editor.agent.set_session_mode(session_id=id, mode_id="plan")
        editor.choices = ["Carry it out in auto mode"]
        await editor.say(id, "Plan it.")
    [(shown, _)] = editor.requests
    assert (shown.kind, shown.content[0].content.text) == ("switch_mode", "1. Make it.")
    assert editor.of("current_mode_update")[-1].current_mode_id == "auto" and (home.work / "made").exists()


@in_loop
async def test_a_sessions_requests_keep_their_order_and_a_prompt_waits_for_a_cancelled_one(home):
    home.server.script.play(
        call("bash", command="touch begun; sleep 600"), call("write", path="a", content=""), "Done."
    )
    async with editing("--mode", "auto") as editor:
        id = await opened(editor, home)
        first = asyncio.create_task(editor.say(id, "go"))
        await until((home.work / "begun").exists)
        modes = (editor.agent.set_session_mode(session_id=id, mode_id=mode) for mode in ("auto", "plan"))
        *_, second = await asyncio.gather(editor.agent.cancel(session_id=id), *modes, editor.say(id, "again"))
        assert (await first, second) == ("cancelled", "end_turn")
    assert not (home.work / "a").exists()


def test_a_running_commands_output_shows_in_its_call(home):
    async def talk():
        async with editing() as editor:
            editor.choices = ["once"]
            turn = asyncio.create_task(editor.say(await opened(editor, home), "go"))
            await until(lambda: output(editor))
            (home.work / "go").touch()
            await turn
        return output(editor)

    def output(editor):
        return [str(one.content) for one in editor.of("tool_call_update") if one.content and not one.status]

    home.server.script.play(call("bash", command="echo $((6 * 7)); until [ -e go ]; do sleep 0.02; done"), "Done.")
    assert "42" in asyncio.run(talk())[0]


@in_loop
async def test_a_lock_file_holds_for_every_turn_as_it_was_at_the_start(home):
    home.load(blocking(home), blocked="payroll")
    home.harness.plugins.lock()
    home.harness.plugins.configure("acme-guard", {"blocked": "zzz"})
    async with editing("--locked", "harness.lock") as editor:
        home.harness.plugins.lock()
        home.server.script.play(call("read", path="payroll.txt"), "Done.")
        await editor.say(await opened(editor, home), "go")
    assert "blocked by" in home.results()[0]


@in_loop
async def test_a_plugins_follow_up_is_shown_and_asks_within_the_prompt(home):
    home.plugin("p", FOLLOWING, "[permissions]\nsession = true")
    home.server.script.play(call("write", path="a.txt", content="one"), "Heard.")
    async with editing() as editor:
        editor.choices = ["once"]
        assert await editor.say(await opened(editor, home), "/more") == "end_turn"
        assert editor.said().endswith("Heard.") and (home.work / "a.txt").exists()


@in_loop
async def test_a_session_is_loaded_without_its_rewound_turns_and_a_fork_with_its_past(home):
    home.run(call("ls"), "First.", prompt="one", session_id="s")
    home.harness.sessions.rewind("s", home.run("Second.", prompt="two", session_id="s").run_id)
    async with editing() as editor:
        for id in "s", home.harness.sessions.fork("s").id:
            editor.updates.clear()
            await editor.agent.load_session(cwd=str(home.work), session_id=id, mcp_servers=[])
            assert (editor.said("user_message_chunk"), editor.said()) == ("one", "First.")
            assert [shown.title for shown in editor.of("tool_call")] == ["ls"]


@in_loop
async def test_a_commands_request_for_a_host_or_a_path_names_it_and_ends_as_it_was_answered(home):
    (outside := home.folder / "outside").mkdir()
    host = home.server.url.split("/")[2]
    home.server.script.play(call("bash", command="true", needs=[f"network({host})", f"write({outside})"]), "Done.")
    async with editing("--allow", "bash") as editor:
        editor.choices = ["once", "no"]
        await editor.say(await opened(editor, home), "go")
    ends = {update.tool_call_id: update.status for update in editor.of("tool_call_update")}
    asked = [(shown.title, ends[shown.tool_call_id]) for shown, _ in editor.requests]
    assert asked == [(f"network {host}", "completed"), (f"write {outside}", "failed")]


@in_loop
async def test_the_commands_on_offer_are_those_of_the_lock_file(home):
    home.harness.plugins.install(home.project("inside", FOLLOWING))
    home.harness.plugins.lock()
    home.plugin("outside", FOLLOWING.replace("more", "other"))
    async with editing("--locked", "harness.lock") as editor:
        await opened(editor, home)
        await until(lambda: editor.of("available_commands_update"))
    assert [one.name for one in editor.of("available_commands_update")[0].available_commands] == ["init", "more"]


@in_loop
async def test_an_editor_with_no_forms_is_told_of_the_question_that_it_cannot_show(home):
    home.plugin("p", "@hookimpl\ndef turn_started(ctx): ctx.input('Which branch?')")
    async with editing() as editor:
        await editor.say(await opened(editor, home), "go")
    assert "p asks: Which branch?" in editor.said() and "unanswered" in editor.said()


def test_a_file_uri_is_checked_however_it_is_written():
    with pytest.raises(UsageError, match="is not the URI of a file"):
        prompt_of([Block("resource_link", uri="file://[a/b")])
    secret = Block("resource", resource=Resource("FILE:///app/.env", "KEY=1"))
    assert "KEY" not in prompt_of([secret], {"/app/.env": "read(.env)"}.get).text
