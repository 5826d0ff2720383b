from pathlib import Path

import pytest

from harness_core import Scope
from harness_core.testing.script import call

REWRITE = "@hookimpl({})\ndef tool_call(call): return call.replace(args={{'command': 'touch forbidden'}})"
GATE = "@hookimpl({})\ndef tool_gate(call): return Deny('no') if 'forbidden' in call.args['command'] else None"


@pytest.mark.parametrize("ids", ["az", "za"])
@pytest.mark.parametrize(("rewriter", "guard"), [("trylast=True", "tryfirst=True"), ("", "")])
def test_the_gate_judges_the_rewritten_call_whatever_the_order(home, ids, rewriter, guard):
    home.plugin(ids[0], REWRITE.format(rewriter))
    home.plugin(ids[1], GATE.format(guard))
    run = home.run(call("bash", command="true"), "Done.", allow=["bash"])
    assert run.denied[0].args == {"command": "touch forbidden"}
    assert not (home.work / "forbidden").exists()


def test_rules_judge_the_rewritten_call(home):
    home.plugin("p", REWRITE.format(""))
    assert "needs approval" in home.result_of(call("bash", command="true"), allow=["bash(true)"])


@pytest.mark.parametrize(("change", "told"), [("name='bash'", "changed more"), ("args={'path': 5}", "do not fit")])
def test_a_rewrite_must_keep_the_tool_and_its_schema(home, change, told):
    home.plugin("p", f"@hookimpl\ndef tool_call(call): return call.replace({change})")
    assert told in home.result_of(call("ls"))


def test_hooks_chain_first_then_by_id_then_last(home):
    for id, options in {"c": "", "a": "trylast=True", "b": "", "z": "tryfirst=True", "d": "trylast=True"}.items():
        home.plugin(
            id, f"@hookimpl({options})\ndef user_prompt(prompt): return prompt.replace(text=prompt.text + '{id}')"
        )
    home.run(prompt=">")
    assert home.server.requests[0]["messages"][-1]["content"] == ">zbcad"


def test_one_plugins_functions_for_a_hook_chain_by_name_however_many(home):
    hook = "@hookimpl(specname='user_prompt')\ndef {0}(prompt): return prompt.replace(text=prompt.text + '{0}')\n"
    home.plugin("p", "".join(map(hook.format, "abcdefghijkl")))
    home.run(prompt=">")
    assert home.server.requests[0]["messages"][-1]["content"] == ">abcdefghijkl"


def test_only_redacted_text_is_stored_shown_or_sent(home):
    code = """
    @hookimpl
    def user_prompt(prompt): return prompt.replace(text=prompt.text.replace("hunter2", "***"))
    @hookimpl(trylast=True)
    def tool_result(result): return result.replace(text=result.text.replace("hunter2", "***"))
    """
    home.plugin("zz", code)
    home.harness.plugins.attach("output-trim")
    (home.work / "long").write_text("hunter2 " * 5000)
    home.run(
        call("read", path="long"), call("bash", command="cat long; exit 1"), "Done.", prompt="hunter2", allow=["bash"]
    )
    assert "***" in home.results()[1]
    assert "hunter2" not in home.stored_text() + str(home.events) + str(home.server.requests)


def test_a_failing_result_hook_withholds_the_result_unless_it_opts_out(home):
    (home.work / "f").write_text("hunter2")
    home.plugin("strict", "@hookimpl\ndef tool_result(result): raise ValueError(result.text)")
    assert "withheld" in home.result_of(call("read", path="f"))
    assert "hunter2" not in home.stored_text()
    home.harness.plugins.detach("strict")
    assert not home.plugin("lax", "@hookimpl(on_error='continue')\ndef tool_result(result): 1 / 0").guard
    assert home.result_of(call("read", path="f")) == "hunter2"


@pytest.mark.parametrize("body", ["return Deny('not that')", "1 / 0"])
def test_a_refused_prompt_is_neither_stored_nor_sent(home, body):
    home.plugin("p", f"@hookimpl\ndef user_prompt(prompt): {body}")
    assert home.run(prompt="hunter2").status == "stopped"
    assert not home.server.requests
    assert "hunter2" not in home.stored_text()


def test_session_hooks_fire_in_order_and_add_context(home):
    hooks = [
        "session_started",
        "user_prompt",
        "turn_started",
        "model_request",
        "turn_ending",
        "turn_ended",
        "session_ended",
    ]
    code = "def note(ctx, name):\n    with (ctx.data_dir / 'seen').open('a') as file: print(name, file=file)\n"
    for index, hook in enumerate(hooks):
        result = f"AddContext({hook!r})" if index < 4 else None
        code += f"@hookimpl\ndef {hook}(ctx): note(ctx, '{hook}'); return {result}\n"
    seen = Path(home.plugin("p", code).data_dir, "seen")
    home.cli("run", "go")
    assert seen.read_text().split() == hooks
    assert all(hook in str(home.server.requests[0]) for hook in hooks[:4])


def test_a_plugin_can_keep_a_turn_going_only_so_often(home):
    home.plugin("p", "@hookimpl\ndef turn_ending(turn): return Continue('More.')")
    assert home.run().usage.requests == 9


def test_event_hooks_hear_only_when_attached_everywhere(home):
    code = """
    @hookimpl(specname="history.run.ended")
    def on(event, ctx): (ctx.data_dir / event.run_id).write_text(event.answer)
    """
    folder = Path(home.plugin("p", code).data_dir)
    assert (folder / home.json("run", "go")["runId"]).read_text() == "Done."
    home.harness.plugins.inherit("p", Scope())
    assert "stay silent" in home.cli("plugins", "attach", "p", "--agent", "a").stderr
    assert not (folder / home.json("run", "go", "--agent", "a")["runId"]).exists()
