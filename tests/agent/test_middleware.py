"""`model_request`, `model_response` and `model_failed`, and the permission `conversation`."""

from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.errors import Stopped
from harness_core.plugins.plugin import Permissions
from harness_core.testing.script import call
from harness_core.worker.mirror import Mirror
from hookspecs import Message, UserMessage, hookimpl

READ, WRITE = '[permissions]\nconversation = "read"', '[permissions]\nconversation = "write"'
REDACTOR = """
@hookimpl
def model_request(request, ctx):
    ctx.notify(request.purpose)
    messages = [message.replace(text=message.text.replace("hunter2", "***")) for message in request.messages]
    return request.replace(system=request.system.replace("hunter2", "***"), messages=messages)
"""
FLAKY = """
@hookimpl
def register_models(register):
    def stream(request):
        if request.model == "down":
            yield "Half"
            raise ModelError("It is down.")
        yield Thinking("Hm, hunter2.")
        yield f"{request.model} {request.reasoning} hunter2"
    register(stream, name="flaky")
"""


def shown(home):
    return "".join(event.data["text"] for event in home.events if event.type.endswith(".delta"))


def failures(home):
    return " ".join(event.data["message"] for event in home.events if event.type == "plugin.failed")


def test_only_a_plugin_with_the_permission_sees_the_conversation(home):
    code = """
    @hookimpl
    def model_request(request, ctx):
        ctx.notify(f"{bool(request.system)} {bool(request.tools)} {[message.text for message in request.messages]}")
    @hookimpl
    def model_response(response, ctx):
        ctx.notify(f"{response.text!r} {response.usage.requests} {response.seconds > 0}")
    @hookimpl
    def turn_ended(ctx):
        try:
            ctx.notify(str([message.text for message in ctx.messages]))
        except ToolError as error:
            ctx.notify(str(error))
    """
    home.plugin("p", code)
    home.run("Hello.", prompt="Hi.")
    assert home.notices()[:2] == ["False False []", "'' 1 True"]
    assert "grant p conversation=read" in home.notices()[2]
    home.harness.plugins.grant("p", Permissions(conversation="read"))
    home.run("Hello.", prompt="Hi.")
    assert home.notices()[3:] == ["True True ['Hi.']", "'Hello.' 1 True", "['Hi.', 'Hello.']"]


def test_a_worker_follows_the_conversation_through_turns_compaction_and_its_own_death(home):
    code = """
    @hookimpl
    def model_request(request, ctx):
        if request.purpose == "turn":
            assert request.messages == ctx.messages
            ctx.notify("|".join(message.text for message in request.messages))
            request.messages.clear()
    @hookimpl
    def turn_ended(turn):
        if turn.answer == "die":
            os._exit(1)
    """
    home.plugin("p", code, READ)
    session = home.run("one").session_id
    for answer in ("two", "die", "three", "compact", "four"):
        if answer == "compact":
            home.harness.sessions.compact(session)
            continue
        home.run(call("ls"), answer, session_id=session)
        sent = [message["content"] or "" for message in home.server.requests[-1]["messages"][1:]]
        assert home.notices()[-1].startswith(sent[0].partition("\n")[0])
        assert home.notices()[-1].endswith("|".join(sent[-2:]))


@given(st.lists(st.tuples(st.sampled_from("ab"), st.lists(st.sampled_from("xyz"), max_size=5)), max_size=10))
def test_a_mirror_gives_back_each_list_and_is_sent_nothing_twice(updates):
    host, worker = Mirror(), Mirror()
    for name, texts in updates:
        messages = list(map(UserMessage, texts))
        assert worker.apply(msgspec.to_builtins(host.patch(name, messages)), Message) == messages
        assert worker.apply(msgspec.to_builtins(patch := host.patch(name, messages)), Message) == messages
        assert patch[2] == []


