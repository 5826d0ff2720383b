"""One scale for how hard to think, and the nearest thing to it that a model has."""

from collections.abc import Iterable
from typing import Any

from hookspecs import ModelError
from hookspecs.models import REASONING_LEVELS, parse_reasoning

type Level = str | int
"""The name of a level, or a number of tokens."""

_BUDGETS = dict(zip(REASONING_LEVELS, (0, 1024, 2048, 8192, 16_384, 24_576, 32_768), strict=True))
_RANKS = {level: rank for rank, level in enumerate(REASONING_LEVELS)} | {"default": REASONING_LEVELS.index("medium")}
"""A model that can only be switched on calls that "default"."""


def parse_setting(setting: Level) -> Level | None:
    """What a setting asks for. None leaves it to the model."""
    try:
        return parse_reasoning(setting)
    except ValueError as error:
        raise ModelError(f"The setting {error}\nRun: harness plugins configure models reasoning=medium") from None


def budget_for(level: Level) -> int:
    return level if isinstance(level, int) else _BUDGETS[level]


def effort_for(level: Level | None, efforts: Iterable[str]) -> str | None:
    """The nearest of the `efforts`, and the higher of two. Thinking is switched off only for one who asks for that."""
    if level is None:
        return None
    if isinstance(level, int):
        tokens = level
        level = min(REASONING_LEVELS[1:], key=lambda named: abs(_BUDGETS[named] - tokens))
    wanted = _RANKS[level]
    choices = [effort for effort in efforts if effort in _RANKS and (effort != "none" or level == "none")]
    return min(choices, key=lambda effort: (abs(_RANKS[effort] - wanted), -_RANKS[effort]), default=None)


def reasoning_in(body: dict[str, Any]) -> tuple[str | None, str | None]:
    """The type of thinking and the effort that a request asks for, in any of the wire formats."""
    effort = body.get("reasoning_effort") or (body.get("reasoning") or body.get("output_config") or {}).get("effort")
    return body.get("thinking", {}).get("type"), effort
