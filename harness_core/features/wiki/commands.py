"""`harness wiki`."""

import os
import sys
from textwrap import indent
from typing import TYPE_CHECKING

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.inputs import text_or_stdin
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import (
    AS_AGENT,
    LIMIT,
    QUERY,
    Argument,
    Option,
    file_names,
    json_option,
    names_from,
)
from harness_core.command_kit.output import Output, Table, report, say, warn
from harness_core.display.amounts import local_time
from harness_core.display.safe import one_line
from harness_core.errors import HarnessError, NotFound
from hookspecs.programs import trusted_environment

if TYPE_CHECKING:
    from harness_core.api.harness import Harness
    from harness_core.features.wiki.methods import Saved
    from harness_core.features.wiki.revisions import WikiChange
    from harness_core.features.wiki.search import PageHit
    from harness_core.features.wiki.wiki import WikiPage

QUOTE = Option("--quote", metavar="TEXT", help="In an agent's shell: the quotation that supports it.")
QUOTED_RUN = Option("--run", metavar="ID", help="In an agent's shell: the run that is quoted.")


def _paths(harness: Harness) -> list[str]:
    return harness.wiki.list()


command = MethodGroup(
    "wiki",
    "Read and write the Wiki. Its pages are Markdown files, which any editor may change too.",
    example=(
        'harness wiki save library/tea "Green tea wants 80 °C. See [[library/kettles]]."',
        "harness wiki search kettle temperature",
        "harness wiki undo",
    ),
    completions={"path": _paths},
)


@command.method(
    "wiki.list",
    folder=Argument(shell_complete=file_names),
    agent_id=AS_AGENT,
    tool=lambda folder: ("wiki_read", {"path": f"{folder}/"}),
    help="List the pages.",
    example="harness wiki list projects",
)
@command.method(
    "wiki.backlinks", help="List the pages that link to a page.", example="harness wiki backlinks deploys.md"
)
def pages(paths: list[str]) -> Output:
    return "\n".join(paths) or "There are none."


@command.method(
    "wiki.get",
    "show",
    revision=Option(metavar="N", help="As it was then."),
    agent_id=None,
    tool=lambda path, revision: ("wiki_read", {"path": path}) if revision is None else None,
    example="harness wiki show deploys.md --revision 2",
)
def show(page: WikiPage) -> Output:
    """Print a page."""
    return page.body.removesuffix("\n")


@command.command()
@click.argument("path", shell_complete=names_from(_paths))
@click.argument("text", default="-")
@click.option("--revision", type=int, metavar="N", help="Fail unless the page is still at this revision.")
@click.option("--old", metavar="TEXT", help="In an agent's shell: what TEXT replaces. Without it, TEXT is added.")
@QUOTE.on("quote")
@QUOTED_RUN.on("run")
@json_option
@click.pass_obj
def save(
    invocation: Invocation, /, path: str, text: str, revision: int | None, as_json: bool, **cited: str | None
) -> None:
    """Write a page. Without TEXT, it is read from standard input.

    \b
      harness wiki save deploys.md < notes.md
    """
    if invocation.in_session:
        return invocation.call_tool("wiki_write", {"path": path, "new": text_or_stdin(text), **cited}, as_json)
    if cited["old"]:
        raise click.UsageError("--old is for an agent's shell. To change part of a page, run: harness wiki edit PATH")
    saved = invocation.harness.wiki.save(path, text_or_stdin(text), revision)
    return report(saved, _done("Saved", saved), as_json)


@command.command()
@click.argument("path", shell_complete=names_from(_paths))
@click.pass_obj
def edit(invocation: Invocation, path: str) -> None:
    """Change a page in $EDITOR.

    \b
      harness wiki edit deploys.md
    """
    if not (sys.stdin.isatty() or os.environ.get("VISUAL") or os.environ.get("EDITOR")):  # vi would wait for ever
        raise click.UsageError("There is no terminal for an editor. Run: harness wiki save PATH TEXT")
    wiki = invocation.harness.wiki
    try:
        page = wiki.get(path)
        body, revision = page.body, page.revision
    except NotFound:
        body, revision = "", 0
    edited = click.edit(body, env=trusted_environment(), extension=".md")
    if edited is None or edited == body:
        return say("Nothing changed.")
    try:
        return say(_done("Saved", wiki.save(path, edited, revision)))
    except HarnessError:
        say(edited)
        warn("Your text was not saved. It is printed above.")
        raise


@command.method("wiki.delete", revision=None, example="harness wiki delete deploys.md")
def delete(saved: Saved) -> Output:
    """Delete a page. This can be undone."""
    return _done("Deleted", saved)


@command.method(
    "wiki.search",
    query=QUERY,
    limit=LIMIT,
    agent_id=AS_AGENT,
    tool=lambda query: ("memory_search", {"query": query}),
    example="harness wiki search release checklist",
)
def search(hits: list[PageHit]) -> Output:
    """Search pages, facts and blocks."""
    return "\n\n".join(map(_shown, hits)) or "Nothing was found."


@command.method("wiki.log", path=Argument(), limit=LIMIT, example="harness wiki log deploys.md")
def log(changes: list[WikiChange]) -> Output:
    """Show who changed what, newest first."""
    rows = [
        (
            change.id,
            local_time(change.at),
            change.by,
            change.action,
            ", ".join(f"{p} r{n}" for p, n in change.pages.items()),
        )
        for change in changes
    ]
    return Table(("CHANGE", "WHEN", "BY", "ACTION", "PAGES"), rows)


@command.method(
    "wiki.undo",
    change=Argument(),
    path=Option("--page", metavar="PATH", help="The last change to this page."),
    example=("harness wiki undo", "harness wiki undo --page deploys.md"),
)
def undo(done: WikiChange) -> Output:
    """Take back a change of the log, by default the last. Each undo goes one step further back."""
    return f"Undid {done.undoes}: {', '.join(done.pages)}"


def _shown(hit: PageHit) -> str:
    state = "  superseded" if hit.kind == "superseded" else ""
    return f"{one_line(hit.path)}  {hit.at[:10]}{state}\n{indent(hit.text, '  ')}"


def _done(done: str, saved: Saved) -> str:
    return f"{done} {saved.path}, revision {saved.revision}."
