"""What the harness gives a plugin, as a list that a person's trust and a lock file record beside its hash.

A hash pins a plugin's bytes, but for other tools' formats it is the harness that decides what those bytes run and
see. A later release may decide on more, and then the same bytes need trust again.
"""

from collections.abc import Collection, Iterator
from typing import Any

from harness_core.plugins.plugin import Description, Permissions

_FIRST_PERMISSIONS = ("network", "workspace", "read", "write", "env", "exec", "connections", "model")
_FIRST_EVENTS = ("PreToolUse", "PostToolUse", "UserPromptSubmit", "SessionStart", "SessionEnd", "Stop", "PreCompact")
_NO_POWERS = ("is_plugin", "plugin", "reserved", "probes", "exports")
"""The arguments of adapters that give a plugin nothing, or nothing until the person sets a setting."""


def powers_of(about: Description) -> tuple[str, ...]:
    """Each permission, replaced tool and server, and all that the adapter for its format is told to do."""
    powers = [f"the permission {name}={value}" for name, value in about.permissions.each()]
    powers += (f"the place of the built-in tool {name}" for name in about.replaces)
    powers += (f"the MCP server {item.name}" for item in about.contributions if item.server)
    if about.entries:
        powers += _of_adapter(about.entry_arguments) if about.entry_arguments else ["code of its own"]
    return tuple(sorted(set(powers)))


def powers_beyond(recorded: Collection[str] | None, about: Description) -> list[str]:
    """What a plugin would be given now and was not given then. None stands for a record of format version 1."""
    given = powers_of(_as_in_version_1(about)) if recorded is None else recorded
    return [power for power in powers_of(about) if power not in given]


def _as_in_version_1(about: Description) -> Description:
    """Only what a plugin could be given when a record held just its hash."""
    first = (one for one in about.entry_arguments.get("handlers", ()) if one["event"] in _FIRST_EVENTS)
    handlers = [one for one in first if "type" not in one and "scope" not in one]
    return about.replace(
        permissions=Permissions.of(one for one in about.permissions.each() if one[0] in _FIRST_PERMISSIONS),
        replaces=(),
        entry_arguments=about.entry_arguments and {"handlers": handlers},
    )


def _of_adapter(arguments: dict[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        if name in _NO_POWERS:
            continue
        if name == "handlers":
            yield from map(_of_handler, value)
        elif isinstance(value, list | dict):
            yield from (f"{item} among its {name}" for item in value)
        elif value:
            yield f"the {name}"


def _of_handler(handler: dict[str, Any]) -> str:
    kind = handler.get("type", "command") + (f" ({handler['scope']})" if "scope" in handler else "")
    return f"a {kind} hook on {handler['event']}" + (f" for {handler['matcher']}" if "matcher" in handler else "")
