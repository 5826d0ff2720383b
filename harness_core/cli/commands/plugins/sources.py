"""`install`, `update`, `remove`, `lock` and `sync`."""

import signal

import click

from harness_core.cli.commands.plugins.group import command, report
from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display import plugin_text
from harness_core.display.safe import one_line


def progress(step: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # from here on there is something to clean up
    warn(one_line(step))


@command.command()
@click.argument("source")
@json_option
@click.pass_obj
def install(invocation: Invocation, source: str, as_json: bool) -> None:
    """Install a plugin with its dependencies. None of their code runs.

    \b
      harness plugins install ./no-force-push
      harness plugins install dist/notes-1.0-py3-none-any.whl
      harness plugins install 'harness-notes>=1'
      harness plugins install 'git+https://example.com/tools.git@v2#subdirectory=notes'
    """
    report(invocation.harness.plugins.install(source, on_progress=progress), "Installed", as_json)


@command.command()
@click.argument("id")
@click.argument("source", required=False)
@json_option
@click.pass_obj
def update(invocation: Invocation, id: str, source: str | None, as_json: bool) -> None:
    """Fetch a plugin and its dependencies again. New code waits for trust.

    \b
      harness plugins update notes
      harness plugins update notes 'notes>=2'
    """
    plugins = invocation.harness.plugins
    before, after = plugins.show(id), plugins.update(id, source, on_progress=progress)
    report(after, "Nothing is new for" if before.hash == after.hash else "Updated", as_json)


@command.command()
@click.argument("id")
@click.pass_obj
def remove(invocation: Invocation, id: str) -> None:
    """Remove a plugin, with its trust, attachments and settings.

    \b
      harness plugins remove no-force-push
    """
    invocation.harness.plugins.remove(id, on_progress=progress)
    say(f"Removed {id}.")


@command.command()
@click.argument("file", default="harness.lock")
@json_option
@click.pass_obj
def lock(invocation: Invocation, file: str, as_json: bool) -> None:
    """Write the plugins' sources, exact versions and hashes to FILE, by default harness.lock.

    \b
      harness plugins lock harness.lock
    """
    entries = invocation.harness.plugins.lock(file, on_progress=progress)
    if as_json:
        return print_json(entries)
    rows = [(id, each.version[:16], each.source.pinned if each.source else ".harness/") for id, each in entries.items()]
    if rows:
        print_table(("PLUGIN", "VERSION", "SOURCE"), rows)
    return say(f"Wrote {file}. To run exactly these plugins: harness run --locked {file} PROMPT")


@command.command()
@click.argument("file", default="harness.lock")
@json_option
@click.pass_obj
def sync(invocation: Invocation, file: str, as_json: bool) -> None:
    """Install exactly what FILE, by default harness.lock, names. This trusts and attaches nothing.

    \b
      harness plugins sync harness.lock
    """
    plugins = invocation.harness.plugins.sync(file, on_progress=progress)
    if as_json:
        return print_json(plugins)
    rows = [(plugin.id, plugin.version[:16], plugin_text.status(plugin)) for plugin in plugins]
    return print_table(("PLUGIN", "VERSION", "STATUS"), rows)
