"""`harness plugins`: a plugin's life, from install to removal."""

import shlex
import sys
import time
from collections.abc import Iterator
from shlex import quote
from typing import TYPE_CHECKING, Any

import click

from harness_core.cli import marketplaces
from harness_core.command_kit.derived import MethodGroup, RendererDecorator
from harness_core.command_kit.invocation import Invocation, clean_up_on_signals
from harness_core.command_kit.options import Argument, Option, file_names, json_option, names_from
from harness_core.command_kit.output import Output, Table, print_json, report, say, warn
from harness_core.display import plugin_text
from harness_core.display.amounts import counted
from harness_core.display.safe import one_line
from harness_core.errors import PluginError, Refused, UsageError
from harness_core.plugins.grants import parse_permissions
from harness_core.plugins.plugin import FEW_FINDINGS, Permissions, normalised

if TYPE_CHECKING:
    from harness_core.api.harness import Harness
    from harness_core.api.inventory import Inventory
    from harness_core.api.methods.plugins import NewProject, Outdated, Updated
    from harness_core.api.plugin_views import PluginView
    from harness_core.plugins.authoring import CheckResult
    from harness_core.plugins.lockfile import Locked
    from harness_core.plugins.review import Review


def _plugin_ids(harness: Harness) -> list[str]:
    return [plugin.id for plugin in harness.plugins.list()]


def _switch_ids(harness: Harness) -> list[str]:
    return [id for one in harness.plugins.list() for id in (one.id, *(item.id for item in one.contributions))]


command = MethodGroup(
    "plugins",
    "Install, trust and switch plugins.",
    example=(
        "harness plugins install ./no-force-push",
        "harness plugins trust no-force-push",
        "harness plugins attach no-force-push",
    ),
    completions={"plugin_id": _plugin_ids, "id": _switch_ids},
)
command.add_command(marketplaces.search)
command.add_command(marketplaces.marketplace)


def _progress(step: str) -> None:
    clean_up_on_signals()
    warn(one_line(step))


def _outcome(done: str, plugin: PluginView) -> Iterator[str]:
    """What was done, and how the plugin stands. Files that have just arrived get a look first."""
    if done in ("Installed", "Updated") and (plugin.changes or plugin.findings):
        from harness_core.display import review_text

        yield from review_text.file_changes(plugin.changes) if plugin.changes else ()
        yield from review_text.findings(plugin.findings, FEW_FINDINGS) if plugin.findings else ()
    yield one_line(f"{done} {plugin.id}. It is {plugin_text.status(plugin)}{'' if plugin.obstacle else '.'}")
    for problem in plugin.problems:
        warn(f"Problem: {one_line(problem)}")


def _must_load(plugin: PluginView | None, done: str) -> None:
    if plugin and plugin.fault:
        message = one_line(f"{done} {plugin.id}, but it cannot run. It is {plugin.fault}")
        raise PluginError(message, f"Run: harness plugins show {plugin.id}")


# Looking


@command.method("plugins.list", account_id=None, listing="plugins_list", example="harness plugins list --project .")
def list_(plugins: list[PluginView]) -> Output:
    """Show every plugin, and why it is not running."""
    rows = [(plugin.id, plugin.version[:16], plugin.trust, plugin_text.status(plugin)) for plugin in plugins]
    return Table(("PLUGIN", "VERSION", "TRUST", "STATUS"), rows)


@command.method("plugins.show", example="harness plugins show no-force-push")
def show(plugin: PluginView) -> Output:
    """Show all that is known of one plugin."""
    return "\n".join(plugin_text.details(plugin))


@command.command()
@click.argument("id", shell_complete=names_from(_plugin_ids))
@click.option("--follow", "-f", is_flag=True, help="Go on showing what is added, until Ctrl-C.")
@json_option
@click.pass_obj
def logs(invocation: Invocation, id: str, follow: bool, as_json: bool) -> None:
    """Show what a plugin has printed and logged, and its last traceback. ID may be a folder for --plugin.

    \b
      harness plugins logs no-force-push
      harness plugins logs . --follow
    """
    plugins, shown = invocation.harness.plugins, None
    while True:
        new = plugins.logs(id, after=shown.end if shown else None)
        has_failed = shown is None or new.failed_at not in (None, shown.failed_at) or new.traceback != shown.traceback
        if as_json and (new.text or has_failed):
            print_json(new)
        elif not as_json:
            skipped = f"… {new.skipped} characters are no longer kept" if new.skipped else None
            for text in filter(None, (skipped, new.text, *((new.last_error, new.traceback) if has_failed else ()))):
                say(text.removesuffix("\n"))
        if not follow:
            return
        sys.stdout.flush()
        shown = new
        time.sleep(0.25)


