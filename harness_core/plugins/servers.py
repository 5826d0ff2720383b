"""The variables in a plugin's MCP servers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness_core.plugins.plugin import McpServer
from harness_core.storage.text import as_text
from harness_core.worker.adapters.command_hooks.quoting import with_places_in_script

_VARIABLE = re.compile(r"\$\{([A-Za-z_][\w.-]{0,200})(?::-([^{}]*))?\}")
_PLACES = {"PLUGIN_ROOT", "PLUGIN_DATA", "CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA", "CLAUDE_PROJECT_DIR"}
_SETTING = "user_config."


def expanded(
    server: McpServer, root: Path, data: Path, project: Path, settings: Mapping[str, Any], environ: Mapping[str, str]
) -> McpServer:
    """The server as it is to be started. `environ` must hold only the variables that the plugin is permitted."""
    places = {"PLUGIN_ROOT": str(root), "PLUGIN_DATA": str(data)}
    values = places
    if not server.literal:
        places |= {f"CLAUDE_{name}": path for name, path in places.items()} | {"CLAUDE_PROJECT_DIR": str(project)}
        values = {**environ, **{_SETTING + name: _text(value) for name, value in settings.items()}, **places}

    def value_of(match: re.Match[str]) -> str:
        if match[2] is None:
            return values.get(match[1], match[0])
        return match[0] if server.literal else values.get(match[1]) or match[2]

    def fill(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    if server.url:
        headers = {name: fill(value) for name, value in server.headers.items()}
        return server if server.literal else server.replace(url=fill(server.url), headers=headers)
    command = server.command or ""
    command = command if server.literal else fill(command)
    args = server.args if server.literal else with_places_in_script((command, *server.args), places)[1:]
    return server.replace(
        command=str(root / command) if command.startswith("./") else command,
        args=tuple(map(fill, args)),
        env={name: fill(value) for name, value in server.env.items()} | places,
        cwd=str(root / fill(server.cwd or ".")),
    )


def variables_used(server: McpServer) -> set[str]:
    """The variables of the person's environment that a server's definition names."""
    texts = (server.command, server.url, server.cwd, *server.args, *server.env.values(), *server.headers.values())
    names = {match[1] for text in texts if text and not server.literal for match in _VARIABLE.finditer(text)}
    return {name for name in names - _PLACES if name.isidentifier()}


def _text(value: object) -> str:
    return "" if value is None else as_text(value)
