"""`harness apps`."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.inputs import parse_object, read_object, read_secret, read_text
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import Argument, Option, file_names, json_option, names_from
from harness_core.command_kit.output import Output, Table, at_terminal, print_json, print_output, report, say, warn
from harness_core.display.amounts import local_time, shortened
from harness_core.display.plugin_text import permissions
from harness_core.display.safe import one_line
from harness_core.errors import HarnessError, UsageError
from harness_core.features.apps import CALL_TOOL, LIST_TOOLS
from harness_core.plugins.grants import parse_permissions
from harness_core.plugins.plugin import OAuth, Permissions

if TYPE_CHECKING:
    from harness_core.api.harness import Harness
    from harness_core.features.apps.trace import Traced
    from harness_core.features.apps.views import AppView


def _names(harness: Harness) -> list[str]:
    return [app.name for app in harness.apps.list()]


command = MethodGroup(
    "apps",
    "Connect MCP servers, and see their tools and calls.",
    example=(
        "harness apps add tracker https://tracker.example/mcp",
        "harness apps login tracker",
        "harness apps allow tracker search_issues",
        "harness plugins detach apps:app:tracker --agent support",
    ),
    completions={"name": _names},
)


@command.method("apps.list", listing="apps_list", example="harness apps list --project .")
def list_(apps: list[AppView]) -> Output:
    """List the apps, without starting them."""
    rows = [(app.name, app.source, shortened(app.address, 60) or app.description, _status(app)) for app in apps]
    return Table(("APP", "FROM", "SERVER", "STATUS"), rows, "No apps. Run: harness apps add -h")


def _must_start(app: AppView) -> None:
    if app.error:
        raise HarnessError(app.error)


def _ask_about_hosts(app: AppView, harness: Harness, as_json: bool) -> None:
    """Offer to allow the hosts that a server failed on. `npx` must download it, and outside a turn nobody is asked."""
    while app.error and app.source == "person" and at_terminal() and not as_json:
        hosts = tuple(each.target for each in app.refused if each.kind == "network" and each.target and each.fix)
        if not (hosts and click.confirm(one_line(f"Always let {app.name} connect to {', '.join(hosts)}?"))):
            break
        harness.apps.grant(app.name, Permissions(network=hosts))
        app = harness.apps.show(app.name)
        print_output(_details(app))
    _must_start(app)


@command.method(
    "apps.show",
    tool=lambda name: (LIST_TOOLS, {"connection": name}),
    after=_ask_about_hosts,
    example="harness apps show github",
)
def show(app: AppView) -> Output:
    """Start an app and show its tools."""
    return _details(app)


@command.command()
@click.argument("name", shell_complete=names_from(_names))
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
    report(app, _details(app), as_json)
    _must_start(app)


@command.method("apps.remove", example="harness apps remove github")
def remove(_: None, name: str) -> Output:
    """Remove an app, with its credentials, approvals and trace."""
    return f"Removed {name}."


@command.method(
    "apps.allow", tools=Argument(nargs=-1, required=True), example="harness apps allow github search_issues"
)
def allow(app: AppView, tools: tuple[str, ...]) -> Output:
    """Let tools run without asking, until their definitions change."""
    marked = (tool for tool in app.tools or () if tool.name in tools)
    return "\n".join(one_line(f"{tool.call} needs no approval: {shortened(tool.description, 200)}") for tool in marked)


@command.method(
    "apps.revoke", tools=Argument(nargs=-1, required=True), example="harness apps revoke github search_issues"
)
def revoke(_: AppView, tools: tuple[str, ...]) -> Output:
    return f"Asking again for: {', '.join(tools)}."


@command.command()
@click.argument("name", shell_complete=names_from(_names))
@click.argument("tool")
@click.argument("args", metavar="[JSON]", default="{}")
@json_option
@click.pass_obj
def call(invocation: Invocation, name: str, tool: str, args: str, as_json: bool) -> None:
    """Call one tool. In an agent's shell, it needs approval like any other call.

    \b
      harness apps call github search_issues '{"query": "crash"}'
    """
    decoded = parse_object(args)
    if invocation.in_session:
        return invocation.call_tool(CALL_TOOL, {"connection": name, "tool": tool, "args": decoded}, as_json)
    result = invocation.harness.apps.call(name, tool, decoded)
    if as_json:
        print_json(result)
    if result.is_error:
        raise HarnessError(result.text)
    return None if as_json else say(result.text + "".join(f"\n[{image.mime_type}]" for image in result.images))


@command.method(
    "apps.trace", name=Argument(), limit=Option(show_default=True), example="harness apps trace github --limit 5"
)
def trace(calls: list[Traced]) -> Output:
    """Show the latest calls and their results."""
    rows = [
        (local_time(c.at), c.connection, c.tool[:60], c.by, c.outcome, f"{c.seconds:.2f}", shortened(c.result, 60))
        for c in calls
    ]
    return Table(("AT", "APP", "TOOL", "BY", "OUTCOME", "S", "RESULT"), rows, "No calls yet.")


@command.command()
@click.argument("name")
@click.argument("target", metavar="[URL | -- COMMAND…]", nargs=-1)
@click.option("--env", "-e", metavar="NAME=VALUE", multiple=True, help="A variable for the command.")
@click.option("--header", "-H", metavar="'NAME: VALUE'", multiple=True, help="A header for the URL.")
@click.option("--cwd", metavar="DIR", shell_complete=file_names, help="Where the command runs. [default: here]")
@click.option("--sse", is_flag=True, help="The URL speaks the older SSE transport.")
@click.option("--description", default="", help="A few words that tell the model what the app is for.")
@click.option("--timeout", type=float, metavar="S", help="Seconds to start, and for a call. [default: 30 and 60]")
@click.option("--replace", is_flag=True, help="Take the place of an app of that name.")
@click.option("--client-id", metavar="ID", help="OAuth: a client that you registered.")
@click.option("--client-secret", is_flag=True, help="OAuth: ask for its secret, or read it from standard input.")
@click.option("--private-key", metavar="FILE", shell_complete=file_names, help="OAuth: its signing key, as PEM.")
@click.option("--algorithm", default="RS256", show_default=True, help="OAuth: the algorithm of that key.")
@click.option("--client-credentials", is_flag=True, help="OAuth: log in as the client, with no browser.")
@click.option("--issuer", metavar="URL", help="OAuth: the authorization server. [default: the one that the app names]")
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
    if not target or (len(target) == 1 and _is_json(target[0])):
        _refuse_options(options.keys() - {"cwd", "replace"})
        config = {"mcpServers": {name: parse_object(target[0])}} if target else _config(name)
        added = apps.import_(config, cwd=options["cwd"], replace=options["replace"])
    else:
        added = [apps.add(name, **_arguments(target, **options))]
    if as_json:
        return print_json(added[0] if target else added)
    for app in added:
        say(f"Added {app.name}. To see its tools, run: harness apps show {app.name}")
        for problem in app.problems:
            warn(f"  {one_line(problem)}")
        if app.permissions:
            say(f"  Its sandbox gives it {one_line(_reach(app))}.\n  For more, run: harness apps grant {app.name} -h")
    return None


def _refuse_options(names: set[str]) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise UsageError(f"{option.opts[0]} does not go with JSON. Give a URL or a command, or put it in the JSON.")


def _permissions(assignments: tuple[str, ...], name: str) -> Permissions | None:
    return parse_permissions(assignments, f"Adding it anew takes its grants back: harness apps add --replace {name} …")


@command.method(
    "apps.grant",
    permissions=Argument("assignments", metavar="[PERMISSION=VALUE…]", nargs=-1, read=_permissions),
    unconfined=Option(is_flag=True, help="Run it with no sandbox, as one that uses Docker needs."),
    example=("harness apps grant files write=~/notes network=api.example.com", "harness apps grant db --unconfined"),
)
def grant(app: AppView) -> Output:
    """Let an app's server reach more hosts or paths."""
    return one_line(f"{app.name} now has {_reach(app)}.")


