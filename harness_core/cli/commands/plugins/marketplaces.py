"""`harness plugins marketplace`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from harness_core.cli.derived import MethodGroup
from harness_core.cli.invocation import Invocation
from harness_core.cli.options import (
    Argument,
    file_names,
    json_option,
)
from harness_core.cli.output import Output, Table, print_json, say, warn
from harness_core.display.safe import one_line

if TYPE_CHECKING:
    from harness_core.api.methods.marketplaces import MarketplaceView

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
def add(added: MarketplaceView) -> Iterator[Output]:
    """Add a folder, OWNER/NAME on GitHub, a git address, or the URL of a marketplace.json."""
    yield f"Added {added.name}, which offers {_count(added)}. To see what it has, run: harness plugins search"
    warn_of_problems([added])


@marketplace.method("marketplaces.list", example="harness plugins marketplace list --json")
def list_(known: list[MarketplaceView]) -> Iterator[Output]:
    """Show the marketplaces that you have added."""
    yield Table(("MARKETPLACE", "PLUGINS", "SOURCE"), [(view.name, str(view.plugins), view.source) for view in known])
    warn_of_problems(known)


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
    return warn_of_problems(updated)


@marketplace.method("marketplaces.remove", example="harness plugins marketplace remove NAME")
def remove(_: None, name: str) -> Output:
    """Forget a marketplace. What you installed from it stays."""
    return f"Removed {name}."


def warn_of_problems(views: Iterable[MarketplaceView]) -> None:
    for view in views:
        for problem in view.problems:
            warn(f"Problem in {view.name}: {one_line(problem)}")


def _count(view: MarketplaceView) -> str:
    return f"{view.plugins} plugin{'s' * (view.plugins != 1)}"
