"""`harness apps`."""

import os
import re
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from harness_core.cli.given import json_object, object_in, read_secret, text_in
from harness_core.cli.invocation import Invocation, caller_options, json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display.safe import one_line
from harness_core.errors import HarnessError, UsageError
from harness_core.features.apps import CALL_TOOL, LIST_TOOLS
from harness_core.features.apps.views import AppView


@click.group("apps")
def command() -> None:
    """Connect apps (MCP servers), and see what was asked of them.

    \b
      harness apps add tracker https://tracker.example/mcp
      harness apps login tracker
      harness apps allow tracker search_issues
      harness plugins detach apps:app:tracker --agent support
    """


@command.command("list")
@caller_options
@json_option
@click.pass_obj
def list_(invocation: Invocation, /, as_json: bool, **caller: Any) -> None:
    """Show every connection. Nothing is started.

    \b
      harness apps list --project .
    """
    if invocation.in_session:
        apps = msgspec.convert(invocation.ask_session("apps_list"), list[AppView])
    else:
        apps = invocation.harness.apps.list(**caller)
    if as_json:
        return print_json(apps)
    rows = [(app.name, app.source, app.address[:60] or app.description, _status(app)) for app in apps]
    return print_table(("APP", "FROM", "SERVER", "STATUS"), rows) if rows else say("No apps. Run: harness apps add -h")


@command.command()
@click.argument("name")
@caller_options
@json_option
@click.pass_obj
def show(invocation: Invocation, /, name: str, as_json: bool, **caller: Any) -> None:
    """Start an app and show its tools.

    \b
      harness apps show github
    """
    if invocation.in_session:
        return invocation.call_tool(LIST_TOOLS, {"connection": name}, as_json)
    return _report(invocation.harness.apps.show(name, **caller), as_json)


@command.command()
@click.argument("name")
@click.option("--no-browser", is_flag=True, help="Print the address to open.")
@json_option
@click.pass_obj
def login(invocation: Invocation, name: str, no_browser: bool, as_json: bool) -> None:
    """Log in with OAuth, or again for more scopes.

    \b
      harness apps login github --no-browser
    """
    app = invocation.harness.apps.login(name, on_url=(lambda url: warn(f"Open {url}")) if no_browser else None)
    warn(f"Logged in to {app.name}.")
    _report(app, as_json)


@command.command()
@click.argument("name")
@click.pass_obj
def remove(invocation: Invocation, name: str) -> None:
    """Forget an app, with its credentials, login, marks and trace.

    \b
      harness apps remove github
    """
    invocation.harness.apps.remove(name)
    say(f"Removed {name}.")


@command.command()
@click.argument("name")
@click.argument("tools", nargs=-1, required=True)
@json_option
@click.pass_obj
def allow(invocation: Invocation, name: str, tools: tuple[str, ...], as_json: bool) -> None:
    """Mark tools as needing no approval, until their definitions change.

    \b
      harness apps allow github search_issues
    """
    app = invocation.harness.apps.allow(name, tools)
    if as_json:
        return print_json(app)
    marked = (tool for tool in app.tools or () if tool.name in tools)
    return say("\n".join(one_line(f"{tool.call} needs no approval: {tool.description[:200]}") for tool in marked))


@command.command()
@click.argument("name")
@click.argument("tools", nargs=-1, required=True)
@json_option
@click.pass_obj
def revoke(invocation: Invocation, name: str, tools: tuple[str, ...], as_json: bool) -> None:
    """Take marks back, so that the tools ask again.

    \b
      harness apps revoke github search_issues
    """
    app = invocation.harness.apps.revoke(name, tools)
    print_json(app) if as_json else say(f"Asking again for: {', '.join(tools)}.")


@command.command()
@click.argument("name")
@click.argument("tool")
@click.argument("args", metavar="[JSON]", default="{}")
@json_option
@click.pass_obj
def call(invocation: Invocation, name: str, tool: str, args: str, as_json: bool) -> None:
    """Call one tool. From an agent's shell, the call faces the gate.

    \b
      harness apps call github search_issues '{"query": "crash"}'
    """
    decoded = json_object(args)
    if invocation.in_session:
        return invocation.call_tool(CALL_TOOL, {"connection": name, "tool": tool, "args": decoded}, as_json)
    result = invocation.harness.apps.call(name, tool, decoded)
    if as_json:
        print_json(result)
    if result.is_error:
        raise HarnessError(result.text)
    return None if as_json else say(result.text + "".join(f"\n[{image.mime_type}]" for image in result.images))


@command.command()
@click.argument("name", required=False)
@click.option("--limit", type=int, default=20, show_default=True)
@json_option
@click.pass_obj
def trace(invocation: Invocation, name: str | None, limit: int, as_json: bool) -> None:
    """Show the latest calls and their results.

    \b
      harness apps trace github --limit 5
    """
    calls = invocation.harness.apps.trace(name, limit=limit)
    if as_json:
        return print_json(calls)
    rows = [(c.at[:19], c.connection, c.tool[:60], c.by, c.outcome, f"{c.seconds:.2f}", c.result[:60]) for c in calls]
    return print_table(("AT", "APP", "TOOL", "BY", "OUTCOME", "S", "RESULT"), rows) if rows else say("No calls yet.")


