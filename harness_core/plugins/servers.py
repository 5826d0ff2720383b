"""The variables and the credentials in the definition of an MCP server."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from harness_core.plugins.plugin import McpServer
from harness_core.redaction import Redactor, names_credential
from harness_core.storage.text import as_text
from harness_core.worker.adapters.command_hooks.quoting import with_places_in_script

_VARIABLE = r"\$\{([A-Za-z_][\w.-]{0,200})(?::-([^{}]*))?\}"
_PLACEHOLDER = r"\$\{[^{}]{0,200}\}|\{(?:env|file):[^{}]{1,200}\}|(?:^|(?<= ))\$[A-Z][A-Z0-9_]*$"
_OF_EDITORS = r"\$\{(?:(?:env|input|config|command):\w.*|workspace[A-Z].*|userHome|extensionPath|/)\}"
_PLACES = {"PLUGIN_ROOT", "PLUGIN_DATA", "CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA", "CLAUDE_PROJECT_DIR"}
_SETTING = "user_config."
_IN_TEXT = (
    r"(?i)://[^/\s:@]*:(?P<password>[^/\s]+)@"
    r"|(?:key|token|secret|password|\bsig|authorization)(?:=|: *)(?:(?:bearer|basic|token) )?(?P<key>[^\s&;#]+)"
)
_WELL_KNOWN = r"(?i)true|false|none|null|(en|dis)abled|password|secret|postgres|mysql|root|admin|guest|test|.*\$\{.*"
"""Redacting these would garble ordinary texts."""
_RANDOM = r"[A-Za-z\d]{20}|[a-f\d]{12}|\d[A-Za-z]+\d[A-Za-z\d]{4}"
"""What tells a token in a URL's path from a name."""
_MIN_IN_PATH = 16


def expanded(
    server: McpServer, root: Path, data: Path, project: Path, settings: Mapping[str, Any], environ: Mapping[str, str]
) -> McpServer:
    """The server as it is to be started. `environ` must hold only the variables that the plugin is permitted."""
    places = {"PLUGIN_ROOT": str(root), "PLUGIN_DATA": str(data)}
    values = places
    if not server.literal:
        places |= {f"CLAUDE_{name}": path for name, path in places.items()} | {"CLAUDE_PROJECT_DIR": str(project)}
        chosen = {_SETTING + name: "" if value is None else as_text(value) for name, value in settings.items()}
        values = {**environ, **chosen, **places}

    def value_of(match: re.Match[str]) -> str:
        if match[2] is None:
            return values.get(match[1], match[0])
        return match[0] if server.literal else values.get(match[1]) or match[2]

    def fill(text: str) -> str:
        return re.sub(_VARIABLE, value_of, text)

    if server.url:
        headers = {name: fill(value) for name, value in server.headers.items()}
        id, secret = server.oauth.client_id, server.oauth.client_secret
        oauth = server.oauth.replace(client_id=id and fill(id), client_secret=secret and fill(secret))
        return server if server.literal else server.replace(url=fill(server.url), headers=headers, oauth=oauth)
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
    return {name for name in _names(server) - _PLACES if name.isidentifier()}


def settings_used(server: McpServer) -> set[str]:
    """The settings of its plugin that a server's definition names."""
    return {name.removeprefix(_SETTING) for name in _names(server) if name.startswith(_SETTING)}


def variables_needed(server: McpServer) -> set[str]:
    """The variables that a server names with no default. One in an argument may be meant for a shell."""
    found = (match for text in _values(server) for match in re.finditer(_VARIABLE, text))
    return {match[1] for match in found if match[2] is None} & variables_used(server)


def placeholder_problems(server: McpServer) -> Iterator[str]:
    """One for each placeholder that nothing fills in. In arguments, those that a shell may know are let be."""
    found = [word for text in _values(server) for word in re.findall(_PLACEHOLDER, text)]
    in_arguments = (word for text in server.args for word in re.findall(_PLACEHOLDER, text))
    found += (word for word in in_arguments if re.fullmatch(_OF_EDITORS, word))
    for word in dict.fromkeys(found):
        name = next(_uses(word), "") if re.fullmatch(_VARIABLE, word) else ""
        if server.literal and word not in ("${PLUGIN_ROOT}", "${PLUGIN_DATA}"):
            yield f"{word} is not filled in: this format has only ${{PLUGIN_ROOT}} and ${{PLUGIN_DATA}}."
        elif not (name.isidentifier() or name.startswith(_SETTING)):
            yield f"{word} is not filled in. Write ${{NAME}} for a variable or a secret, or ${{CLAUDE_PROJECT_DIR}}."


def credentials_in(server: McpServer) -> Iterator[tuple[str, str]]:
    """The credentials that are written into a definition, each with a name to show in its place."""
    settings = server.env | server.headers
    found = [(name, re.sub(r"(?i)^(?:bearer|basic|token) ", "", settings[name])) for name in settings]
    found = [pair for pair in found if names_credential(pair[0])] + [("secret", server.oauth.client_secret or "")]
    options = (f"{option}={value}" for option, value in pairwise(server.args) if option[:1] == "-" != value[:1])
    for text in (server.url or "", *server.args, *options, *settings.values()):
        for match in re.finditer(_IN_TEXT, text):
            value = match["password"] or match["key"]
            name = "key" if match["key"] and not match[0].lower().startswith("password") else "password"
            found += (name, value), (name, unquote(value))
    for step in re.split("[?#]", server.url or "")[0].split("/")[3:]:
        if len(step) >= _MIN_IN_PATH and re.search(_RANDOM, step):
            found += ("token", step), ("token", unquote(step))
    return ((name, value) for name, value in found if value and not _is_ordinary(name, value))


def hide_credentials(server: McpServer, environ: Mapping[str, str], redactor: Redactor) -> None:
    """Have the redactor hide a definition's credentials, once its variables are filled in from `environ`."""
    used = {name: environ[name] for name in variables_used(server) if name in environ}
    redactor.add_environment(used)
    for name, value in credentials_in(expanded(server, Path("/"), Path("/"), Path("/"), {}, used) if used else server):
        redactor.add(name, value)


def _is_ordinary(name: str, value: str) -> bool:
    """A short word or number is a setting, as in `MAX_TOKENS=4096`, unless it is called a password."""
    is_setting = re.fullmatch(r"(?i)[a-z]{0,7}|\d{0,7}", value) and not re.search(
        r"(?i)(pass(w\w{0,30})?|pwd|secret)$", name
    )
    is_path = os.path.isabs(value) and os.path.exists(value)
    return bool(is_setting or is_path or re.fullmatch(_WELL_KNOWN, value))


def _values(server: McpServer) -> Iterator[str]:
    """The texts that may hold variables, apart from the arguments."""
    client = server.oauth.client_id, server.oauth.client_secret
    return filter(None, (server.command, server.url, server.cwd, *client, *(server.env | server.headers).values()))


def _names(server: McpServer) -> set[str]:
    texts = () if server.literal else (*_values(server), *server.args)
    return {name for text in texts for name in _uses(text)}


def _uses(text: str) -> Iterator[str]:
    return (use[1] for use in re.finditer(_VARIABLE, text) if not re.fullmatch(_OF_EDITORS, use[0]))
