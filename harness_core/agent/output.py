"""Typed output: asking for an answer in JSON, and checking the one that comes."""

import re
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from harness_core.errors import HarnessError, UsageError
from harness_core.storage.text import MAX_DEPTH, is_too_deep
from harness_core.worker.json_types import JsonType, json_type
from hookspecs import UserMessage

MAX_CORRECTIONS = 3
"""How often an answer that does not fit goes back to the model."""

_MAX_FAULT = 2000
_NOTES = {"$schema", "$id", "$comment", "title", "description"}
_FENCED = r"(?s)[^`]*```(?i:json)?\s(.*)```[^`]*"


class InvalidOutput(HarnessError):
    """The answer is not what the turn was asked for."""


class Output(msgspec.Struct, frozen=True):
    """An answer that fits, as JSON and as the type that was asked for."""

    data: Any = None
    value: Any = None


class OutputType:
    """What a turn's answer must be: a Python type, or a JSON Schema."""

    def __init__(self, kind: JsonType) -> None:
        self._kind = kind
        self.schema = kind.schema()

    @classmethod
    def of(cls, kind: object, schema: dict[str, Any] | None) -> OutputType | None:
        if kind is not None and schema is not None:
            raise UsageError("A turn has an output type or an output schema, not both.")
        if isinstance(kind, dict):
            raise UsageError("The output must be a type.", "Give a JSON Schema as output_schema.")
        try:
            if schema is not None:
                return cls(_schema_type(msgspec.json.encode(schema)))
            return None if kind is None else cls(json_type(kind))
        except Exception as error:  # pydantic and jsonschema have errors of their own
            what = "schema" if kind is None else "type"
            raise UsageError(f"The output {what} is refused: {getattr(error, 'message', error)}") from error

    def instruction(self) -> UserMessage:
        """The model is always told, since a service's own support may leave constraints out, or be missing."""
        text = (
            "[Your final answer to the next message is read by a program. Use tools first if you need them. Then reply "
            "with only JSON that fits this JSON Schema, and no other text. This does not hold for later messages.]"
        )
        return UserMessage(f"{text}\n{msgspec.json.encode(self.schema).decode()}", source="harness")

    def read(self, answer: str) -> Output:
        """Raises `ValueError` with what is wrong."""
        fenced = None if answer.lstrip().startswith(("{", "[", '"')) else re.fullmatch(_FENCED, answer)
        try:
            data = msgspec.json.decode(fenced[1] if fenced else answer)
        except msgspec.DecodeError:
            if self.schema.get("type") != "string" and "enum" not in self.schema:
                raise
            data = answer.strip()  # a text with no quotation marks round it
        if self.schema.get("type") == "string" and not isinstance(data, str):  # such as 42
            data = answer.strip()
        if is_too_deep({"output": data}):
            raise ValueError(f"it nests more than {MAX_DEPTH} deep")
        return Output(data, self._kind.convert(data))


class OutputCheck:
    """One turn's answers, held to its output type if it has one."""

    def __init__(self, type: OutputType | None) -> None:
        self.output = Output()
        self._type = type
        self._corrections = 0

    def correction(self, answer: str, *, may_retry: bool = True) -> UserMessage | None:
        """What to tell the model of an answer that does not fit. Past the limit this raises `InvalidOutput`."""
        try:
            self.output = self._type.read(answer) if self._type else Output()
        except (ValueError, RecursionError) as error:
            fault = str(error)[:_MAX_FAULT]
            if self._corrections >= MAX_CORRECTIONS or not may_retry:
                raise InvalidOutput(f"The answer does not fit the output schema: {fault}") from None
            self._corrections += 1
            text = f"Your answer does not fit the JSON Schema: {fault}\nReply again, with only the corrected JSON."
            return UserMessage(text, source="harness")
        return None


class _SchemaType:
    """A JSON Schema of any draft. Its `format`s are checked, and a `$ref` is never fetched."""

    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry, Resource
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        kind = validators.validator_for(schema, default=Draft202012Validator)
        kind.check_schema(schema)
        if schema.keys() - _NOTES and schema.keys().isdisjoint(kind.VALIDATORS):  # an example, or a vendor's wrapper
            raise ValueError("it has no keyword of JSON Schema, such as type, so any answer would fit")
        registry: Registry[Any] = Registry()
        root = Resource.from_contents(schema, DRAFT202012)
        waiting = [(root, registry.resolver_with_root(root))]
        while waiting:  # a reference that leads nowhere is found now, and not once the answer has been paid for
            part, resolver = waiting.pop()
            if isinstance(part.contents, dict) and isinstance(reference := part.contents.get("$ref"), str):
                try:
                    resolver.lookup(reference)
                except Unresolvable:
                    raise ValueError(f"{reference} is not a part of it, and nothing is fetched") from None
            waiting += ((inner, resolver.in_subresource(inner)) for inner in part.subresources())
        self._schema = schema
        kind = validators.extend(kind, {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]
        self._validator = kind(schema, registry=registry, format_checker=kind.FORMAT_CHECKER)

    def schema(self) -> dict[str, Any]:
        return self._schema

    def convert(self, value: Any) -> Any:
        if errors := list(islice(self._validator.iter_errors(value), 10)):
            raise ValueError("; ".join(f"{error.message[-300:]} - at `{error.json_path}`" for error in errors))
        return value


@lru_cache(32)
def _schema_type(encoded: bytes) -> _SchemaType:
    """Checking a schema takes longer than the rest of a turn, and a program gives the same one again and again."""
    return _SchemaType(msgspec.json.decode(encoded))


def _unique_items(validator: object, wanted: bool, items: object, schema: object) -> Iterator[Exception]:
    """The library would compare each object with every other."""
    from jsonschema import ValidationError

    seen: dict[Hashable, int] = {}
    for place, item in enumerate(items if wanted and isinstance(items, list) else ()):
        if (first := seen.setdefault(_hashable(item), place)) != place:
            yield ValidationError(f"items {first} and {place} are the same, and must be unique")
            return


def _hashable(value: Any) -> Hashable:
    """Equal where JSON Schema says so: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else (isinstance(value, bool), value)
