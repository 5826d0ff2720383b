"""A service is asked to hold the answer to a schema where it can, and only in a form that it accepts."""

from typing import Literal

import pytest
from pydantic import BaseModel, Field

from strict_services import SERVICES, Rule, output_format
from wire_formats import Said

ALWAYS = "anthropic bedrock bedrock-mantle vertex openai openai-chat azure azure-chat xai"


class Line(BaseModel):
    n: int = Field(gt=0)


class Order(BaseModel):
    lines: list[Line]
    state: Literal["open", "paid"] | None = None


class Counts(BaseModel):
    by_name: dict[str, int]


@pytest.mark.parametrize("name", SERVICES)
def test_each_service_accepts_what_it_is_sent(strict, name):
    server = strict(name)
    for tools in ([], ["ls"]):
        run = server.run(Said('{"lines": [{"n": 1}]}'), output=Order, tools=tools, reasoning="high")
        assert (run.output, server.refusals) == (Order(lines=[Line(n=1)]), [])
        is_held = name != "deepseek" and (not tools or name in ALWAYS.split())
        assert bool(output_format(server.seen[-1].body)) == is_held


@pytest.mark.parametrize(("name", "is_strict"), [("openai", False), ("anthropic", None)])
def test_a_schema_that_cannot_be_closed_shuts_out_no_answer(strict, name, is_strict):
    server = strict(name)
    assert server.run(Said('{"by_name": {"a": 1}}'), output=Counts).output == Counts(by_name={"a": 1})
    assert (output_format(server.seen[-1].body).get("strict"), server.refusals) == (is_strict, [])


def test_a_refusal_of_the_schema_is_learnt(strict):
    refusal = Rule(
        "", lambda body: ["'response_format' of type 'json_schema' is not supported"] * len(output_format(body))
    )
    server = strict("openai-chat", rules=[refusal])
    for _ in range(2):
        assert server.run(Said('{"n": 1}'), output=Line).output == Line(n=1)
    assert len(server.refusals) == 1
