"""Plugins that extend each other: `register_hooks` and `ctx.hooks`."""

import json

import pytest

from harness_core.errors import Stopped
from harness_core.plugins.attachments import Scope
from harness_core.run_events import PluginFailed, PluginSkipped
from harness_core.testing.script import call
from hookspecs import Caller, hookimpl
from support import STUCK, eventually

BASE = """
def rate(word, loud=False): ...

@hookimpl
def register_hooks(register):
    register(rate, strict=%s)

def ask(ctx, how: str = "ctx.hooks.rate(word='tea')"):
    return eval(how)

@hookimpl
def register_tools(register):
    register(ask)
"""


def rating(body, arguments="word", mark=""):
    return f"@hookimpl{mark}\ndef rate({arguments}):\n    {body}\n"


def ask(home, how=None, **options):
    return home.result_of(call("ask", **({"how": how} if how else {})), allow=["ask"], **options)


def told(home, kind):
    return " ".join(event.body.message for event in home.events if isinstance(event.body, kind))


def test_results_come_in_order_without_none_from_each_plugins_own_worker(home):
    home.plugin("base", BASE % False)
    assert ask(home) == "[]"
    home.plugin("a", rating("return [word, loud]", "word, loud"))
    home.plugin("b", rating("return None", ""))
    home.plugin("c", "@hookimpl\nasync def rate(**all):\n    return all")
    home.plugin("d", rating("return ctx.data_dir.name", "ctx", "(tryfirst=True)"))
    home.plugin("e", rating("return 0"))
    assert json.loads(ask(home)) == ["d", ["tea", False], {"word": "tea", "loud": False}, 0]
    assert json.loads(ask(home, "ctx.hooks.rate('jam', True)"))[1] == ["jam", True]
    assert home.harness.plugins.show("base").declares == ("rate(word, loud)",)


def test_only_json_crosses_even_inside_the_host(home):
    class Own:
        @hookimpl
        def rate(self, word):
            word.append("changed")
            return (1, 2)

    home.plugin("base", BASE % False)
    typed = "from dataclasses import dataclass\n@dataclass\nclass Cup:\n    size: int\n"
    home.plugin("typed", typed + rating("return Cup(word[0].size + 1)", "word: list[Cup]"))
    home.plugin("wrong", rating("return object()"))
    home.reopen(plugins={"own": Own()})
    assert ask(home, "ctx.hooks.rate([{'size': 1}])") == '[[1,2],{"size":2}]'
    assert "wrong: its rate hook raised" in told(home, PluginFailed)
    assert "TypeError" in ask(home, "ctx.hooks.rate(object())")


@pytest.mark.parametrize(
    ("how", "fault"),
    [
        ("ctx.hooks.rat('a')", "Did you mean 'rate'?"),
        ("ctx.hooks.tool_gate(call={})", "There is no hook"),
        ("ctx.hooks.rate()", "cannot be called as rate()"),
        ("ctx.hooks.rate('a', word='b')", "cannot be called"),
        ("ctx.hooks.rate('a', soft=True)", "cannot be called"),
    ],
)
def test_a_wrong_call_says_why(home, how, fault):
    home.plugin("base", BASE % False)
    assert fault in ask(home, how)


def test_scopes_and_trust_hold(home):
    home.plugin("base", BASE % False)
    home.plugin("extra", rating("return 1"))
    home.harness.plugins.detach("extra", Scope(agent_id="quiet"))
    assert (ask(home), ask(home, caller=Caller(agent_id="quiet"))) == ("[1]", "[]")
    home.harness.plugins.detach("base", Scope(agent_id="alone"))
    home.run("Hello.", caller=Caller(agent_id="alone"))
    assert not told(home, PluginSkipped)
    home.harness.plugins.untrust("extra")
    assert ask(home) == "[]"


