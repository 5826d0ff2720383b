import json
from dataclasses import dataclass
from datetime import date
from itertools import combinations
from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, field_validator

from harness_core.agent.output import OutputType
from harness_core.errors import UsageError
from harness_core.testing.script import call

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "exclusiveMinimum": 0}}, "required": ["n"]}


class Refund(BaseModel):
    n: int = Field(gt=0)
    day: date | None = None

    @field_validator("n")
    @classmethod
    def is_small(cls, n):
        assert n < 100, "ask a manager"
        return n


@dataclass
class Plain:
    n: Annotated[int, msgspec.Meta(gt=0)]


class Row(TypedDict):
    n: Annotated[int, Field(gt=0)]
    note: NotRequired[str]


class Tree(BaseModel):
    children: list[Tree]


@pytest.mark.parametrize(
    ("kind", "answer", "output"),
    [
        (Refund, '{"n": 2, "day": "2027-01-02"}', Refund(n=2, day=date(2027, 1, 2))),
        (Plain, 'Here it is:\n```json\n{"n": 2}\n```\n', Plain(2)),
        (Row, '{"n": 2, "note": "```json\\n{}\\n```"}', {"n": 2, "note": "```json\n{}\n```"}),
        (list[Plain], '[{"n": 2}]', [Plain(2)]),
        (Tree, '{"children": [{"children": []}]}', Tree(children=[Tree(children=[])])),
        (Literal["yes", "no"], "no\n", "no"),
        (bool, "false", False),
        (str, "42", "42"),
    ],
)
def test_the_answer_comes_in_its_type(home, kind, answer, output):
    run = home.run(call("ls"), answer, output=kind, cwd=".")
    assert (run.status, run.output, run.answer, run.usage.requests) == ("done", output, answer, 2)
    assert home.events[-1].body.output is not None


def test_an_answer_that_does_not_fit_goes_back_with_the_reason(home):
    run = home.run("Two.", '{"n": -4}', '{"n": 400}', '{"n": 4}', output=Refund, session_id="s")
    assert (run.output, home.events[-1].data["output"]) == (Refund(n=4), {"n": 4})
    assert all(fault in home.sent() for fault in ("exclusiveMinimum", "malformed", "greater than 0", "ask a manager"))
    assert home.run("In words.", session_id="s").output is None
    assert "response_format" not in home.server.requests[-1]


@pytest.mark.parametrize("answer", ['{"n": -4}', "[" * 5000, "[" * 200 + "]" * 200, '{"n": 1} and {"n": 2}'])
def test_the_turn_fails_after_a_bounded_number_of_tries(home, answer):
    run = home.run(answer, output_schema=SCHEMA)
    assert (run.status, run.output, run.usage.requests) == ("failed", None, 4)
    assert "does not fit the output schema" in run.error


def test_json_takes_a_schema_and_gives_output(home):
    pair = {"type": "array", "prefixItems": [{"type": "string", "format": "date"}, {"$ref": "#/$defs/n"}]}
    home.server.script.play('["soon", 1]', '["2027-01-02", "1"]', '["2027-01-02", 1]')
    params = {"prompt": "go", "outputSchema": pair | {"$defs": {"n": {"type": "integer"}}}}
    assert home.harness.call("sessions.run", params)["output"] == ["2027-01-02", 1]


def test_what_cannot_be_checked_is_refused_before_the_model_is_asked(home):
    for options, cause in [
        ({"output_schema": {"type": "strnig"}}, "strnig"),
        ({"output_schema": {"name": "order", "schema": SCHEMA}}, "any answer would fit"),
        ({"output_schema": {"items": {"$ref": "#/$defs/gone"}}}, "gone is not a part"),
        ({"output_schema": {"$ref": f"{home.server.url}/schema"}}, "nothing is fetched"),
        ({"output": Annotated[int, range(3)]}, "would not be enforced"),
        ({"output": SCHEMA}, "output_schema"),
        ({"output": Plain, "output_schema": SCHEMA}, "not both"),
    ]:
        with pytest.raises(UsageError, match=cause):
            home.run(**options)
    assert not home.server.requests


def test_a_child_turn_answers_in_words_and_a_commands_answer_is_checked(home):
    home.plugin(
        "asks",
        """
        @hookimpl
        def register_tools(register): register(lambda ctx: ctx.run("Well?", tools=[]), name="ask")
        @hookimpl
        def register_commands(register): register(lambda args: args, name="echo")
        """,
        "[permissions]\nmodel = true",
    )
    assert home.run(call("ask"), "In words.", '{"n": 1}', output=Plain, allow=["ask"]).output == Plain(1)
    assert ["response_format" in request for request in home.server.requests] == [True, False, True]
    assert home.run(prompt='/echo {"n": 3}', output=Plain, cwd=".").output == Plain(3)
    assert home.run(prompt="/echo three", output=Plain, cwd=".").status == "failed"


def test_a_finished_turn_that_is_resumed_has_its_output_again(home):
    options = {"output": Plain, "session_id": "s", "run_id": "r"}
    assert home.run('{"n": 1}', **options).output == home.run(resume=True, **options).output == Plain(1)
    assert len(home.server.requests) == 1


def test_the_command_prints_only_what_has_passed(home):
    (home.work / "n.json").write_text("\ufeff" + json.dumps(SCHEMA) + "\r\n")
    home.server.script.play('```json\n{"n": 1}\n```')
    assert home.cli("run", "go", "--output-schema", "n.json").stdout == '{"n":1}\n'
    assert home.json("run", "go", "--output-schema", "n.json")["output"] == {"n": 1}
    home.server.script.play("No.")
    assert home.cli("run", "go", "--output-schema", "n.json", expect=1).stdout == ""
    assert "Cannot read gone.json" in home.cli("run", "go", "--output-schema", "gone.json", expect=2).stderr


JSON = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@given(st.lists(JSON, max_size=4))
def test_unique_items_are_those_that_no_const_confuses(items):
    unique = OutputType.of(None, {"uniqueItems": True})
    if any(Draft202012Validator({"const": one}).is_valid(other) for one, other in combinations(items, 2)):
        with pytest.raises(ValueError, match="must be unique"):
            unique.read(json.dumps(items))
    else:
        assert unique.read(json.dumps(items)).value == items


def test_many_unique_objects_are_not_compared_in_pairs(home):
    rows = [{"n": n} for n in range(20_000)]
    assert home.run(json.dumps(rows), output_schema={"type": "array", "uniqueItems": True}).output == rows


def test_a_schema_that_its_owner_has_changed_holds_as_it_now_is(home):
    schema = {"type": "integer"}
    assert home.run("1", output_schema=schema).output == 1
    schema["type"] = "boolean"
    assert home.run("1", "true", output_schema=schema).output is True
    assert home.run("2", output_schema={"type": "integer"}).output == 2
