"""Many machines on PostgreSQL. It needs the `runner` extra. Names are imported when they are first used."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from harness_core.errors import HarnessError

_EXPORTS = {
    "Client": "client",
    "Database": "database",
    "Limits": "limits",
    "PostgresConversationStore": "stores",
    "PostgresTranscriptStore": "stores",
    "Runner": "runner",
    "TurnView": "turns",
    "migrate": "schema",
}

__all__ = list(_EXPORTS)

if not all(map(find_spec, ("procrastinate", "psycopg", "psycopg_pool"))):
    raise HarnessError("Runners need the runner extra.", "In the harness's source folder, run: pip install '.[runner]'")


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