def _report(app: AppView, as_json: bool) -> None:
    print_json(app) if as_json else say("\n".join(_details(app)))
    if app.error:
        raise HarnessError(app.error)


def _details(app: AppView) -> Iterator[str]:
    fields = {
        "App": app.name,
        "About": app.description,
        "Server": app.address,
        "Switch": app.id,
        "Status": _status(app),
    }
    yield from (f"{name + ':':8}{one_line(value)}" for name, value in fields.items() if value)
    if app.tools is not None:
        yield f"Tools ({len(app.tools)}), which rules name as mcp__{app.name}__TOOL:"
    for tool in app.tools or ():
        mark = "mark lapsed" if tool.lapsed else "asks" if tool.needs_approval else "no approval"
        yield f"  {mark:13}{one_line(f'{tool.name[:100]}: {tool.description[:100]}')}"


def _status(app: AppView) -> str:
    return f"{app.obstacle.reason}; run: {app.obstacle.fix}" if app.obstacle else "on"


@click.command()
@click.argument("name")
@click.argument("target", metavar="[URL | -- COMMAND…]", nargs=-1)
@click.option("--env", "-e", metavar="NAME=VALUE", multiple=True, help="A variable for the command.")
@click.option("--header", "-H", metavar="'NAME: VALUE'", multiple=True, help="A header for the URL.")
@click.option("--cwd", metavar="DIR", help="Where the command runs. [default: here]")
@click.option("--sse", is_flag=True, help="The URL speaks the older SSE transport.")
@click.option("--description", default="", help="A few words that tell the model what the app is for.")
@click.option("--timeout", type=float, metavar="S", help="Seconds to start, and for a call. [default: 30 and 60]")
@click.option("--replace", is_flag=True, help="Take the place of an app of that name.")
@click.option("--client-id", metavar="ID", help="OAuth: a client that you registered.")
@click.option("--client-secret", is_flag=True, help="OAuth: ask for its secret, or read it from standard input.")
@click.option("--private-key", metavar="FILE", help="OAuth: its signing key, as PEM.")
@click.option("--algorithm", default="RS256", show_default=True, help="OAuth: the algorithm of that key.")
@click.option("--client-credentials", is_flag=True, help="OAuth: log in as the client, with no browser.")
@click.option("--issuer", metavar="URL", help="OAuth: the authorization server. [default: the app's word]")
@click.option("--skip-issuer-check", is_flag=True, help="OAuth: accept metadata that names another issuer.")
@click.option("--client-metadata-url", metavar="URL", help="OAuth: your Client ID Metadata Document.")
@click.option("--redirect-uri", metavar="URL", help="OAuth: the loopback address that you registered.")
@click.option("--scope", "scopes", multiple=True, help="OAuth: a scope to ask for.")
@json_option
@click.pass_obj
def add(invocation: Invocation, /, name: str, target: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Connect an MCP server, for everyone. It starts when it is first used.

    With no URL or command, NAME is `mcpServers` JSON, a file of it, or - for standard input. In a command, a URL, a
    header or a variable, ${NAME} is a stored secret or a variable of your environment.

    \b
      harness apps add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
      harness apps add tracker https://tracker.example/mcp -H 'Authorization: Bearer ${TRACKER_TOKEN}'
      harness apps add .mcp.json
    """
    apps = invocation.harness.apps
    if not target:
        added = apps.import_(_config(name), cwd=options["cwd"], replace=options["replace"])
    elif len(target) == 1 and target[0].lstrip().startswith("{"):
        added = apps.import_({"mcpServers": {name: _config(target[0])}}, cwd=options["cwd"], replace=options["replace"])
    else:
        added = [apps.add(name, **_arguments(target, **options))]
    if as_json:
        return print_json(added[0] if target else added)
    return say("\n".join(f"Added {app.name}. To see its tools, run: harness apps show {app.name}" for app in added))


def _arguments(
    target: tuple[str, ...], env: tuple[str, ...], header: tuple[str, ...], private_key: str | None, **options: Any
) -> dict[str, Any]:
    from harness_core.features.apps.connections import OAuth

    options["client_secret"] = read_secret("Client secret") if options["client_secret"] else None
    options |= {"private_key": private_key and text_in(private_key), "scopes": options["scopes"] or None}
    oauth = OAuth(**{field: options.pop(field) for field in OAuth.__struct_fields__})
    is_url = len(target) == 1 and re.match(r"\w+://", target[0])
    return options | {
        "url": target[0] if is_url else None,
        "command": () if is_url else target,
        "env": _pairs(env, "=", "--env NAME=VALUE"),
        "headers": {name: value.strip() for name, value in _pairs(header, ":", "--header 'NAME: VALUE'").items()},
        "oauth": oauth,
    }


def _pairs(items: tuple[str, ...], separator: str, form: str) -> dict[str, str]:
    if any(separator not in item for item in items):
        raise UsageError(f"Write it as {form}.")
    return dict(item.split(separator, 1) for item in items)


def _config(source: str) -> dict[str, Any]:
    if source.lstrip().startswith("{"):
        return json_object(source)
    if source != "-" and not os.path.exists(source):
        raise UsageError(f"There is no file {source}.", "To add one server: harness apps add NAME (URL | -- COMMAND…)")
    return object_in(source)


command.add_command(add)
