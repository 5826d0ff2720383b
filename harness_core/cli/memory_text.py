"""What `harness memory`, `wiki` and `history` share."""

from collections.abc import Callable, Sequence
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from harness_core.cli.given import text_in
from harness_core.cli.output import print_json, say
from harness_core.display.safe import one_line

if TYPE_CHECKING:
    from harness_core.features.wiki.search import PageHit


agent_option = click.option("--agent", "agent_id", metavar="ID", help="As this agent's, or as it sees things.")
limit_option = click.option("--limit", "-n", type=click.IntRange(1), default=10, show_default=True, metavar="N")


def evidence_options[F: Callable[..., Any]](function: F) -> F:
    """Adds `quote` and `run`."""
    function = click.option("--run", metavar="ID", help="In an agent's shell: the run that is quoted.")(function)
    return click.option("--quote", metavar="TEXT", help="In an agent's shell: the words that it rests on.")(function)


def text_of(argument: str) -> str:
    """An argument, where `-` is standard input."""
    return text_in("-") if argument == "-" else argument.encode().decode()


def print_hits(hits: Sequence[PageHit], as_json: bool) -> None:
    if as_json:
        return print_json(hits)
    heads = (f"{one_line(hit.path)}  {hit.at[:10]}" + "  superseded" * (hit.kind == "superseded") for hit in hits)
    shown = (f"{head}\n{indent(hit.text, '  ')}" for head, hit in zip(heads, hits, strict=True))
    return say("\n\n".join(shown) or "Nothing was found.")
