"""Claude Code's command hooks, from wherever they are written, and the keys and placeholders that cannot work here.

`worker.adapters.command_hooks` runs them.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins.formats.bundle import ADAPTERS, Bundle, listed, some
from harness_core.plugins.formats.commands import texts_of, with_inferred_permissions
from harness_core.plugins.plugin import Contribution, Description, Setting, inert_keys
from harness_core.worker.adapters.command_hooks.handler import (
    ENVIRONMENT,
    EVENTS,
    MATCH_ALL,
    WITH_PROMPTS,
    WITH_TOOL_HISTORY,
    Handler,
)

_OURS = ("event", "scope", "folder")
_KEYS = set(Handler.__struct_encode_fields__).difference(_OURS)
_HARMLESS = {"prompt", "statusMessage", "description", "id"}
_SETTING = re.compile(r"\$\{user_config\.([\w-]+)\}")
_PLACEHOLDER = re.compile(r"\$\{(CLAUDE_\w+)\}")
_USES_EXPORTS = Setting("boolean", False, "Put what its hooks write to CLAUDE_ENV_FILE before each shell command")


def in_table(bundle: Bundle, table: dict[str, Any]) -> Iterator[Handler]:
    for module in listed(table.get("modules")):
        bundle.problems.append(f"The JavaScript hook module {module} cannot run here.")
    return _by_event(bundle, table.get("hooks", {key: value for key, value in table.items() if key[:1].isupper()}))


def in_front_matter(bundle: Bundle, item: Contribution) -> Iterator[Handler]:
    """The hooks in a file's front matter. They run once it has been used or, for an agent, while it works."""
    assert item.path
    page = bundle.markdown(item.path)
    for handler in _by_event(bundle, page.meta.get("hooks") or {}) if page else ():
        is_agents = item.kind == "agent"
        yield handler.replace(
            event="SubagentStop" if is_agents and handler.event == "Stop" else handler.event,
            once=handler.once and not is_agents,
            scope=f"{item.kind}:{item.name}",
            folder=posixpath.dirname(item.path),
        )


def in_pages(bundle: Bundle) -> Iterator[Handler]:
    """The hooks in a bundle's skills and commands. As in Claude Code, the agent of a plugin has none."""
    for item in list(bundle.contributions.values()):
        if item.kind in ("skill", "prompt"):
            yield from in_front_matter(bundle, item)


def with_hooks(
    description: Description, bundle: Bundle, found: Iterable[Handler], *, is_plugin: bool = True
) -> Description:
    """A bundle with its hooks, the permissions that they and its servers need, and what cannot work of them."""
    handlers = list(dict.fromkeys(each.replace(once=each.once and bool(each.scope)) for each in found))
    bundle.problems += (*_lost_in_pages(description, bundle), *_lost(description, bundle, handlers))
    commands, prompts = ([each for each in handlers if each.type == type] for type in ("command", "prompt"))
    description = with_inferred_permissions(description, bundle, [(_when(each), each.line) for each in commands])
    bundle.cautions += (f"Asks the model on {_when(each)}: {each.line[:200]}" for each in prompts)
    if any(each.event in WITH_TOOL_HISTORY for each in commands):
        bundle.cautions.append("Its hooks can read the conversation, with every tool call and its result.")
    elif commands:
        bundle.cautions.append("Its hooks can read your prompts and the answers.")
    if not handlers:
        return description
    arguments = {"handlers": msgspec.json.decode(msgspec.json.encode(handlers)), "is_plugin": is_plugin}
    settings = description.settings
    if any("CLAUDE_ENV_FILE" in text for each in commands for text in texts_of(bundle, each.line)):
        arguments["exports"], settings = True, {ENVIRONMENT: _USES_EXPORTS} | settings
        bundle.problems.append(
            "What a hook writes to CLAUDE_ENV_FILE changes each shell command, so it is used only after: "
            f"harness plugins configure {description.id} {ENVIRONMENT}=true"
        )
    return description.replace(
        entries=("command_hooks.bridge:Bridge",),
        entry_arguments=arguments,
        import_paths=(ADAPTERS,),
        settings=settings,
        guard=any(handler.guards and not handler.scope for handler in handlers),
        permissions=description.permissions.replace(model=bool(prompts)),
    )


