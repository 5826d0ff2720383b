"""A service is sent a schema that it accepts, and a call is still checked against the whole one."""

from typing import Annotated

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strict_services as rules
from plugins_builtin.models.schemas import closed, fitted, openai_format
from wire_formats import Said

names = st.sampled_from(["a", "b", "type", "items"])
leaves = st.sampled_from(
    [
        True,
        {},
        {"type": "null"},
        {"enum": ["x", "y"]},
        {"enum": [1, "x", None, ""]},
        {"const": 3},
        {"type": ["string", "null"], "format": "uri", "default": None},
        {"type": ["integer", "array"], "description": "Either."},
        {"type": "integer", "exclusiveMinimum": 0},
        {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        {"type": "array"},
        {"type": "object", "additionalProperties": {"type": "array"}},
        {"type": "string", "required": True},
        {"$ref": "#"},
        {"$ref": "#/$defs/shared", "description": "Shared."},
        {"$ref": "#/missing"},
    ]
)
any_schema = st.recursive(
    leaves,
    lambda inner: (
        st.fixed_dictionaries({"properties": st.dictionaries(names, inner), "required": st.lists(names, unique=True)})
        | st.fixed_dictionaries({"type": st.just("array"), "items": inner | st.lists(inner, max_size=2)})
        | st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, max_size=3), min_size=1)
    ),
    max_leaves=8,
)
ACCEPTED = {
    "json": [rules.an_object_at_the_top, rules.arrays_have_items, rules.schemas_are_valid],
    "openapi": [rules.an_object_at_the_top, rules.schemas_are_openapi, rules.schemas_are_valid],
}


@pytest.mark.parametrize("dialect", ACCEPTED)
@given(top=any_schema.filter(lambda schema: schema is not True), shared=any_schema)
def test_any_schema_becomes_one_that_is_accepted(dialect, top, shared):
    schema = top | {"$defs": {"shared": shared}}
    before = msgspec.json.encode(schema)
    body = {"tools": [{"parameters": fitted(schema, dialect)}]}
    assert [complaint for rule in ACCEPTED[dialect] for complaint in rule.complaints(body)] == []
    assert msgspec.json.encode(schema) == before


@given(part=any_schema, shared=any_schema)
def test_any_output_schema_becomes_one_that_is_accepted_or_none(part, shared):
    schema = {"type": "object", "properties": {"a": part}, "required": ["a"], "$defs": {"shared": shared}}
    anthropic = {"output_config": {"format": {"schema": closed(schema, all_required=False)}}}
    assert list(rules.the_output_schema_is_closed.complaints(anthropic)) == []
    assert list(rules.the_output_schema_is_strict.complaints({"text": {"format": openai_format(schema)}})) == []


def test_alternatives_at_the_top_become_one_object_that_tells_of_them():
    by_id = {"properties": {"mode": {"const": "id"}, "id": {"type": "integer"}}, "required": ["mode", "id"]}
    by_name = {"properties": {"mode": {"const": "name"}, "name": {"type": "string"}}, "required": ["mode", "name"]}
    schema = fitted({"oneOf": [by_id, by_name]}, "json")
    assert (list(schema["properties"]), schema["required"]) == (["mode", "id", "name"], ["mode"])
    assert [mode["const"] for mode in schema["properties"]["mode"]["anyOf"]] == ["id", "name"]
    assert schema["description"] == "Give one of these sets: mode, id; mode, name."


def test_what_openapi_cannot_say_is_told_in_words():
    given = {"n": {"type": "integer", "exclusiveMinimum": 0}, "x": {"type": "number", "exclusiveMinimum": 0}}
    assert fitted({"properties": given | {"size": {"enum": [1, 2], "description": "Size."}}}, "openapi")[
        "properties"
    ] == {
        "n": {"type": "integer", "minimum": 1},
        "x": {"type": "number", "description": '{"exclusiveMinimum":0}'},
        "size": {"type": "integer", "description": 'Size. {"enum":[1,2]}'},
    }


def test_references_that_double_at_each_level_are_not_all_written_out():
    levels = {f"l{n}": {"properties": {side: {"$ref": f"#/$defs/l{n + 1}"} for side in "ab"}} for n in range(40)}
    assert len(msgspec.json.encode(fitted({"$ref": "#/$defs/l0", "$defs": levels}, "openapi"))) < 100_000


def test_a_call_is_checked_against_what_was_not_sent(home, strict):
    def wait(seconds: Annotated[float, msgspec.Meta(gt=0)]):
        return "Waited."

    home.harness.sessions.provide(lambda session: [wait])
    server = strict("gemini")
    assert server.run(Said(calls=[("c", "wait", '{"seconds": 0}')]), Said("Done.")).answer == "Done."
    assert not server.refusals and "do not fit" in server.seen[-1].body["messages"][-1]["content"]
