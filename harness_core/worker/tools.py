"""A function as a tool: its description, its schema, its checked arguments and its result."""

import inspect
import re
from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from typing import Any

import msgspec

from harness_core.worker.contract import ContractError
from harness_core.worker.json_types import to_json
from harness_core.worker.signatures import Signature, inner, parameters_of
from hookspecs import ToolError, ToolResult
from hookspecs.text import well_formed

_TEXT_TYPE = r"(<class '|typing\.)?(Annotated\[)?(str|Literal)\b"
_INDENTED = r"(?:\n*[ \t]+\S.*\n)*"
_DOCSTRING_STYLES = (
    # Google's, NumPy's and Sphinx's: a word that only this style has, a block of entries, and one entry.
    (
        ":\n",
        rf"^(?:Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments):[ \t]*\n({_INDENTED})",
        rf"^(\*{{0,2}}\w+) *(?:\(.*?\))? *:(.*\n{_INDENTED})",
    ),
    (
        "---",
        rf"^Parameters\n---+\n((?:\n*[\w*, ]+(?::.+)?\n(?=[ \t]){_INDENTED})+)",
        rf"^([\w*, ]+?) *(?::.*)?\n({_INDENTED})",
    ),
    (
        ":param ",
        rf"^((?:\n*:(?:param|type) .*\n{_INDENTED})+)",
        rf"^:param (?:[^:\n]* )?(\w+):(.*\n{_INDENTED})",
    ),
)


@cache
def schema_compiler() -> Callable[..., Callable[[Any], Any]]:
    """The fork server calls this before it hides the host's packages; the host, only when a tool brings a schema."""
    import fastjsonschema

    compile = partial(fastjsonschema.compile, handlers=_NoFetching(), use_default=False, use_formats=False)
    return lambda schema: compile(_in_draft_2019(schema))


def _in_draft_2019(schema: Any) -> Any:
    """The latest that the library knows. Zod and Pydantic write a tuple in the next one's way."""
    if not isinstance(schema, dict):
        return list(map(_in_draft_2019, schema)) if isinstance(schema, list) else schema
    schema = {key: _in_draft_2019(value) for key, value in schema.items()}
    if isinstance(schema.get("prefixItems"), list):
        schema["additionalItems"], schema["items"] = schema.get("items", True), schema.pop("prefixItems")
    return schema


class _NoFetching(dict[str, Any]):
    """Claims every URL scheme, so that a `$ref` is never fetched."""

    def __contains__(self, scheme: object) -> bool:
        return True

    def __missing__(self, scheme: str) -> Any:
        raise ContractError("A tool's schema may refer only to itself.")


class FunctionTool:
    """A function as a tool. It checks its arguments where it runs, so a slow schema costs only its owner."""

    def __init__(self, function: Callable[..., Any], schema: dict[str, Any] | None, supplied: tuple[str, ...]) -> None:
        self.function = function
        self.signature = Signature(function, supplied)
        self._own_schema = schema

    def describe(self) -> tuple[str, dict[str, Any]]:
        """Its description and schema. What the docstring says of a parameter moves into a schema that we derive."""
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise TypeError("it yields, so it would never run. Return its result, and report with ctx.progress")
        if any(one.kind is one.POSITIONAL_ONLY for one in self.signature.parameters.values()):
            raise TypeError("its arguments are passed by name, so none can be positional-only")
        for name in self.signature.hidden:
            parameter = parameters_of(self.function)[name]
            if isinstance(parameter.default, str) or re.match(_TEXT_TYPE, str(parameter.annotation)):
                raise TypeError(f"the harness fills in the parameter {name}, so a text needs another name")
        if self._own_schema is not None:
            return described(self.function), self._own_schema
        schema = self.signature.schema()
        properties = schema.get("properties", {})
        description, said = _split_docstring(described(self.function), {*properties, *self.signature.withheld})
        for name in said.keys() & properties.keys():
            properties[name].setdefault("description", said[name])
        return description, schema

    def bind(self, args: dict[str, Any]) -> dict[str, Any]:
        """The function's arguments, or `ToolError` if these do not fit the schema."""
        try:
            if self._own_schema is None:
                return self.signature.bind(args)
            self._checker(args)
            return {name: args[name] for name in args if name not in self.signature.bound}
        except (msgspec.ValidationError, ValueError) as error:
            raise ToolError(f"The arguments do not fit the tool's schema: {error}") from error

    @cached_property
    def _checker(self) -> Callable[[Any], Any]:
        return schema_compiler()(self._own_schema)


def described(function: Callable[..., Any]) -> str:
    return inspect.getdoc(inner(function)) or ""


def _split_docstring(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The rest of a docstring, and its text for each parameter. A block that speaks of others than `names` stays."""
    text = f"{docstring}\n"
    found: dict[str, str] = {}
    for word, block_pattern, entry_pattern in _DOCSTRING_STYLES:
        for block in re.finditer(block_pattern, text, re.MULTILINE) if word in text else ():
            entries = {
                name.strip(): " ".join(said.split())
                for listed, said in re.findall(entry_pattern, inspect.cleandoc(f"\n{block[1]}") + "\n", re.MULTILINE)
                for name in listed.split(",")
            }
            found |= entries
            if entries and all(name in names for name in entries):
                before, _, after = text.partition(block[0])
                text = f"{before.rstrip()}\n\n{after.lstrip('\n')}"
    return text.strip(), found


def as_result(value: object) -> ToolResult:
    if isinstance(value, ToolResult):
        return value.replace(text=well_formed(_text(value.text)))
    return ToolResult(well_formed(_text(value)))


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return value
    if value is None or hasattr(value, "__fspath__"):
        return str(value or "")
    try:
        return to_json(value).decode()
    except TypeError as error:  # told only that it failed, a model would call it again
        raise ContractError(f"It ran to its end, and only its result is lost. {error}") from error
