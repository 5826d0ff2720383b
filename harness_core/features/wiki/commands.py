"""`harness wiki`. In an agent's shell, each of these that works there is a call of the agent's tool."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.memory_text import agent_option, evidence_options, limit_option, print_hits, text_of
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.errors import HarnessError, NotFound

if TYPE_CHECKING:
    from harness_core.features.wiki.methods import Saved


@click.group("wiki")
def command() -> None:
    """Read and write the Wiki. Its pages are Markdown files, which any editor may change too.

    \b
      harness wiki save library/tea "Green tea wants 80 °C. See [[library/kettles]]."
      harness wiki search kettle temperature
      harness wiki undo
    """


@command.command("list")
@click.argument("folder", default="")
@agent_option
@json_option
@click.pass_obj
def list_(invocation: Invocation, folder: str, agent_id: str | None, as_json: bool) -> None:
    """List the pages.

    \b
      harness wiki list projects
    """
    if invocation.in_session:
        return invocation.call_tool("wiki_read", {"path": f"{folder}/"}, as_json)
    return _print_paths(invocation.harness.wiki.list(folder, agent_id), as_json)


@command.command()
@click.argument("path")
@click.option("--revision", type=int, metavar="N", help="As it was then.")
@json_option
@click.pass_obj
def show(invocation: Invocation, path: str, revision: int | None, as_json: bool) -> None:
    """Print a page.

    \b
      harness wiki show deploys.md --revision 2
    """
    if invocation.in_session and revision is None:
        return invocation.call_tool("wiki_read", {"path": path}, as_json)
    page = invocation.harness.wiki.get(path, revision)
    return print_json(page) if as_json else say(page.body.removesuffix("\n"))


@command.command()
@click.argument("path")
@click.argument("text", default="-")
@click.option("--revision", type=int, metavar="N", help="Fail unless the page is still at this revision.")
@click.option("--old", metavar="TEXT", help="In an agent's shell: what TEXT replaces. Without it, TEXT is added.")
@evidence_options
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
        return invocation.call_tool("wiki_write", {"path": path, "new": text_of(text), **cited}, as_json)
    if cited["old"]:
        raise click.UsageError("--old is for an agent's shell. To change part of a page, run: harness wiki edit PATH")
    return _report(invocation.harness.wiki.save(path, text_of(text), revision), "Saved", as_json)


@command.command()
@click.argument("path")
@click.pass_obj
def edit(invocation: Invocation, path: str) -> None:
    """Change a page in $EDITOR.

    \b
      harness wiki edit deploys.md
    """
    wiki = invocation.harness.wiki
    try:
        body, revision = (page := wiki.get(path)).body, page.revision
    except NotFound:
        body, revision = "", 0
    if (edited := click.edit(body, extension=".md")) is None or edited == body:
        return say("Nothing changed.")
    try:
        return _report(wiki.save(path, edited, revision), "Saved", False)
    except HarnessError:
        say(edited)
        warn("Your text was not saved. It is printed above.")
        raise


@command.command()
@click.argument("path")
@json_option
@click.pass_obj
def delete(invocation: Invocation, path: str, as_json: bool) -> None:
    """Delete a page. This can be undone.

    \b
      harness wiki delete deploys.md
    """
    _report(invocation.harness.wiki.delete(path), "Deleted", as_json)


@command.command()
@click.argument("query", nargs=-1, required=True)
@limit_option
@agent_option
@json_option
@click.pass_obj
def search(invocation: Invocation, query: tuple[str, ...], limit: int, agent_id: str | None, as_json: bool) -> None:
    """Search pages, facts and blocks.

    \b
      harness wiki search release checklist
    """
    if invocation.in_session:
        return invocation.call_tool("memory_search", {"query": " ".join(query)}, as_json)
    return print_hits(invocation.harness.wiki.search(" ".join(query), limit, agent_id), as_json)


@command.command()
@click.argument("path")
@json_option
@click.pass_obj
def backlinks(invocation: Invocation, path: str, as_json: bool) -> None:
    """List the pages that link to a page.

    \b
      harness wiki backlinks deploys.md
    """
    _print_paths(invocation.harness.wiki.backlinks(path), as_json)


@command.command()
@click.argument("path", required=False)
@limit_option
@json_option
@click.pass_obj
def log(invocation: Invocation, path: str | None, limit: int, as_json: bool) -> None:
    """Show who changed what, newest first.

    \b
      harness wiki log deploys.md
    """
    changes = invocation.harness.wiki.log(path, limit)
    if as_json:
        return print_json(changes)
    rows = [
        (change.id, change.at[:16], change.by, change.action, ", ".join(f"{p} r{n}" for p, n in change.pages.items()))
        for change in changes
    ]
    return print_table(("CHANGE", "UTC", "BY", "ACTION", "PAGES"), rows)


@command.command()
@click.argument("change", required=False)
@click.option("--page", "path", metavar="PATH", help="The last change to this page.")
@json_option
@click.pass_obj
def undo(invocation: Invocation, change: str | None, path: str | None, as_json: bool) -> None:
    """Take back a change of the log, by default the last. Each undo goes one step further back.

    \b
      harness wiki undo
      harness wiki undo --page deploys.md
    """
    done = invocation.harness.wiki.undo(change, path)
    print_json(done) if as_json else say(f"Undid {done.undoes}: {', '.join(done.pages)}")


def _report(saved: Saved, done: str, as_json: bool) -> None:
    print_json(saved) if as_json else say(f"{done} {saved.path}, revision {saved.revision}.")


def _print_paths(paths: Sequence[str], as_json: bool) -> None:
    print_json(paths) if as_json else say("\n".join(paths) or "There are none.")
