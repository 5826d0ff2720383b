"""Reading Claude Code's hooks. `worker.adapters.command_hooks` runs them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins.formats.bundle import Bundle, listed
from harness_core.plugins.plugin import Description
from harness_core.worker import adapters
from harness_core.worker.adapters.command_hooks.handler import EVENTS, Handler

USUAL_FILE = "hooks/hooks.json"


def handlers(bundle: Bundle, given: Sequence[object]) -> list[Handler]:
    """The hooks that can run, from the usual file and the paths and tables that a manifest gives."""
    paths = [path for item in given if not isinstance(item, dict) and (path := bundle.inside(item, "hooks"))]
    tables = [item for item in given if isinstance(item, dict)]
    for path in dict.fromkeys([USUAL_FILE, *paths] if USUAL_FILE in bundle.files else paths):
        try:
            tables.append(bundle.json(path))
        except PluginError as error:
            bundle.problems.append(f"Its hooks do not run. {error}")
    return list(dict.fromkeys(handler for table in tables for handler in _of_table(bundle, table)))


def with_adapter(description: Description, found: Sequence[Handler]) -> Description:
    if not found:
        return description
    return description.replace(
        entries=("command_hooks.bridge:Bridge",),
        entry_arguments={"handlers": msgspec.json.decode(msgspec.json.encode(found))},
        import_paths=(str(Path(adapters.__file__).parent),),
        guard=any(handler.guards for handler in found),
    )


def _of_table(bundle: Bundle, table: dict[str, Any]) -> Iterator[Handler]:
    for module in listed(table.get("modules")):
        bundle.problems.append(f"The JavaScript hook module {module} cannot run here.")
    events = table.get("hooks", {key: value for key, value in table.items() if key[:1].isupper()})
    if not isinstance(events, dict):
        bundle.problems.append('Its hooks do not run: "hooks" must be an object that is keyed by event.')
        return
    for event, groups in events.items():
        for group in listed(groups):
            whole = isinstance(group, dict) and "hooks" in group
            for entry in listed(group["hooks"]) if whole else [group]:
                try:
                    yield _handler(event, group.get("matcher") if whole else None, entry)
                except (PluginError, msgspec.ValidationError, re.error) as error:
                    bundle.problems.append(f"A {event} hook does not run: {error}.")


def _handler(event: str, matcher: object, entry: object) -> Handler:
    if event not in EVENTS:
        raise PluginError("that event is not supported")
    if not isinstance(entry, dict):
        raise PluginError("it is not an object")
    if (kind := entry.get("type", "command")) != "command":
        raise PluginError(f"hooks of type {kind!r} are not supported")
    given = {"matcher": matcher} | entry | {"event": event}
    handler = msgspec.convert({key: value for key, value in given.items() if value is not None}, Handler, strict=False)
    if handler.args is None and "${user_config." in handler.command:
        raise PluginError("a shell command cannot take ${user_config.KEY}, only $CLAUDE_PLUGIN_OPTION_KEY")
    if handler.names is None and handler.matcher != "*":
        try:
            re.compile(handler.matcher)
        except (re.error, RecursionError, OverflowError) as error:
            raise PluginError(f"its matcher {handler.matcher!r} is not a regular expression") from error
    return handler