def test_one_that_hangs_is_killed_before_the_hook_that_called_it(home, skip_ahead):
    caller = "@hookimpl\ndef turn_started(ctx):\n    return AddContext(f'rated {ctx.hooks.rate(1)}')"
    home.plugin("base", BASE % False + caller)
    home.plugin("quick", rating("return 1"))
    home.plugin("slow", rating(f"{STUCK}; time.sleep(600)", "word, ctx"))
    skip_ahead(23.5)  # it has four fifths of its caller's time
    home.run("Hello.")
    assert "rated [1]" in home.sent() and "slow: its rate hook timed out" in told(home, PluginFailed)


def test_a_strict_hook_fails_with_an_implementation_that_did_not_opt_out(home):
    home.plugin("base", BASE % True)
    home.plugin("lenient", rating("1 / 0", mark="(on_error='continue')"))
    assert ask(home) == "[]"
    home.plugin("plain", rating("os._exit(1)"))
    assert "plain: its rate hook exited" in ask(home)


def test_a_circle_is_an_error_for_the_first_caller_even_if_it_is_caught(home):
    home.plugin("base", BASE % False + "@hookimpl\ndef echo(ctx):\n    return ctx.hooks.rate('again')")
    declares = "@hookimpl\ndef register_hooks(register):\n    register(lambda: None, name='echo')\n"
    home.plugin("extra", declares + rating("try: ctx.hooks.echo()\n    except ToolError: return 1", "ctx"))
    assert "in a circle: base calls rate, extra calls echo, base calls rate." in ask(home)
    home.harness.plugins.detach("extra")
    assert ask(home) == "[]"


def test_a_hook_that_could_never_be_called_keeps_its_plugin_from_loading(home):
    assert "There is no hook 'rate'" in home.plugin("early", rating("return 1")).fault
    assert not home.plugin("patient", rating("return 2"), 'extends = ["base"]').fault
    assert "Did you mean" in home.plugin("slip", "@hookimpl\ndef tool_gat(call): ...", 'extends = ["x"]').fault
    home.harness.plugins.detach("slip")
    home.plugin("base", BASE % False)
    assert "has no argument 'wort'. Did you mean 'word'?" in home.plugin("wrong", rating("...", "wort")).fault
    home.plugin("twin", BASE.replace("ask", "other") % False)
    assert ask(home) == "[1,2]" and "declares the hook rate, as base does" in told(home, PluginSkipped)
    declares = "@hookimpl\ndef register_hooks(register):\n    register(lambda call: None, name='tool_gate')"
    assert "a hook of the harness" in home.plugin("forger", declares).fault
    assert (
        "while the plugin loads" in home.plugin("hasty", "@hookimpl\ndef register_tools(ctx): ctx.hooks.rate(1)").fault
    )


def test_a_guard_whose_update_misspells_its_hook_still_stops_turns(home):
    home.plugin("guard", "@hookimpl\ndef tool_gate(call): ...")
    home.harness.plugins.update("guard", home.project("guard", "@hookimpl\ndef before_each(call): ..."))
    home.harness.plugins.trust("guard", home.harness.plugins.review("guard").hash)
    with pytest.raises(Stopped, match="There is no hook"):
        home.run("Hello.")


def test_two_folders_for_one_run_and_a_call_outside_any_turn(home):
    folders = [home.project("a", rating("return 1")), home.project("base", BASE % False)]
    assert ask(home, plugins=folders) == "[1]"
    home.plugin("base", BASE % False + "@hookimpl\ndef history_run_ended(ctx):\n    ctx.log(ctx.hooks.rate(1))")
    home.plugin("a", rating("return 'heard'"))
    home.run("Hello.")
    eventually(lambda: "['heard']" in home.harness.plugins.show("base").log)


@pytest.mark.parametrize("strict", [False, True])
def test_a_strict_hook_fails_while_a_plugin_that_extends_its_owner_cannot_run(home, strict):
    home.plugin("base", BASE % strict)
    home.plugin("judge", rating("return 'no'"), "extends = ['base']")
    home.harness.plugins.untrust("judge")
    assert ("judge extends base, and is not running" if strict else "[]") in ask(home)
    home.harness.plugins.detach("judge")
    assert ask(home) == "[]"