def _reach(app: AppView) -> str:
    if app.permissions is None:
        return "no sandbox"
    granted = "" if (text := permissions(app.permissions)) == "none" else f", with {text}"
    others = "" if app.permissions.network is True else "; any other host asks"
    return f"the system and your toolchains{granted}{others}"


def _arguments(
    target: tuple[str, ...], env: tuple[str, ...], header: tuple[str, ...], private_key: str | None, **options: Any
) -> dict[str, Any]:
    options["client_secret"] = read_secret("Client secret") if options["client_secret"] else None
    options |= {"private_key": private_key and read_text(private_key), "scopes": options["scopes"] or None}
    oauth = OAuth(**{field: options.pop(field) for field in OAuth.__struct_fields__})
    is_url = len(target) == 1 and re.match(r"\w+://|(localhost|[\w-]+(\.[\w-]+)+)(:\d+|/(mcp|sse)\b)", target[0])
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


def _is_json(word: str) -> bool:
    return word.lstrip().startswith("{")


def _config(source: str) -> dict[str, Any]:
    if _is_json(source):
        return parse_object(source)
    if source != "-" and not os.path.exists(source):
        raise UsageError(f"There is no file {source}.", "To add one server: harness apps add NAME (URL | -- COMMAND…)")
    return read_object(source)


def _details(app: AppView) -> Iterator[str]:
    fields = {
        "App": app.name,
        "About": app.description,
        "Server": app.address,
        "Switch": app.id,
        "Reach": _reach(app) if (app.source, app.transport) == ("person", "stdio") else None,
        "Status": _status(app),
    }
    yield from (f"{name + ':':8}{one_line(value)}" for name, value in fields.items() if value)
    yield from (one_line(f"It was not allowed to {refusal}") for refusal in app.refused)
    if app.tools is not None:
        yield f"Tools ({len(app.tools)}), which rules name as mcp__{app.name}__TOOL:"
    for tool in app.tools or ():
        mark = "mark lapsed" if tool.lapsed else "asks" if tool.needs_approval else "no approval"
        yield f"  {mark:13}{one_line(f'{tool.name[:100]}: {shortened(tool.description, 100)}')}"


def _status(app: AppView) -> str:
    return f"{app.obstacle.reason}; run: {app.obstacle.fix}" if app.obstacle else "on"