@command.method("plugins.inventory", example="harness plugins inventory --agent support")
def inventory(found: Inventory) -> Iterator[Output]:
    """List the parts of the prompt, with each one's plugin and estimated tokens."""
    rows = [
        (
            item.plugin_id or "unattributed",
            item.kind,
            item.name,
            "?" if item.tokens is None else str(item.tokens),
            f"in the section {item.section}" if item.section else ", ".join(item.files),
        )
        for item in (*(item for plugin in found.plugins for item in plugin.items), *found.unattributed)
    ]
    yield Table(("PLUGIN", "KIND", "NAME", "TOKENS", ""), rows)
    for notice in found.notices:
        warn(one_line(notice))
    yield f"About {found.tokens} tokens in all."


# Installing


@command.method(
    "plugins.install",
    source=Argument(shell_complete=file_names),
    on_progress=_progress,
    example=(
        "harness plugins install ./no-force-push",
        "harness plugins install dist/notes-1.0-py3-none-any.whl",
        "harness plugins install 'harness-notes>=1'",
        "harness plugins install 'git+https://example.com/tools.git@v2#subdirectory=notes'",
    ),
)
def install(plugin: PluginView) -> Output:
    """Install a plugin with its dependencies. None of their code runs."""
    return _outcome("Installed", plugin)


@command.command()
@click.argument("id", required=False, shell_complete=names_from(_plugin_ids))
@click.argument("source", required=False, shell_complete=file_names)
@click.option("--all", "everything", is_flag=True, help="Every installed plugin, and the marketplaces they came from.")
@json_option
@click.pass_obj
def update(invocation: Invocation, id: str | None, source: str | None, everything: bool, as_json: bool) -> None:
    """Fetch a plugin and its dependencies again. New code waits for trust.

    \b
      harness plugins update notes
      harness plugins update notes 'notes>=2'
      harness plugins update --all
    """
    if everything == (id is not None):
        raise UsageError("Name one plugin, or pass --all.")
    plugins = invocation.harness.plugins
    if id is None:
        updates = plugins.update_all(on_progress=_progress)
        report(updates, map(_updated, updates) if updates else "No plugin is installed.", as_json)
        return _raise_failures({each.plugin.id: each.error for each in updates})
    before, after = plugins.show(id), plugins.update(id, source, on_progress=_progress)
    return report(after, _outcome("Nothing is new for" if before.hash == after.hash else "Updated", after), as_json)


def _updated(one: Updated) -> Output:
    return _outcome("Could not update" if one.error else "Updated" if one.changed else "Nothing is new for", one.plugin)


def _raise_failures(errors: dict[str, str | None]) -> None:
    if failed := [one_line(f"{id}: {error}") for id, error in errors.items() if error]:
        raise PluginError("\n".join(failed))


def _newer(plugin: Outdated) -> str:
    if plugin.latest is None:
        return "unknown" if plugin.error else "none"
    return "other files" if plugin.latest in ("", plugin.version) else plugin.latest[:16]


@command.method(
    "plugins.outdated",
    on_progress=_progress,
    after=lambda found: _raise_failures({each.id: each.error for each in found}),
    example="harness plugins outdated",
)
def outdated(found: list[Outdated]) -> Iterator[Output]:
    """Show the plugins that have a newer version, or were withdrawn. Nothing is installed."""
    rows = [(each.id, each.version[:16], _newer(each), each.warning or "") for each in found]
    yield Table(("PLUGIN", "INSTALLED", "NEWER", ""), rows) if rows else "Every installed plugin is up to date."
    if any(each.latest is not None for each in found):
        yield "Run: harness plugins update --all"


