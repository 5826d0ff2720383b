"""`attach`, `detach`, `inherit` and `configure`."""

from typing import Any

import click

from harness_core.api.plugin_views import PluginView
from harness_core.cli.commands.plugins.group import command, report
from harness_core.cli.invocation import Invocation, caller_options, json_option
from harness_core.cli.output import print_json, say, warn
from harness_core.errors import UsageError
from harness_core.plugins.attachments import Scope
from harness_core.worker.contract import is_event


def _switch(name: str, done: str, help: str) -> None:
    about = "ID is a plugin or PLUGIN:KIND:NAME. With no option, the scope is everywhere."
    examples = f"\b\n  harness plugins {name} no-force-push\n  harness plugins {name} coding:tool:bash --project ."

    @command.command(name, help=f"{help}\n\n{about}\n\n{examples}")
    @click.argument("id")
    @caller_options
    @click.option("--unattended", is_flag=True, help="This device's unattended turns.")
    @json_option
    @click.pass_obj
    def switch(invocation: Invocation, /, id: str, as_json: bool, **scope: Any) -> None:
        plugin: PluginView | None = getattr(invocation.harness.plugins, name)(id, Scope(**scope))
        if plugin and plugin.fault and name == "attach":
            return report(plugin, done, as_json, must_load=True)
        if plugin is None or ":" in id or plugin.id == "apps" != id:
            return print_json(plugin) if as_json else say(f"{done} {id}.")
        if scope["unattended"] and name != "attach" and not as_json:
            return say(f"{done} {plugin.id} for unattended turns.")
        report(plugin, done, as_json)
        if name == "attach" and not plugin.attachment.everywhere and any(map(is_event, plugin.hooks)):
            warn(f"Its event hooks stay silent until it is attached everywhere: harness plugins attach {plugin.id}")
        return None


_switch("attach", "Attached", "Switch a plugin or a contribution on.")
_switch("detach", "Detached", "Switch a plugin or a contribution off.")
_switch("inherit", "Reset", "Let a wider scope decide.")


@command.command()
@click.argument("id")
@click.argument("assignments", metavar="KEY=VALUE…", nargs=-1)
@click.option("--reset", metavar="KEY", multiple=True, help="Restore a default.")
@json_option
@click.pass_obj
def configure(
    invocation: Invocation, id: str, assignments: tuple[str, ...], reset: tuple[str, ...], as_json: bool
) -> None:
    """Change a plugin's settings.

    \b
      harness plugins configure no-force-push branch=main
    """
    if not (assignments or reset) or any("=" not in assignment for assignment in assignments):
        raise UsageError("Give each setting as KEY=VALUE.", f"To see the settings, run: harness plugins show {id}")
    settings = dict.fromkeys(reset) | dict(assignment.split("=", 1) for assignment in assignments)
    report(invocation.harness.plugins.configure(id, settings), "Configured", as_json)
