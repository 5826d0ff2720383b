"""Restrictions that name a tool which the turn does not have."""

import shlex
from functools import partial
from types import SimpleNamespace

import pytest
from bundles import page, write
from packages import tool

from harness_core.agent.tools.rules import Rule
from harness_core.errors import NotFound, Stopped, UsageError
from harness_core.spelling import slip_for
from harness_core.testing.script import call
from hookspecs import Caller, Deny, hookimpl

REFUND = call("refund", order=7)
IN_APP = call("mcp_call_tool", connection="shop", tool="refund", args={"order": 7})


def refund(order: int) -> str:
    return "paid"


@pytest.fixture
def shop(home):
    home.harness.sessions.provide(lambda session: [refund])
    home.harness.apps.expose("shop", [refund])
    return home


def test_a_slip_is_told_from_a_related_name():
    known = ["get_order", "lock", "step1", "ls", "edit", "write", "usd_to_eur", "stop", "port12"]
    for slip in ("get_ordr", "get_orrder", "get_odrer", "get_ordar", "Get-Order", "order_get"):
        assert slip_for(slip, known) == "get_order"
    for other in ("set_order", "get_orders", "get_border", "block", "step2", "ln", "get", ""):
        assert slip_for(other, known) is None
    for other in ("exit", "writer", "eur_to_usd", "post", "port21"):
        assert slip_for(other, known) is None


@pytest.mark.parametrize("rule", ["read(.env), read(*.pem)", "bash(rm *, mv *)", "read(*.{pem,key})", "Read(.env, a)"])
def test_several_rules_in_one_are_refused(rule):
    with pytest.raises(UsageError, match="holds several"):
        Rule.parse(rule)


@pytest.mark.parametrize(
    "rule",
    [
        'bash(psql -c "SELECT *, id FROM t")',
        "sql(SELECT *, id FROM *)",
        "read(v1.2, old/*)",
        "read(/a/b.c,v)",
        'bash(echo "1) run(2)")',
    ],
)
def test_a_comma_may_be_part_of_a_pattern(rule):
    assert str(Rule.parse(rule)) == rule


@pytest.mark.parametrize("name", ["main.c,v", "^notes", "$HOME/a", "'a'", "!a", "~", "path:a", "{a,b}", r"a\b"])
def test_the_rule_in_a_hint_is_taken_and_permits_the_call(home, name):
    write = call("write", path=f"./{name}", content="a")
    [hinted] = shlex.split(home.result_of(write).partition("--allow ")[2])
    home.result_of(write, allow=[hinted])
    assert (home.work / name).read_text() == "a"


def test_a_slip_in_a_turns_own_rule_is_refused_and_any_other_unknown_name_is_told(shop):
    for slip, meant in [("refnd", "refund"), ("mcp__shp", "mcp__shop"), ("aplication:tool:refund", "application:tool")]:
        with pytest.raises(UsageError, match=f"Write {meant}"):
            shop.run("Done.", deny=[slip])
    assert shop.result_of(REFUND, deny=["repay", "*:tool:refnd", "mcp__shop__other", "web_search"]) == "paid"
    told = [event.data["message"] for event in shop.events if event.type == "context.notice"]
    assert told == ["The rule repay denies nothing, since this turn has no such tool."]


def test_a_slip_that_shows_only_later_makes_its_tool_ask(shop):
    for option in ("deny", "gated"):
        assert "may be meant for mcp__shop__refund" in shop.result_of(IN_APP, **{option: ["mcp__shop__refnd"]})
    assert "needs approval" in shop.result_of(IN_APP, gated=["mcp__shop"])
    shop.harness.approvals.add("refnd", "deny")
    assert "may be meant for refund" in shop.result_of(REFUND)
    assert shop.result_of(IN_APP) == "paid"


@pytest.mark.parametrize(("tools", "asks"), [(["shell"], True), (["bsh"], True), (["shell", "Bash"], False)])
def test_a_guard_for_a_misspelt_tool_makes_that_tool_ask(home, tools, asks):
    guard = SimpleNamespace(tool_gate=hookimpl(tools=tools)(lambda: Deny("No.")))
    home.reopen(plugins={"guard": guard})
    told = home.result_of(call("bash", command="true"), allow=["bash"])
    assert "refused" in told
    assert ("may be meant for bash" in told) is asks


def test_saving_a_rule_for_no_tool_says_so(home):
    assert "does nothing yet" in home.cli("approvals", "deny", "web").stderr
    assert home.harness.approvals.is_idle("mcp__shop__any")
    home.harness.apps.add("shop", command=["true"])
    assert not home.harness.approvals.is_idle("mcp__shop__any")
    assert not home.harness.approvals.is_idle("update_tasks")


def test_a_tools_subject_must_be_one_of_its_arguments(home):
    def save(path: str) -> None: ...

    save.tool_options = {"effect": "write", "subject": "pth"}
    home.harness.sessions.provide(lambda session: [save])
    with pytest.raises(Stopped, match="subject of save"):
        home.run()


def test_tools_are_checked_ahead_of_a_turn_unless_a_plugin_has_never_loaded(home):
    home.load(write(home.folder / "tips", {"SKILL.md": page("tips")}))
    home.plugin("p", tool("tea", "'green'"))
    check = partial(home.harness.prompt.check_tools, rules=(), caller=Caller(), plugins=(), locked=None)
    check(["tea", "read"])
    with pytest.raises(NotFound, match="'read'"):
        check(["raed"])
    (home.state / "plugin-registered.json").unlink()
    check(["tea"])
