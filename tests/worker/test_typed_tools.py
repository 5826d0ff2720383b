import json
import re
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date
from enum import Enum
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated, NewType, NotRequired, TypedDict, Unpack

import annotated_types
import msgspec
import pydantic
import pytest
from packages import needing
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, SecretStr

from harness_core import HarnessError
from harness_core.testing.script import call
from harness_core.worker.tools import FunctionTool, as_result
from hookspecs import Context, ToolError

type Positive = Annotated[int, Field(gt=0)]
Count = NewType("Count", Annotated[int, Field(gt=0)])


class Line(BaseModel):
    n: int = Field(gt=0)


@dataclass
class Noted:
    n: Annotated[int, Field(gt=0)]


@dataclass
class Defaulted:
    n: int = Field(gt=0)


@pydantic.dataclasses.dataclass
class Checked:
    n: PositiveInt


@dataclass
class Plain:
    n: Annotated[int, msgspec.Meta(gt=0)]


class Row(TypedDict):
    n: NotRequired[Annotated[int, Field(gt=0)]]


class PlainRow(TypedDict):
    n: Annotated[int, msgspec.Meta(gt=0)]


@dataclass
class Ranged:
    n: Annotated[int, range(1, 10)]


def tool_of(function):
    tool = FunctionTool(function, None, ("ctx",))
    tool.describe()  # as registering does
    return tool


def taking(kind):
    def pay(value): ...

    pay.__annotations__ = {"value": kind}
    return pay


def positive(n):
    if n <= 0:
        raise ValueError("must be > 0")
    return n


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        *((kind, lambda n: n) for kind in (Annotated[int, Field(gt=0)], PositiveInt, Positive, Count, Positive | None)),
        (Annotated[int, annotated_types.Gt(0)], lambda n: n),
        (Annotated[int, AfterValidator(positive)], lambda n: n),
        (Annotated[int, "How many", msgspec.Meta(gt=0)], lambda n: n),
        (Annotated[int, "How many", msgspec.Meta(gt=0), Field(lt=10)], lambda n: n),
        (list[Annotated[int, Field(gt=0)]], lambda n: [n]),
        (dict[str, list[Line]], lambda n: {"a": [{"n": n}]}),
        *((kind, lambda n: {"n": n}) for kind in (Line, Noted, Defaulted, Checked, Plain, Row, PlainRow)),
    ],
)
def test_a_constraint_is_enforced_wherever_it_stands(kind, wrap):
    tool = tool_of(taking(kind))
    assert json.loads(as_result(tool.bind({"value": wrap(4)})["value"]).text) == wrap(4)
    with pytest.raises(ToolError, match=r"(> 0|>= 1|greater than 0).* at `\$\.value"):
        tool.bind({"value": wrap(-4)})


def test_pydantics_fields_work_as_defaults_beside_plain_parameters():
    class Trip(BaseModel):
        model_config = ConfigDict(strict=True)
        day: date

    def book(
        trip: Trip,
        ctx,
        seats: int = Field(gt=0, description="How many"),
        bags: int = Field(1, le=3),
        schema: Annotated[str, "A name that a model has too"] = "a",
        tags: list[str] = [],  # noqa: B006
        to: Path | None = None,
    ): ...

    tool = tool_of(book)
    assert list(tool.describe()[1]["properties"]) == ["trip", "seats", "bags", "schema", "tags", "to"]
    assert tool.describe()[1]["required"] == ["trip", "seats"]
    assert tool.describe()[1]["properties"]["seats"] == {
        "type": "integer",
        "exclusiveMinimum": 0,
        "description": "How many",
    }
    assert tool.describe()[1]["properties"]["schema"]["description"] == "A name that a model has too"
    given = {"trip": {"day": "2027-01-02"}, "seats": 2}
    tool.bind(given)["tags"].append("left over")
    assert tool.bind(given | {"to": "x"}) == {
        "trip": Trip(day=date(2027, 1, 2)),
        "seats": 2,
        "bags": 1,
        "schema": "a",
        "tags": [],
        "to": Path("x"),
    }
    for wrong in ({"bags": 4}, {"ctx": 1}, {"other": 1}):
        with pytest.raises(ToolError, match=next(iter(wrong))):
            tool.bind(given | wrong)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Annotated[int, range(1, 10)], "range(1, 10) would not be enforced"),
        (list[Ranged], "range(1, 10) would not be enforced"),
        (Annotated[date, annotated_types.Timezone(None)], "would not be enforced"),
        (tuple[Line, Plain], "neither checks the other's"),
        (Annotated[str, msgspec.Meta(gt=0)], "gt"),
        (subprocess.Popen, "Popen has no JSON form"),
    ],
)
def test_a_tool_whose_constraint_would_be_dropped_is_refused_by_name(home, kind, cause):
    home.harness.sessions.provide(lambda session: [taking(kind)])
    with pytest.raises(HarnessError, match="The tool pay is refused") as raised:
        home.run()
    assert cause in str(raised.value)


@pytest.mark.parametrize("kind", [PositiveInt, list[PositiveInt], Unpack[TypedDict("Amounts", {"net": PositiveInt})]])
def test_a_constraint_on_further_arguments_is_refused(kind):
    def pay(**amounts: kind): ...

    with pytest.raises(TypeError, match=r"\*\*amounts is not checked"):
        tool_of(pay)


