"""`harness sessions export`."""

from typing import TYPE_CHECKING

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.options import Option
from harness_core.command_kit.output import Output

if TYPE_CHECKING:
    from harness_core.features.export.sessions_methods import Exported


def add_to(group: MethodGroup) -> None:
    group.method(
        "sessions.export",
        format=Option(type=click.Choice(["markdown", "html"]), show_default=True),
        example=("harness sessions export fix > fix.md", "harness sessions export fix --format html > fix.html"),
    )(export)


def export(exported: Exported) -> Output:
    """Print a session, with its calls and results, as Markdown or as one HTML file."""
    return exported.text.removesuffix("\n")