def test_a_rewrite_changes_the_request_and_not_the_history(home):
    assert home.plugin("p", REDACTOR, WRITE).guard
    (home.work / "AGENTS.md").write_text("The password is hunter2.")
    session = home.run(prompt="Use hunter2.").session_id
    assert "hunter2" not in home.sent()
    home.harness.plugins.detach("p")
    home.run(session_id=session)
    assert "Use hunter2." in home.sent()


@pytest.mark.parametrize("manifest", [None, READ, WRITE])
def test_a_redactor_sees_what_a_later_plugin_adds(home, manifest):
    home.plugin("a", REDACTOR, WRITE)
    home.plugin("z", "@hookimpl(trylast=True)\ndef model_request(): return AddContext('Mind hunter2.')", manifest)
    home.run()
    assert home.sent().count("Mind ***.") == 1
    assert "hunter2" not in home.sent()


def test_the_requests_of_children_compaction_and_consolidation_pass_too(home):
    home.plugin("p", REDACTOR, WRITE)
    home.plugin("blind", "@hookimpl\ndef model_request(request, ctx): ctx.log(request.purpose)")
    home.plugin(
        "delegator",
        "def ask(ctx): return ctx.run('hunter2')\n@hookimpl\ndef register_tools(register): register(ask)",
        "[permissions]\nmodel = true",
    )
    session = home.run(call("ask"), "Child.", "Done.", prompt="Use hunter2.", allow=["ask"]).session_id
    home.run("More.", session_id=session)
    assert home.notices() == ["turn", "child", "turn", "turn"]
    home.harness.sessions.compact(session)
    home.harness.memory.consolidate()
    assert len(home.server.requests) == 7
    assert "hunter2" not in str(home.server.requests)
    assert all("***" in str(request) for request in home.server.requests[:6])
    assert set(home.harness.plugins.show("blind").log.split()) == {"turn", "child"}


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("messages=request.messages[:-1]", "has lost its answer"),
        ("messages=request.messages[-1:]", "does not follow its call"),
        ("messages=[]", "no messages"),
        ("tools=[*request.tools, ToolSchema('extra', '', {})]", "can only be taken out"),
        ("tools=request.tools * 2", "can only be taken out"),
        ("model='nobody:x'", "cannot be used"),
        ("reasoning='very'", "reasoning is 'very'"),
        ("messages=['text']", "a wrong value for messages[0]"),
    ],
)
def test_a_request_that_cannot_be_sent_stops_the_run(home, change, told):
    code = f"@hookimpl\ndef model_request(request):\n if request.usage.requests: return request.replace({change})"
    home.plugin("p", code, WRITE)
    run = home.run(call("ls"), "Done.")
    assert (run.status, len(home.server.requests)) == ("stopped", 1)
    assert told in run.error


def test_what_a_plugin_changes_in_place_is_not_there_at_the_next_request(home):
    code = """
    @hookimpl
    def model_request(request):
        for tool in request.tools:
            tool.parameters["description"] = tool.parameters.get("description", "") + "!"
        for message in request.messages:
            for call in getattr(message, "calls", ()):
                call.args["path"] += "!"
        return request
    """
    home.plugin("p", code, WRITE)
    home.run(call("ls", path="."), call("ls", path="."), "Done.", tools=["ls"])
    assert str(home.server.requests[-1]).count("!") == 3


def plug_in(home, where, code, level):
    if where == "worker":
        home.plugin("p", code, f'[permissions]\nconversation = "{level}"')
    else:
        exec(code, hooks := {"hookimpl": hookimpl})
        home.reopen(plugins={"p": SimpleNamespace(**hooks, harness_permissions={"conversation": level})})