@command.method("plugins.remove", on_progress=_progress, example="harness plugins remove no-force-push")
def remove(_: None, plugin_id: str) -> Output:
    """Remove a plugin, with its trust, attachments and settings."""
    return f"Removed {plugin_id}."


_LOCK_FILE = Argument(shell_complete=file_names)


@command.method("plugins.lock", file=_LOCK_FILE, on_progress=_progress, example="harness plugins lock harness.lock")
def lock(entries: dict[str, Locked], file: str) -> Iterator[Output]:
    """Write the plugins' sources, exact versions, hashes and settings to FILE, by default harness.lock."""
    rows = [
        (id, each.version[:16], each.source.pinned if each.source else "this folder") for id, each in entries.items()
    ]
    if rows:
        yield Table(("PLUGIN", "VERSION", "SOURCE"), rows)
    yield f"Wrote {file}. To run exactly these plugins: harness run --locked {shlex.quote(str(file))} PROMPT"


@command.method("plugins.sync", file=_LOCK_FILE, on_progress=_progress, example="harness plugins sync harness.lock")
def sync(plugins: list[PluginView]) -> Output:
    """Install exactly what FILE, by default harness.lock, names. This trusts and attaches nothing."""
    rows = [(plugin.id, plugin.version[:16], plugin_text.status(plugin)) for plugin in plugins]
    return Table(("PLUGIN", "VERSION", "STATUS"), rows)


# Trusting


@command.method("plugins.review", on_progress=_progress, example="harness plugins review no-force-push")
def review(shown: Review) -> str:
    """Show what `trust` would show, without trusting it."""
    from harness_core.display import review_text

    return "\n".join(review_text.lines(shown))


@command.command()
@click.argument("id", shell_complete=names_from(_plugin_ids))
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--hash", metavar="HASH", help="Trust it only if this is its hash.")
@json_option
@click.pass_obj
def trust(invocation: Invocation, id: str, yes: bool, hash: str | None, as_json: bool) -> None:
    """Review a plugin, and let exactly those bytes run.

    \b
      harness plugins trust no-force-push
      harness plugins trust workspace
    """
    plugins = invocation.harness.plugins
    shown = plugins.review(id, on_progress=_progress)
    (warn if as_json else say)(review(shown))
    if not yes:
        click.echo('Type "yes" to let this code run: ', nl=False, err=True)
        if sys.stdin.readline().strip().lower() != "yes":
            raise Refused(f"{shown.id} was not trusted.", 'Type "yes" when asked, or pass --yes.')
    plugin = plugins.trust(id, shown.hash if hash is None else hash)
    _must_load(plugin, "Trusted")
    report(plugin, _outcome("Trusted", plugin), as_json)


@command.method("plugins.untrust", example="harness plugins untrust no-force-push")
def untrust(plugin: PluginView) -> Output:
    """Stop a plugin at once."""
    return _outcome("Untrusted", plugin)


def _permissions(assignments: tuple[str, ...], plugin_id: str) -> Permissions | None:
    return parse_permissions(assignments, f"To take one back, run: harness plugins revoke {plugin_id} {{name}}=true")


@command.method(
    "plugins.grant",
    permissions=Argument("assignments", metavar="PERMISSION=VALUE…", nargs=-1, required=True, read=_permissions),
    example=(
        "harness plugins grant notes read=~/notes write=~/notes/inbox",
        "harness plugins grant notes network=api.example.com exec=true env=GITHUB_TOKEN",
        "harness plugins grant notes workspace=write connections=github model=true",
    ),
)
def grant(plugin: PluginView) -> Output:
    """Let a plugin reach more than it declared."""
    return _outcome("Granted the permissions to", plugin)


@command.method(
    "plugins.revoke",
    permissions=Argument("assignments", metavar="[PERMISSION=VALUE…]", nargs=-1, read=_permissions),
    example=("harness plugins revoke notes network=true", "harness plugins revoke notes"),
)
def revoke(plugin: PluginView, permissions: Permissions | None) -> Output:
    """Take permissions away, granted or declared. With none named, take back all grants."""
    return _outcome("Took back all grants from" if permissions is None else "Took the permissions back from", plugin)


# Switching


