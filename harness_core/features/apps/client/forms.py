"""A server's request for input (elicitation), as questions for the person."""

from collections.abc import Callable
from typing import Any

import msgspec
from mcp_types import ElicitRequestFormParams, ElicitRequestParams, ElicitResult

from harness_core.storage.text import as_text
from hookspecs import Question

_MAX_FIELDS = 30
_TRIES = 3
_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list[str]}

Ask = Callable[[Question], str | None]


def answer(app: str, request: ElicitRequestParams, ask: Ask | None) -> ElicitResult:
    """Put a request to the person. With nobody there, it is declined."""
    fields = request.requested_schema.get("properties", {}) if isinstance(request, ElicitRequestFormParams) else {}
    detail = request.message[:2000]
    if not isinstance(request, ElicitRequestFormParams):
        detail += f"\nIf you agree, open this yourself: {request.url[:2000]}"
    consent = Question("", "confirm", f"{app} asks for your input. Go on?", detail, ("yes", "no"), source=f"app:{app}")
    if ask is None or len(fields) > _MAX_FIELDS or ask(consent) != "yes":
        return ElicitResult(action="decline")
    if not isinstance(request, ElicitRequestFormParams):
        return ElicitResult(action="accept")
    content = {}
    for name, field in fields.items():
        if (value := _value(app, name, field, ask)) is not None:
            content[name] = value
        elif name in request.requested_schema.get("required", ()):
            return ElicitResult(action="cancel")
    return ElicitResult(action="accept", content=content)


def _value(app: str, name: str, field: dict[str, Any], ask: Ask) -> Any:
    """Ask for one field. An empty answer is the default, and one of the wrong type is asked for again."""
    kind, default = field.get("type", "string"), field.get("default")
    choices = field.get("enum") or [choice.get("const") for choice in field.get("oneOf", ())]
    options = ("true", "false") if kind == "boolean" else tuple(map(str, choices[:100]))
    question = Question(
        "",
        "select" if options else "input",
        f"{app}: {field.get('title') or name}"[:200],
        f"{field.get('description', '')}{' (separated by commas)' if kind == 'array' else ''}"[:2000],
        options,
        None if default is None else _text(default),
        f"app:{app}",
    )
    for _ in range(_TRIES):
        if not (typed := ask(question)):
            return None if typed is None else default
        try:
            value = [item.strip() for item in typed.split(",")] if kind == "array" else typed
            return msgspec.convert(value, _TYPES.get(kind, str), strict=False)
        except msgspec.ValidationError:
            question = question.replace(detail=f"It must be of type {kind}.")
    return None


def _text(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else as_text(value)