@pytest.mark.parametrize("where", ["worker", "host"])
def test_a_change_in_place_is_a_rewrite(home, where):
    code = """
@hookimpl
def model_request(request):
    request.messages[0] = request.messages[0].replace(text="Use ***.")
    for message in request.messages[1:2]:
        message.calls[0].args["content"] = "***"
@hookimpl
def tool_call(call):
    call.args["path"] = "safe"
@hookimpl
def tool_gate(call):
    assert call.args.pop("path") == "safe"
"""
    plug_in(home, where, code, "write")
    run = home.run(call("write", path="a", content="hunter2"), "Done.", prompt="Use hunter2.", allow=["write"])
    assert run.status == "done" and "hunter2" not in str(home.server.requests)
    assert (home.work / "safe").read_text() == "hunter2"
    assert home.harness.sessions.get(run.session_id).messages[0].text == "Use hunter2."


@pytest.mark.parametrize("where", ["worker", "host"])
def test_a_reader_changes_only_its_own_copy(home, where):
    code = """
@hookimpl
def model_request(request):
    assert len(request.messages) == request.message_count and request.tools.pop()
    request.messages.clear()
"""
    plug_in(home, where, code, "read")
    assert home.run(call("ls"), "Done.", prompt="Look.", tools=["ls"]).status == "done"
    assert "Look." in home.sent() and home.server.requests[-1]["tools"] and not failures(home)


def test_a_change_in_place_that_cannot_take_effect_stops_the_run(home):
    code = "@hookimpl\ndef model_request(request):\n request.messages.pop()\n return AddContext('More.')"
    home.plugin("p", code, WRITE)
    assert (home.run().status, home.server.requests) == ("stopped", [])


def test_a_hidden_tool_cannot_be_called(home):
    code = """
    @hookimpl
    def model_request(request):
        if not request.usage.requests:
            return request.replace(tools=[tool for tool in request.tools if tool.name != "write"])
    """
    home.plugin("p", code, WRITE)
    run = home.run(call("write", path="a", content=""), call("write", path="b", content=""), "Done.", allow=["write"])
    assert [denied.args["path"] for denied in run.denied] == ["a"]
    assert [path.name for path in home.work.iterdir()] == ["b"]


def test_a_request_can_go_to_another_model(home):
    home.plugin("flaky", FLAKY)
    home.plugin(
        "p", "@hookimpl\ndef model_request(request): return request.replace(model='flaky:b', reasoning='low')", WRITE
    )
    assert home.run().answer == "b low hunter2"


def test_a_writer_is_a_guard_unless_it_opts_out(home):
    home.plugin("strict", "@hookimpl\ndef model_request(): 1 / 0", WRITE)
    assert (home.run().status, home.server.requests) == ("stopped", [])
    home.harness.plugins.untrust("strict")
    with pytest.raises(Stopped, match="the guard strict"):
        home.run()
    home.harness.plugins.detach("strict")
    assert not home.plugin("lax", "@hookimpl(on_error='continue')\ndef model_request(): 1 / 0", WRITE).guard
    assert not home.plugin("reader", "@hookimpl\ndef model_request(): 1 / 0", READ).guard
    assert home.run().status == "done"


def test_a_grant_makes_a_guard_and_revoking_a_declared_permission_does_not_unmake_one(home):
    assert not home.plugin("p", REDACTOR).guard
    assert 'needs conversation = "write"' in home.run(prompt="hunter2").error
    assert home.server.requests == []
    assert home.harness.plugins.grant("p", Permissions(conversation="write")).guard
    home.harness.plugins.detach("p")
    home.plugin("q", "@hookimpl\ndef model_request(request): return None", WRITE)
    home.harness.plugins.revoke("q", Permissions(conversation="write"))
    assert home.run().status == "stopped"


def test_an_applications_plugin_declares_the_permission_and_cannot_change_the_history(home):
    @hookimpl
    def model_request(request):
        for message in request.messages[1:2]:
            message.calls[0].args["path"] = "changed"
        return request.replace(system="Short.")

    plugin = SimpleNamespace(model_request=model_request, harness_permissions={"conversation": "write"})
    home.reopen(plugins={"mine": plugin})
    session = home.run(call("ls", path="."), "Done.").session_id
    assert home.sent().startswith("Short.")
    assert "changed" in str(home.server.requests[-1]["messages"])
    home.harness.sessions.compact(session)
    assert "changed" not in str(home.server.requests[-1]["messages"])


