"""What a service's list of models says of each one. The services have a field of their own for everything."""

from typing import Any, Self

import msgspec

from hookspecs import ModelInfo
from hookspecs.models import REASONING_LEVELS

_WINDOW_FIELDS = "max_input_tokens", "context_length", "context_window", "max_context_length", "max_model_len"


class Page(msgspec.Struct):
    data: list[dict[str, Any]] | None
    has_more: bool | None = None
    last_id: str | None = None


class ListedModel(msgspec.Struct):
    """`traits` are fields of the model's `Dialect`."""

    info: ModelInfo
    traits: dict[str, Any]

    @classmethod
    def of(cls, entry: dict[str, Any]) -> Self:
        window = next((size for name in _WINDOW_FIELDS if isinstance(size := entry.get(name), int) and size > 0), None)
        traits = _reasoning(entry)
        if isinstance(limit := entry.get("max_tokens"), int) and limit > 0:
            traits["max_output"] = limit
        return cls(ModelInfo(window, _sees_images(entry), str(entry.get("id") or "").removeprefix("models/")), traits)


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
