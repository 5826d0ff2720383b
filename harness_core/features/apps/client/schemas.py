"""Checking arguments against a stranger's schema, which must not run code, fetch anything or take long."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaValidator, core_schema
from referencing import Registry

from hookspecs import ToolError

_SECONDS = 1
_MAX_PATTERN = 2000
_LEFT_TO_THE_SERVER = ("patternProperties", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef")
"""The library matches these with a backtracking engine, or follows them outside our time limit."""


class _Undecided(Exception):
    pass


def check(schema: dict[str, Any], args: dict[str, Any]) -> None:
    """Raise `ToolError` for what is surely wrong. What cannot be decided safely is left to the server."""
    faults: list[str] = []
    with suppress(Exception):  # the schema may be malformed in any way
        base = validators.validator_for(schema, default=Draft202012Validator)
        deadline = time.monotonic() + _SECONDS
        keywords = {name: _guarded(name, keyword, deadline) for name, keyword in base.VALIDATORS.items()}
        validator = validators.extend(base, keywords)(_one_dialect(schema), registry=Registry())  # type: ignore[no-untyped-call]
        for error in islice(validator.iter_errors(args), 5):
            faults.append(f"{error.message[:300]} (at {error.json_path[:100]})")
    if faults:
        raise ToolError(f"The arguments do not fit the tool's schema: {'; '.join(faults)}")


def _guarded(name: str, keyword: Callable[..., Any], deadline: float) -> Callable[..., Any]:
    def guarded(validator: Any, value: Any, instance: Any, schema: dict[str, Any]) -> Any:
        if (
            time.monotonic() > deadline
            or name in _LEFT_TO_THE_SERVER
            or (name == "additionalProperties" and "patternProperties" in schema)
            or (name == "$ref" and not value.startswith("#"))
        ):
            raise _Undecided
        return _pattern(value, instance) if name == "pattern" else keyword(validator, value, instance, schema)

    return guarded


def _pattern(pattern: str, instance: object) -> Iterator[ValidationError]:
    """Match with Rust's engine, which takes linear time and refuses a pattern that it cannot match so."""
    if not isinstance(instance, str):
        return
    if len(pattern) > _MAX_PATTERN:
        raise _Undecided
    matcher = SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    if not matcher.isinstance_python(instance):
        yield ValidationError(f"{instance[:100]!r} does not match {pattern[:100]!r}")


def _one_dialect(schema: Any) -> Any:
    """A schema without any `$schema`, under which the library would go back to its own unguarded keywords."""
    if isinstance(schema, dict):
        return {
            key: _one_dialect(value) for key, value in schema.items() if key != "$schema" or isinstance(value, dict)
        }
    return [_one_dialect(item) for item in schema] if isinstance(schema, list) else schema
