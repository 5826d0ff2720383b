"""What someone writes who has read the design and none of the source."""

import asyncio
import json
from contextvars import ContextVar
from functools import partial, update_wrapper
from typing import Annotated

import pytest

from harness_core import Attachment, Caller, FileConversationStore, Harness, HarnessError, PluginDescriptor
from harness_core.errors import UsageError
from harness_core.ports.apps import SecretProvider
from harness_core.testing.script import call
from hookspecs import Context, Deny, hookimpl


def harness(home, **ports):
    return Harness(home.folder / "d", home.folder / "s", **ports)


def test_a_plain_class_needs_only_the_methods_that_it_uses(home, caplog):
    heard = []

    class Policy:
        def authorize(self, session, tool):
            return tool == "ls"

    class Folders:
        def prepare(self, session_id, workspace, report):
            return home.work

        def release(self, session_id, force=False):
            heard.append("released")

    class Bell:
        def notify(self, title, body, on_click):
            heard.append(body)

    home.server.script.play(call("ls"), call("read", path="x"), "Done.")
    with harness(home, policy=Policy(), workspaces=Folders(), notifier=Bell()) as own:
        run = own.sessions.run("Go", tools=["read"])
    assert [denied.tool for denied in run.denied] == ["read"]
    assert sorted(heard) == ["Done.", "released"] and not caplog.records


@pytest.mark.parametrize("methods", [["authorise", "scope"], ["allows"], []])
def test_a_misspelt_policy_never_gets_the_default_that_permits(home, methods):
    with pytest.raises(UsageError, match="has no method authorize"):
        harness(home, policy=type("Policy", (), dict.fromkeys(methods, print))())


@pytest.mark.parametrize("name", ["deny", "allow", "gated", "tools", "plugins", "attachments"])
def test_a_text_in_place_of_a_list_is_not_taken_letter_by_letter(home, name):
    with pytest.raises(UsageError, match=f"{name} must be a list"):
        home.harness.sessions.run("Go", **{name: "read"})


def test_a_list_of_messages_is_no_prompt(home):
    with pytest.raises(UsageError, match="must be a text"):
        home.harness.sessions.run([{"role": "user", "content": "Go"}])


def test_functions_in_the_wrong_place_are_pointed_to_the_right_one(home):
    sessions = home.harness.sessions
    for attempt in (
        partial(sessions.provide, [len]),
        *(partial(home.run, **{key: [len]}) for key in ("tools", "gated")),
    ):
        with pytest.raises(UsageError) as raised:
            attempt()
        assert "provide(lambda session" in raised.value.fix
    assert home.run().status == "done"


def test_a_caller_of_the_wrong_type_is_named(home):
    with pytest.raises(UsageError, match="Caller"):
        home.harness.sessions.run("Go", caller={"agent_id": "a"})


def test_call_gives_what_json_would(home):
    with harness(home, descriptors=[PluginDescriptor("orders")]) as own:
        listed = own.call("plugins.list")
    assert listed == json.loads(json.dumps(listed))


def test_plugin_methods_take_either_name_for_the_id(home):
    assert not home.harness.call("plugins.detach", {"pluginId": "web", "scope": {}})["enabled"]
    assert not home.harness.call("plugins.show", {"id": "web"})["enabled"]
    assert home.harness.call("plugins.inherit", {"pluginId": "web"})["enabled"]
    with pytest.raises(UsageError):
        home.harness.call("plugins.detach", {"pluginId": "web", "id": "coding"})


class Redactor:
    @hookimpl
    def user_prompt(self, prompt):
        return prompt.replace(text=prompt.text.replace("hush", "***") + "\nBe brief.")


class Refuser:
    @hookimpl
    def user_prompt(self, prompt):
        return Deny("No.") if "hush" in prompt.text else None


@pytest.mark.parametrize(("guard", "kept"), [(Redactor, "notes.txt"), (Refuser, "attachment")])
def test_the_names_of_attachments_pass_the_prompts_guards(home, guard, kept):
    files = [Attachment(data=b"1", name="hush.csv"), Attachment(data=b"2", name="notes.txt"), home.work / "hush/gone"]
    home.server.script.play("Seen.")
    with harness(home, plugins=[guard()]) as own:
        assert own.sessions.run("Look", cwd=home.work, attachments=files).status == "done"
    first, second = sorted(home.work.glob("attachments/*"))
    assert "hush" not in first.name and first.read_bytes() == b"1" and second.name.endswith(kept)
    stored = b"".join(path.read_bytes() for path in (home.folder / "d").rglob("*") if path.is_file())
    assert first.name.encode() in stored and b"could not be attached" in stored and b"hush" not in stored


