"""The group that the other modules add to."""

import click

from harness_core.api.plugin_views import PluginView
from harness_core.cli.output import print_json, say, warn
from harness_core.display import plugin_text
from harness_core.display.safe import one_line
from harness_core.errors import PluginError


@click.group("plugins")
def command() -> None:
    """Install, trust and switch plugins.

    \b
      harness plugins install ./no-force-push
      harness plugins trust no-force-push
      harness plugins attach no-force-push
    """


def report(plugin: PluginView, done: str, as_json: bool, *, must_load: bool = False) -> None:
    """Say what was done, and how the plugin stands. With `must_load`, one that cannot is the command's failure."""
    if must_load and plugin.fault:
        message = one_line(f"{done} {plugin.id}, but it cannot run. It is {plugin.fault}")
        raise PluginError(message, f"Run: harness plugins show {plugin.id}")
    if as_json:
        return print_json(plugin)
    say(one_line(f"{done} {plugin.id}. It is {plugin_text.status(plugin)}"))
    for problem in plugin.problems:
        warn(f"Problem: {one_line(problem)}")
    return None
