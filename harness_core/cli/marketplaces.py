"""`harness plugins marketplace` and `harness plugins search`."""

from collections.abc import Iterable, Iterator
from textwrap import shorten
from typing import TYPE_CHECKING

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import Argument, file_names, json_option
from harness_core.command_kit.output import Output, Table, report, warn
from harness_core.display.amounts import counted
from harness_core.display.safe import one_line
from harness_core.errors import HarnessError

if TYPE_CHECKING:
    from harness_core.api.methods.marketplaces import MarketplaceView

_NONE = "There is no marketplace. Run: harness plugins marketplace add SOURCE"

marketplace = MethodGroup(
    "marketplace",
    "Add collections of plugins to search and install from.",
    example=(
        "harness plugins marketplace add anthropics/claude-plugins-official",
        "harness plugins search review",
        "harness plugins install code-review@claude-plugins-official",
    ),
)


@marketplace.method(
    "marketplaces.add", source=Argument(shell_complete=file_names), example="harness plugins marketplace add OWNER/NAME"
)
def add_marketplace(added: MarketplaceView) -> Iterator[Output]:
    """Add a folder, OWNER/NAME on GitHub, a git address, or the URL of a marketplace.json."""
    offered = counted(added.plugins, "plugin")
    yield f"Added {added.name}, which offers {offered}. To see what it has, run: harness plugins search"
    _warn_of_problems([added])


@marketplace.method("marketplaces.list", example="harness plugins marketplace list --json")
def list_marketplaces(known: list[MarketplaceView]) -> Iterator[Output]:
    """Show the marketplaces that you have added."""
    rows = [(view.name, str(view.plugins), view.source) for view in known]
    yield Table(("MARKETPLACE", "PLUGINS", "SOURCE"), rows, _NONE)
    _warn_of_problems(known)


@marketplace.command("update")
@click.argument("names", metavar="[NAME]…", nargs=-1)
@json_option
@click.pass_obj
def update_marketplaces(invocation: Invocation, names: tuple[str, ...], as_json: bool) -> int:
    """Fetch these marketplaces again, or all of them. Installed plugins wait for `plugins update`.

    \b
      harness plugins marketplace update NAME
    """
    marketplaces, updated = invocation.harness.marketplaces, []
    for name in (names := names or tuple(view.name for view in marketplaces.list())):
        try:
            updated.append(marketplaces.update(name))
        except HarnessError as error:  # the others may have withdrawn a plugin
            warn(f"Error: {error}")
    report(
        updated, (f"Updated {view.name}, which offers {counted(view.plugins, 'plugin')}." for view in updated), as_json
    )
    for told in (plugin.withdrawn for plugin in invocation.harness.plugins.list() if plugin.withdrawn):
        warn(one_line(told))
    _warn_of_problems(updated)
    return int(len(updated) < len(names))


@marketplace.method("marketplaces.remove", example="harness plugins marketplace remove NAME")
def remove_marketplace(_: None, name: str) -> Output:
    """Forget a marketplace. What you installed from it stays."""
    return f"Removed {name}."


@click.command()
@click.argument("words", metavar="[TEXT]…", nargs=-1)
@json_option
@click.pass_obj
def search(invocation: Invocation, words: tuple[str, ...], as_json: bool) -> None:
    """Find the plugins in your marketplaces that match every word.

    \b
      harness plugins search code review
    """
    offers, known = invocation.harness.plugins.search(" ".join(words)), invocation.harness.marketplaces.list()
    _warn_of_problems(view for view in known if not view.plugins)
    rows = [(offer.source, offer.version[:16], shorten(offer.description, 90, placeholder="…")) for offer in offers]
    empty = "No plugin matches." if known else _NONE
    report(offers, Table(("INSTALL AS", "VERSION", "ABOUT"), rows, empty), as_json)


def _warn_of_problems(views: Iterable[MarketplaceView]) -> None:
    for view in views:
        for problem in view.problems:
            warn(f"Problem in {view.name}: {one_line(problem)}")