def _when(handler: Handler) -> str:
    return handler.event + (f" with the {handler.scope}" if handler.scope else "")


def _unfilled(text: str, description: Description) -> Iterator[str]:
    """The placeholders of Claude Code's in a text that stand for nothing here."""
    yield from (use[0] for use in _SETTING.finditer(text) if use[1] not in description.settings)
    yield from (use[0] for use in _PLACEHOLDER.finditer(text) if use[1] not in description.dialect.variables)


def _lost_in_pages(description: Description, bundle: Bundle) -> Iterator[str]:
    """One problem for each key or placeholder that cannot work, however many files have it."""
    files: defaultdict[str, list[str]] = defaultdict(list)
    secrets = [f"${{user_config.{name}}}" for name, each in description.settings.items() if each.type == "secret"]
    for item in bundle.contributions.values():
        if item.kind in ("skill", "prompt", "agent") and item.path and (page := bundle.markdown(item.path)):
            keys = inert_keys(page, item.kind)
            if item.kind == "agent" and page.meta.get("hooks"):
                keys.append("hooks")
            faults = [f"The key {key} has no effect" for key in keys]
            faults += (f"{use} is not filled in" for use in set(_unfilled(page.body, description)))
            faults += (f"{use} is a secret, so it is not filled in" for use in secrets if use in page.body)
            for fault in faults:
                files[fault].append(item.path)
    return (f"{fault}: {some(paths)}." for fault, paths in sorted(files.items()))


def _lost(description: Description, bundle: Bundle, handlers: Sequence[Handler]) -> Iterator[str]:
    for name, server in bundle.servers.items():
        for use in _SETTING.finditer(msgspec.json.encode(server).decode()):
            if use[1] not in description.settings:
                yield f"In the MCP server {name}, {use[0]} stands for nothing."
    for handler in handlers:
        for name in _unfilled(handler.line, description):
            if not name.startswith(("${CLAUDE_PLUGIN_OPTION_", "${CLAUDE_ENV_FILE", "${CLAUDE_CONFIG_DIR")):
                yield f"In a {handler.event} hook, {name} stands for nothing."
        texts = "\n".join(texts_of(bundle, handler.line))
        if re.search(r"\.claude/[\w.*-]{1,100}\.local\.md", texts):
            yield "It keeps files in the working folder's .claude/, which hooks and the agent cannot change."


def _by_event(bundle: Bundle, events: object) -> Iterator[Handler]:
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
                    continue
                keys = {*entry, *(group.keys() - {"hooks"} if whole else ())} - _KEYS - _HARMLESS
                if keys:
                    bundle.problems.append(f"A {event} hook runs without {', '.join(sorted(map(str, keys)))}.")


def _handler(event: str, matcher: object, entry: object) -> Handler:
    if event not in EVENTS:
        raise PluginError("that event is not supported")
    if not isinstance(entry, dict):
        raise PluginError("it is not an object")
    if (kind := entry.get("type", "command")) == "prompt" and event in WITH_PROMPTS:
        entry = entry | {"command": entry.get("prompt"), "args": None}
    elif kind != "command":
        raise PluginError(f"hooks of type {kind!r} are not supported")
    given = {key: value for key, value in ({"matcher": matcher} | entry).items() if key in _KEYS and value is not None}
    handler = msgspec.convert(given | {"event": event}, Handler, strict=False)
    if event in MATCH_ALL:
        handler = handler.replace(matcher="")
    if handler.args is None and "${user_config." in handler.command:
        raise PluginError("a shell command cannot take ${user_config.KEY}, only $CLAUDE_PLUGIN_OPTION_KEY")
    if handler.names is None and handler.matcher != "*":
        try:
            re.compile(handler.matcher)
        except (re.error, RecursionError, OverflowError) as error:
            raise PluginError(f"its matcher {handler.matcher!r} is not a regular expression") from error
    return handler
