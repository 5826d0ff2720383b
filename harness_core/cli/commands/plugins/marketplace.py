"""`marketplace` and `search`."""

from collections.abc import Iterable
from textwrap import shorten
from typing import TYPE_CHECKING

import click

from harness_core.cli.commands.plugins.group import command
from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display.safe import one_line

if TYPE_CHECKING:
    from harness_core.api.methods.marketplaces import MarketplaceView


@command.group()
def marketplace() -> None:
    """Add collections of plugins to search and install from.

    \b
      harness plugins marketplace add anthropics/claude-plugins-official
      harness plugins search review
      harness plugins install code-review@claude-plugins-official
    """


@marketplace.command()
@click.argument("source")
@json_option
@click.pass_obj
def add(invocation: Invocation, source: str, as_json: bool) -> None:
    """Add a folder, OWNER/NAME on GitHub, a git address, or the URL of a marketplace.json.

    \b
      harness plugins marketplace add OWNER/NAME
    """
    added = invocation.harness.marketplaces.add(source)
    if as_json:
        return print_json(added)
    say(f"Added {added.name}, which offers {_count(added)}. To see what it has, run: harness plugins search")
    return _warn([added])


@marketplace.command("list")
@json_option
@click.pass_obj
def list_(invocation: Invocation, as_json: bool) -> None:
    """Show the marketplaces that you have added.

    \b
      harness plugins marketplace list --json
    """
    known = invocation.harness.marketplaces.list()
    if as_json:
        return print_json(known)
    print_table(("MARKETPLACE", "PLUGINS", "SOURCE"), [(view.name, str(view.plugins), view.source) for view in known])
    return _warn(known)


@marketplace.command()
@click.argument("names", metavar="[NAME]…", nargs=-1)
@json_option
@click.pass_obj
def update(invocation: Invocation, names: tuple[str, ...], as_json: bool) -> None:
    """Fetch these marketplaces again, or all of them. Installed plugins wait for `plugins update`.

    \b
      harness plugins marketplace update NAME
    """
    marketplaces = invocation.harness.marketplaces
    updated = [marketplaces.update(name) for name in names or [view.name for view in marketplaces.list()]]
    if as_json:
        return print_json(updated)
    for view in updated:
        say(f"Updated {view.name}, which offers {_count(view)}.")
    return _warn(updated)


@marketplace.command()
@click.argument("name")
@click.pass_obj
def remove(invocation: Invocation, name: str) -> None:
    """Forget a marketplace. What you installed from it stays.

    \b
      harness plugins marketplace remove NAME
    """
    invocation.harness.marketplaces.remove(name)
    say(f"Removed {name}.")


@command.command()
@click.argument("words", metavar="[TEXT]…", nargs=-1)
@json_option
@click.pass_obj
def search(invocation: Invocation, words: tuple[str, ...], as_json: bool) -> None:
    """Find the plugins in your marketplaces that match every word.

    \b
      harness plugins search code review
    """
    offers, known = invocation.harness.plugins.search(" ".join(words)), invocation.harness.marketplaces.list()
    _warn(view for view in known if not view.plugins)
    if as_json:
        print_json(offers)
    elif offers:
        rows = [(offer.source, offer.version[:16], shorten(offer.description, 90, placeholder="…")) for offer in offers]
        print_table(("INSTALL AS", "VERSION", "ABOUT"), rows)
    else:
        say("No plugin matches." if known else "There is no marketplace. Run: harness plugins marketplace add SOURCE")


def _count(view: MarketplaceView) -> str:
    return f"{view.plugins} plugin{'s' * (view.plugins != 1)}"


def _warn(views: Iterable[MarketplaceView]) -> None:
    for view in views:
        for problem in view.problems:
            warn(f"Problem in {view.name}: {one_line(problem)}")
