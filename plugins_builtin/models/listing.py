"""What a service's list of models says of each one. The services have a field of their own for everything."""

import re
from typing import Any

from hookspecs import ModelError, ModelInfo
from hookspecs.models import REASONING_LEVELS
from plugins_builtin.models.endpoint import Endpoint

_WINDOW_FIELDS = "max_input_tokens", "context_length", "context_window", "max_context_length", "max_model_len"


def models_at(endpoint: Endpoint) -> list[ModelInfo]:
    entries = _by_name(endpoint.models())
    return [ModelInfo(_window(entry), _sees_images(entry), name) for name, entry in entries.items()]


def traits_of(model: str, endpoint: Endpoint) -> dict[str, Any] | None:
    """The fields of a model's `Dialect` that the list gives. None if a later session may have more luck."""
    memo, key = endpoint.host.memo, f"list {endpoint.account.id} {endpoint.base}"
    if key not in memo:
        try:
            memo[key] = _by_name(endpoint.models())
        except ModelError as error:
            memo[key] = {} if error.kind == "other" else None  # "other" means that it has no list
    if memo[key] is None:
        return None
    dated = re.compile(rf"{re.escape(model.removesuffix('-latest'))}(-latest|-\d{{8}})?")
    entry: dict[str, Any] = next((entry for name, entry in memo[key].items() if dated.fullmatch(name)), {})
    limit = entry.get("max_tokens")
    return _reasoning(entry) | ({"max_output": limit} if isinstance(limit, int) and limit > 0 else {})


def _by_name(entries: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {str(entry["id"]).removeprefix("models/"): entry for entry in entries if entry.get("id")}


def _window(entry: dict[str, Any]) -> int | None:
    sizes = map(entry.get, _WINDOW_FIELDS)
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def _sees_images(entry: dict[str, Any]) -> bool | None:
    match entry:
        case {"capabilities": {"image_input": {"supported": bool(sees)}} | {"vision": bool(sees)}}:
            return sees
        case {"architecture": {"input_modalities": list(kinds)}}:
            return "image" in kinds
    return None


def _reasoning(entry: dict[str, Any]) -> dict[str, Any]:
    match entry:
        case {"capabilities": {"thinking": dict(thinking)} as capabilities}:  # Anthropic
            types = _supported(thinking.get("types")) if thinking.get("supported", True) else ()
            return {"thinking": types, "efforts": _supported(capabilities.get("effort"))}
        case {"capabilities": {"reasoning": False}}:  # Mistral
            return {"efforts": ()}
        case {"reasoning": dict(reasoning)}:  # OpenRouter
            listed = reasoning.get("supported_efforts")
            levels = REASONING_LEVELS[1:] if reasoning.get("mandatory") else REASONING_LEVELS
            return {"efforts": tuple(x for x in levels if x == "none" or not isinstance(listed, list) or x in listed)}
    return {}


def _supported(choices: object) -> tuple[str, ...]:
    named = choices.items() if isinstance(choices, dict) else ()
    return tuple(name for name, choice in named if isinstance(choice, dict) and choice.get("supported"))
