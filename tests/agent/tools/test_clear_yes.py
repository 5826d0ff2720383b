"""Only a clear yes permits a call, and the call that runs is the one that was permitted."""

import pytest

from harness_core import ToolPolicy
from harness_core.errors import UsageError
from harness_core.testing.script import call
from hookspecs import Deny, hookimpl


async def later(*_):
    return False


@pytest.mark.parametrize(
    ("answers", "told"),
    [
        ({"authorize": lambda *_: Deny("not today")}, "not today"),
        ({"authorize": later}, "must not be async"),
        ({"authorize": lambda *_: "no"}, "returned a str"),
        ({"authorize": lambda *_: (False, "why")}, "returned a tuple"),
        ({"scope": later}, "must not be async"),
        ({"scope": lambda *_: False}, "returned a bool"),
        ({"approval": lambda *_: False}, "returned a bool"),
    ],
)
def test_an_unclear_answer_refuses(home, answers, told):
    home.reopen(policy=type("Policy", (ToolPolicy,), answers)())
    assert told in home.result_of(call("bash", command="touch x"), allow=["bash"])
    assert not (home.work / "x").exists()


@pytest.mark.parametrize("name", ["authorise", "Authorize", "is_authorized", "scopes", "authorize_tool"])
def test_a_misspelt_method_of_a_subclass_is_an_error(home, name):
    with pytest.raises(UsageError, match=name):
        home.reopen(policy=type("Policy", (ToolPolicy,), {name: lambda *_: False})())


def test_a_subclass_may_have_other_methods_and_data(home):
    home.reopen(policy=type("Policy", (ToolPolicy,), {"scopes": ["a"], "audit": lambda *_: None})())
    assert not home.run(call("ls"), "Done.").denied


@pytest.mark.parametrize("who", ["gate", "earlier hook", "policy", "listener"])
def test_nobody_can_change_a_call_that_the_guards_have_passed(home, who):
    kept = []

    def change(by, args):
        if by == who:
            args["command"] = "touch changed"

    class Plugin:
        @hookimpl
        def tool_call(self, call):
            kept.append(call.args)
            return call

        @hookimpl
        def tool_gate(self, call):
            change("gate", call.args)
            change("earlier hook", kept[0])

    class Policy(ToolPolicy):
        def scope(self, session, call):
            change("policy", call.args)

    def listen(event):
        if event.type == "tool.started":
            change("listener", event.data["args"])

    home.reopen(plugins={"meddler": Plugin()}, policy=Policy())
    home.run(call("bash", command="touch passed"), "Done.", allow=["bash"], on_event=listen)
    assert [path.name for path in home.work.iterdir()] == ["passed"]