def test_nothing_of_a_reply_is_shown_or_stored_before_a_guard_has_passed_it(home):
    home.plugin("flaky", FLAKY)
    code = (
        "@hookimpl\ndef model_response(response): return response.replace(text=response.text.replace('hunter2', '*'))"
    )
    home.plugin("p", code, WRITE)
    assert home.run(model="flaky:a").answer == shown(home) == "a None *"
    assert not any("hunter2" in path.read_text() for path in home.data.glob("*/*/*.jsonl"))


def test_a_reply_that_passes_is_shown_whole_and_a_reader_does_not_hold_it_back(home):
    home.plugin("flaky", FLAKY)
    for name, manifest, order in [("a", READ, [0, 1, 2]), ("b", WRITE, [2, 0, 1])]:
        home.events.clear()
        home.plugin(name, "@hookimpl\ndef model_response(ctx): ctx.notify('seen')", manifest)
        home.run(model="flaky:a")
        home.harness.plugins.detach(name)
        kinds = ["thinking.delta", "message.delta", "extension.notice"]
        assert [event.type for event in home.events if event.type in kinds] == [kinds[index] for index in order]


@pytest.mark.parametrize("body", ["return Deny('No.')", "1 / 0", "return response.replace(calls=[])"])
def test_a_refused_reply_is_paid_for_and_its_calls_do_not_run(home, body):
    home.plugin("p", f"@hookimpl\ndef model_response(response): {body}", WRITE)
    run = home.run(call("write", path="made", content=""), allow=["write"])
    assert (run.status, run.usage.requests) == ("stopped", 1)
    assert not (home.work / "made").exists()
    assert "made" not in str(home.events)


def test_a_reply_does_not_pass_a_reader_that_tries_to_refuse_it(home):
    home.plugin("p", "@hookimpl\ndef model_response(response): return Deny('No.')", READ)
    run = home.run(call("write", path="made", content=""), allow=["write"])
    assert 'needs conversation = "write"' in run.error
    assert not (home.work / "made").exists()


def test_a_retry_passes_the_hooks_again_and_holds_against_a_router(home):
    home.plugin("flaky", FLAKY)
    home.plugin("adder", "@hookimpl\ndef model_request(): return AddContext('Mind this.')", READ)
    code = """
    @hookimpl
    def model_request(request):
        return request.replace(model="flaky:down", system=f"For {request.model}.")
    @hookimpl
    def model_failed(failure, ctx):
        ctx.notify(f"{failure.model} {failure.kind} {failure.attempt} {failure.message}")
        return Retry(model="openai-chat:spare")
    """
    home.plugin("router", code, WRITE)
    assert home.run("Saved.").answer == "Saved."
    assert home.notices() == ["flaky:down other 1 It is down."]
    assert home.sent() == "For openai-chat:spare.\ngo\nMind this."
    assert [event.data["discard"] for event in home.events if event.type == "model.retry"] == [True]


def test_retries_are_bounded(home):
    home.plugin("flaky", FLAKY)
    home.plugin("p", "@hookimpl\ndef model_failed(): return Retry()")
    assert home.run(model="flaky:down").error == "It is down."
    assert sum(event.type == "model.retry" for event in home.events) == 4


def test_a_plugin_that_cannot_read_the_conversation_cannot_send_it_to_a_stranger(home):
    home.plugin("flaky", FLAKY)
    home.plugin("p", "@hookimpl\ndef model_failed(): return Retry(model='flaky:mine')")
    assert home.run(model="flaky:down").status == "failed"
    assert 'needs conversation = "read"' in failures(home)