def _switch(name: str, help: str, **more: Any) -> RendererDecorator:
    return command.method(
        f"plugins.{name}",
        unattended=Option(is_flag=True, help="For turns with --unattended, on this device."),
        help=f"{help}\n\nID is a plugin, or one part of it as PLUGIN:KIND:NAME. By default this applies everywhere.",
        example=(f"harness plugins {name} no-force-push", f"harness plugins {name} coding:tool:bash --project ."),
        **more,
    )


def _is_whole(plugin: PluginView, id: str) -> bool:
    """Whether the id named the plugin itself, and not a contribution, which may have a bare name too."""
    return normalised(id) == plugin.id


def _switched(done: str, plugin: PluginView | None, id: str, unattended: bool = False) -> Output:
    if plugin is None or not _is_whole(plugin, id):
        return f"{done} {id}."
    return f"{done} {plugin.id} for unattended turns." if unattended else _outcome(done, plugin)


def _warn_of_silent_hooks(plugin: PluginView | None, id: str) -> None:
    if plugin and _is_whole(plugin, id) and not plugin.attachment.everywhere and plugin.event_hooks:
        warn(f"Its event hooks stay silent until it is attached everywhere: harness plugins attach {plugin.id}")


@_switch(
    "attach",
    "Switch a plugin on.",
    before=lambda plugin: _must_load(plugin, "Attached"),
    after=_warn_of_silent_hooks,
)
def attach(plugin: PluginView | None, id: str, unattended: bool) -> Output:
    can_run = plugin is not None and plugin.obstacle is None  # or else it needs the advice of `_outcome`
    return _switched("Attached", plugin, id, unattended and can_run)


@_switch("detach", "Switch a plugin off.")
def detach(plugin: PluginView | None, id: str, unattended: bool) -> Output:
    is_off = plugin is not None and plugin.obstacle is not None and not unattended  # so no advice to attach it
    return _switched("Detached", None if is_off else plugin, id, unattended)


@_switch("inherit", "Undo attach or detach, so that the wider setting applies.")
def inherit(plugin: PluginView | None, id: str, unattended: bool) -> Output:
    return _switched("Reset", plugin, id, unattended)


def _settings(assignments: tuple[str, ...], plugin_id: str, reset: tuple[str, ...]) -> dict[str, str | None]:
    if not (assignments or reset) or any("=" not in assignment for assignment in assignments):
        fix = f"To see the settings, run: harness plugins show {plugin_id}"
        raise UsageError("Give each setting as KEY=VALUE.", fix)
    return dict.fromkeys(reset) | dict(assignment.split("=", 1) for assignment in assignments)


@command.method(
    "plugins.configure",
    settings=Argument("assignments", metavar="KEY=VALUE…", nargs=-1, read=_settings),
    reset=Option(metavar="KEY", multiple=True, help="Restore a default."),
    example="harness plugins configure no-force-push branch=main",
)
def configure(plugin: PluginView) -> Output:
    """Change a plugin's settings."""
    return _outcome("Configured", plugin)


@command.method(
    "plugins.retry", before=lambda plugin: _must_load(plugin, "Retried"), example="harness plugins retry run-journal"
)
def retry(plugin: PluginView) -> Output:
    return _outcome("Retried", plugin)


# Writing one


@command.method("plugins.new", example=("harness plugins new no-force-push", "cd no-force-push && pytest"))
def new(made: NewProject, name: str) -> Output:
    """Start a plugin project, with a passing test, in the folder NAME."""
    return f"Made {made.id} in {made.path}. To test it, run: cd {quote(name)} && pytest"


def _must_have_no_problems(result: CheckResult) -> None:
    if result.problems:
        raise PluginError(f"{result.id} has {counted(len(result.problems), 'problem')}.")


@command.method(
    "plugins.check",
    path=Argument("folder", metavar="[DIR]", default=".", shell_complete=file_names),
    after=_must_have_no_problems,
    example="harness plugins check ./no-force-push",
)
def check(result: CheckResult) -> Output:
    for label, lines in (("Problem", result.problems), ("Note", result.notes)):
        for line in lines:
            warn(f"{label}: {one_line(line)}")
    return None if result.problems else f"{result.id} has no problems."