@pytest.mark.parametrize("wrap", [lambda bound: bound, lambda bound: update_wrapper(bound, bound.func)])
def test_what_a_partial_binds_is_out_of_the_models_reach(home, wrap):
    def orders(status: str, user: str):
        """List orders."""
        return f"{status} of {user}"

    home.harness.sessions.provide(lambda session: [wrap(partial(orders, user="alice"))])
    home.run([call("orders", status="open"), call("orders", status="open", user="bob")], "Done.", tools=["orders"])
    assert home.results()[0] == "open of alice" and "unknown field `user`" in home.results()[1]
    [tool] = home.server.requests[0]["tools"]
    assert (
        tool["function"]["description"] == "List orders." and "user" not in tool["function"]["parameters"]["properties"]
    )


def test_a_tool_whose_result_is_not_json_is_said_to_have_run(home):
    def pay():
        return object()

    home.harness.sessions.provide(lambda session: [pay])
    assert "It ran to its end, and only its result is lost. A object has no JSON form" in home.result_of(call("pay"))


def typed_ping(host: str): ...
def described_ping(host: Annotated[str, "A name"]): ...
def untyped_ping(host="localhost"): ...


@pytest.mark.parametrize("ping", [typed_ping, described_ping, untyped_ping])
def test_a_text_parameter_that_the_harness_would_fill_in_is_refused(home, ping):
    home.harness.sessions.provide(lambda session: [ping])
    with pytest.raises(HarnessError, match="fills in the parameter host"):
        home.run("Done.")


def test_a_number_in_the_caller_is_refused_before_it_is_stored(home):
    with pytest.raises(UsageError, match="actor must be a text"):
        home.run("Done.", caller=Caller(actor=7))


def test_a_store_with_an_async_method_is_refused(home):
    class Store(FileConversationStore):
        async def append(self, session_id, messages): ...

    with pytest.raises(UsageError, match=r"Store\.append is async"):
        harness(home, conversations=Store(str(home.folder)))


def test_a_conversation_store_needs_no_checkpoints(home):
    files = FileConversationStore(home.folder)
    methods = {name: getattr(files, name) for name in ("get", "append", "replace", "forget")}
    home.reopen(conversations=type("Store", (), methods)())
    assert home.run("Done.", caller=Caller(user_id="alice")).status == "done"


def test_a_context_may_hold_texts(home):
    def greet(ctx: Context[dict[str, str]]) -> str:
        return ctx.deps["name"]

    home.harness.sessions.provide(lambda session: [greet])
    assert home.result_of(call("greet"), deps={"name": "Ann"}) == "Ann"


def test_a_function_that_could_never_run_as_a_tool_is_refused(home):
    async def yields(order: int):
        """Pay."""
        yield "paid"

    def by_place(order: int, /):
        """Pay."""

    tools = []
    home.harness.sessions.provide(lambda session: tools)
    for function, cause in ((yields, "would never run"), (by_place, "positional-only")):
        tools[:] = [function]
        with pytest.raises(HarnessError, match=cause):
            home.run()


def test_an_async_tool_has_the_callers_context_when_a_turn_is_run_inside_an_event_loop(home):
    user = ContextVar("user", default="nobody")

    async def who():
        """Say who is signed in."""
        return user.get()

    async def handler():
        user.set("alice")
        return home.result_of(call("who"))

    home.harness.sessions.provide(lambda session: [who])
    assert asyncio.run(handler()) == "alice"


def test_an_apps_port_that_would_never_be_heard_is_refused(home):
    class Secrets(SecretProvider):
        async def unregister(self, token): ...

    with pytest.raises(UsageError, match="it has no method token"):
        harness(home, token_injector=lambda *given: "token")
    with pytest.raises(UsageError, match="unregister is async"):
        harness(home, secret_provider=Secrets())


def test_an_apps_command_is_not_taken_a_letter_at_a_time(home):
    with pytest.raises(UsageError, match="command must be a list"):
        home.harness.apps.add("notes", command="python notes.py")
