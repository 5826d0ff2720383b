import json
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from harness_core.agent.tools.arguments import repaired
from harness_core.testing.script import call
from hookspecs import ToolCall, ToolError, hookimpl

ITEM = {"type": "object", "properties": {"old": {"type": "string"}}, "additionalProperties": False}
SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "offset": {"type": "integer"},
        "ignore_case": {"type": "boolean"},
        "mode": {"enum": ["in_progress", "done"]},
        "either": {"anyOf": [{"type": "integer"}, {"type": "string"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "edits": {"type": "array", "items": {"$ref": "#/$defs/Item"}},
    },
    "required": ["path"],
    "additionalProperties": False,
    "$defs": {"Item": ITEM},
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*SCHEMA["properties"], *SCHEMA, "file", "enum", "anyOf", "$ref"]), inner)
    ),
    max_leaves=10,
)


def repair(given):
    sent = ToolCall("1", "tool", {}, malformed=given) if isinstance(given, str) else ToolCall("1", "tool", given)
    return repaired(sent, SCHEMA).args


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"offset": "2"}, {"offset": 2}),
        ({"offset": 2.0}, {"offset": 2}),
        ({"offset": None}, {}),
        ({"path": 7}, {"path": "7"}),
        ({"filePath": "a"}, {"path": "a"}),
        ({"path": "a", "file_path": "a"}, {"path": "a"}),
        ({"ignoreCase": "True"}, {"ignore_case": True}),
        ({"mode": "In-Progress"}, {"mode": "in_progress"}),
        ({"tags": "one"}, {"tags": ["one"]}),
        ({"edits": '[{"old_string": "x"}]'}, {"edits": [{"old": "x"}]}),
        ({"edits": {"oldText": "x"}}, {"edits": [{"old": "x"}]}),
        ({"arguments": {"path": "a"}}, {"path": "a"}),
        ('{"path": "a\nb\tc"}', {"path": "a\nb\tc"}),
        ('{"path": "a, }",}', {"path": "a, }"}),
        (r'{"path": "\d+\.py"}', {"path": r"\d+\.py"}),
        ("{'path': 'a', 'ignore_case': True}", {"path": "a", "ignore_case": True}),
        ('```json\n{"path": "a"}\n```', {"path": "a"}),
        ('{}{"path": "a"}', {"path": "a"}),
        (json.dumps('{"path": "a"}'), {"path": "a"}),
    ],
)
def test_a_slip_with_one_reading_is_repaired(given, meant):
    assert repair(given) == meant


@pytest.mark.parametrize(
    "given",
    [
        {"path": "a", "file_path": "b"},
        {"file": "a", "filePath": "b"},
        {"path": None},
        {"path": 1.10},
        {"offset": "2.5"},
        {"offset": "two"},
        {"offset": True},
        {"ignore_case": "maybe"},
        {"either": "2"},
        {"either": None},
        {"tags": "a, b"},
    ],
)
def test_what_is_right_or_has_no_single_reading_is_left_alone(given):
    assert repair(given) == given


@pytest.mark.parametrize("text", ['{"path": "a', '{"path": "a"', r'{"path": "C:\new\dir"}', "[1]", "[" * 5000])
def test_arguments_that_were_cut_short_or_could_mean_two_things_are_refused(text):
    with pytest.raises(ToolError, match="did not run"):
        repair(text)


@given(st.dictionaries(st.sampled_from([*SCHEMA["properties"], "file", "input"]), JSON))
def test_repairing_twice_changes_nothing_more(args):
    once = repair(args)
    assert set(once) == {"input"} or repair(once) == once


@given(st.dictionaries(st.sampled_from(["path", "type", "file"]), JSON), JSON, JSON)
@example({"path": []}, {"anyOf": {"path": None}}, None)
def test_no_schema_makes_repair_fail(args, inner, required):
    schema = {"properties": {"path": inner}, "required": required}
    assert isinstance(repaired(ToolCall("1", "tool", args), schema).args, dict)


def test_hooks_and_the_gate_see_the_repaired_call(home):
    seen = []

    @hookimpl(tryfirst=True)
    def tool_call(call):
        seen.append(call.args)

    home.reopen(plugins={"watch": SimpleNamespace(tool_call=tool_call)})
    (home.work / "a").write_text("one\ntwo\n")
    assert home.result_of(call("read", filePath="a", offset="2", limit=None)).startswith("two")
    assert seen == [{"path": "a", "offset": 2}]
    assert "refused" in home.result_of(call("read", file_path="a"), deny=["read(a)"])


def test_a_strangers_tool_is_repaired_too(home):
    code = """
        def double(count: int): return count * 2
        @hookimpl
        def register_tools(register): register(double)
    """
    home.plugin("maths", code)
    assert home.result_of(call("double", Count="21"), allow=["double"]) == "42"


@pytest.mark.parametrize(
    "sent", [call("read", where="a"), call("read", path="a", offset="two"), ToolCall("", "read", {}, malformed="{a")]
)
def test_an_error_names_the_right_form(home, sent):
    assert "read takes {path: string, offset?: integer" in home.result_of(sent)