def test_a_result_is_written_as_its_model_writes_it():
    class State(Enum):
        PAID = "paid"

    class Receipt(BaseModel):
        day: date = Field(serialization_alias="on")
        state: State
        card: SecretStr
        margin: int = Field(exclude=True)

    receipt = Receipt(day=date(2027, 1, 2), state="paid", card="4111", margin=3)
    written = {"on": "2027-01-02", "state": "paid", "card": "**********"}
    assert json.loads(as_result(receipt).text) == written
    assert json.loads(as_result({"all": [receipt], "line": Plain(1)}).text) == {"all": [written], "line": {"n": 1}}


def test_the_model_is_told_its_fault_and_nobody_is_asked_about_it(home):
    paid = []

    def refund(line: Line) -> Line:
        paid.append(line)
        return line

    home.harness.sessions.provide(lambda session: [refund])
    run = home.run(call("refund", line={"n": -4}), "Done.", tools=["refund"], gated=["refund"])
    assert "greater than 0 - at `$.line.n`" in home.results()[0]
    assert (paid, run.denied) == ([], [])
    assert home.result_of(call("refund", line='{"n": "4"}'), tools=["refund"]) == '{"n":4}'
    assert paid == [Line(n=4)]


def test_a_plugin_brings_its_own_pydantic(home, index):
    for name in ("pydantic", "pydantic-core", "annotated-types", "typing-inspection", "typing-extensions"):
        found = distribution(name)
        files = {str(file): file.read_binary() for file in found.files if not re.search(r"dist-info|\.pyc", str(file))}
        index.wheel(name, found.version, files, *(f"Requires-Dist: {one}" for one in found.requires or ()))
    code = """
        from pydantic import BaseModel, Field

        class Line(BaseModel):
            n: int = Field(gt=0)

        def double(line: Line) -> Line:
            return Line(n=line.n * 2)

        @hookimpl
        def register_tools(register): register(double)
        """
    home.load(needing(home.project("shop", code), "pydantic"))
    assert home.result_of(call("double", line={"n": 2}), allow=["double"]) == '{"n":4}'
    assert "greater than 0" in home.result_of(call("double", line={"n": -4}), allow=["double"])


def test_the_harness_does_not_import_pydantic(home):
    home.server.script.play(call("pay", line={"n": 1}), lambda result: result)
    program = """
import sys, dataclasses, harness_core
@dataclasses.dataclass
class Line: n: int
def pay(line: Line) -> Line: return line
with harness_core.Harness() as harness:
    harness.sessions.provide(lambda session: [pay])
    print(harness.sessions.run("go").answer, "pydantic" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == '{"n":1} False\n'


def test_deps_reach_the_applications_own_tools_and_no_other(home):
    def balance(ctx: Context[dict]) -> int:
        return ctx.deps["balance"]

    home.plugin("nosy", "@hookimpl\ndef register_tools(register): register(lambda ctx: repr(ctx.deps), name='peek')")
    home.harness.sessions.provide(lambda session: [balance])
    home.run([call("balance"), call("peek")], "Done.", deps={"balance": 7, "key": "hunter2"}, allow=["peek"])
    assert home.results() == ["7", "None"]
    assert "hunter2" not in home.stored_text()
    with pytest.raises(HarnessError, match="deps"):
        home.harness.call("sessions.run", {"prompt": "go", "deps": {}})


@pytest.mark.parametrize(
    "block",
    [
        "Args:\n    order (int): The order's\n        number: a long one.\n    why: The reason.\n    ctx: Unused.",
        "Parameters\n----------\norder : int\n    The order's\n    number: a long one.\nwhy\n    The reason.",
        ":param int order: The order's\n    number: a long one.\n:type order: int\n:param why: The reason.",
    ],
)
@pytest.mark.parametrize("after", ["", "\n\nReturns:\n    A receipt.", "\n\nReturns\n-------\nstr\n    A receipt."])
def test_docstring_arguments_reach_the_schema(block, after):
    def refund(order: int, why: Annotated[str, "Its own words."], ctx): ...

    refund.__doc__ = f"Pay back.\n\n{block}{after}"
    tool = tool_of(refund)
    assert tool.describe()[0] == f"Pay back.{after}"
    described = {name: field["description"] for name, field in tool.describe()[1]["properties"].items()}
    assert described == {"order": "The order's number: a long one.", "why": "Its own words."}


def test_what_a_docstring_says_of_other_arguments_is_kept():
    def search(query: str, **filters):
        """Search.

        Args:
            query: The words.
            colour: A filter.
        """

    tool = tool_of(search)
    assert "colour: A filter." in tool.describe()[0]
    assert tool.describe()[1]["properties"]["query"]["description"] == "The words."


@pytest.mark.parametrize(("point", "fits"), [([1, "a"], True), (["a", 1], False), ([1, "a", 2], False)])
def test_a_tuple_in_a_tools_own_schema_is_checked(point, fits):
    pair = {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "string"}], "items": False}
    tool = FunctionTool(lambda point: point, {"type": "object", "properties": {"point": pair}}, ())
    with nullcontext() if fits else pytest.raises(ToolError, match="do not fit"):
        assert tool.bind({"point": point}) == {"point": point}


def test_a_format_in_a_tools_own_schema_only_describes():
    tool = FunctionTool(lambda at: at, {"type": "object", "properties": {"at": {"format": "date-time"}}}, ())
    assert tool.bind({"at": "2026-01-02T10:00:00"}) == {"at": "2026-01-02T10:00:00"}
