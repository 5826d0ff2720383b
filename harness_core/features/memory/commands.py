"""`harness memory`. In an agent's shell, each of these that works there is a call of the agent's tool."""

import shlex

import click

from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.memory_text import agent_option, evidence_options, limit_option, print_hits, text_of
from harness_core.cli.output import print_json, print_table, say

_superseded_option = click.option("--all", "superseded", is_flag=True, help="Include facts that were corrected.")


@click.group("memory")
def command() -> None:
    """Facts, and the blocks that are always in the prompt. Without --agent, what you save is shared by all agents.

    \b
      harness memory save "Dana takes her tea without milk."
      harness memory search tea
      harness memory block style "Answer in British English." --agent support
    """


@command.command()
@click.argument("text")
@click.option("--supersedes", metavar="PATH", help="The fact that this corrects.")
@agent_option
@evidence_options
@json_option
@click.pass_obj
def save(
    invocation: Invocation, /, text: str, supersedes: str | None, agent_id: str | None, as_json: bool, **cited: str
) -> None:
    """Remember a fact. TEXT may be - for standard input.

    \b
      harness memory save "We deploy on Fridays."
    """
    if invocation.in_session:
        return invocation.call_tool("memory_save", {"text": text_of(text), "replaces": supersedes, **cited}, as_json)
    fact = invocation.harness.memory.save(text_of(text), supersedes, agent_id)
    return print_json(fact) if as_json else say(f"Saved {fact.path}.")


@command.command()
@click.argument("query", nargs=-1, required=True)
@limit_option
@agent_option
@_superseded_option
@json_option
@click.pass_obj
def search(
    invocation: Invocation, query: tuple[str, ...], limit: int, agent_id: str | None, superseded: bool, as_json: bool
) -> None:
    """Search facts, blocks and pages.

    \b
      harness memory search when do we deploy
    """
    if invocation.in_session:
        return invocation.call_tool("memory_search", {"query": " ".join(query)}, as_json)
    return print_hits(invocation.harness.memory.search(" ".join(query), limit, agent_id, superseded), as_json)


@command.command("list")
@agent_option
@_superseded_option
@json_option
@click.pass_obj
def list_(invocation: Invocation, agent_id: str | None, superseded: bool, as_json: bool) -> None:
    """List the facts, newest first.

    \b
      harness memory list --all
    """
    if invocation.in_session:
        return invocation.call_tool("memory_search", {"query": ""}, as_json)
    facts = invocation.harness.memory.list(agent_id, superseded)
    if as_json:
        return print_json(facts)
    rows = [(fact.at[:10], fact.path, "(superseded) " * bool(fact.superseded_by) + fact.text[:200]) for fact in facts]
    return print_table(("DATE", "PATH", "FACT"), rows)


@command.command()
@click.argument("path")
@json_option
@click.pass_obj
def forget(invocation: Invocation, path: str, as_json: bool) -> None:
    """Delete a fact for good, with its revisions. `harness wiki delete` can be undone; this cannot.

    \b
      harness memory forget facts/we-deploy-on-fridays.md
    """
    forgotten = invocation.harness.memory.forget(path)
    if as_json:
        return print_json(forgotten)
    lines = [f"Forgot {', '.join(forgotten.pages)}."]
    if forgotten.sessions:
        lines.append("These sessions still hold its words. To forget them too, run:")
        lines += [f"  harness sessions forget {shlex.quote(id)}" for id in forgotten.sessions]
    if forgotten.other_pages:
        lines.append(f"These pages hold its words, now or in a revision: {', '.join(forgotten.other_pages)}")
    return say("\n".join(lines))


@command.command()
@agent_option
@json_option
@click.pass_obj
def blocks(invocation: Invocation, agent_id: str | None, as_json: bool) -> None:
    """Show the blocks in an agent's prompt.

    \b
      harness memory blocks --agent support
    """
    found = invocation.harness.memory.blocks(agent_id)
    if as_json:
        return print_json(found)
    return say("\n\n".join(f"## {block.label} ({block.path})\n{block.text}" for block in found) or "There are none.")


@command.command()
@click.argument("label")
@click.argument("text")
@agent_option
@evidence_options
@json_option
@click.pass_obj
def block(invocation: Invocation, /, label: str, text: str, agent_id: str | None, as_json: bool, **cited: str) -> None:
    """Write a block. TEXT may be - for standard input, or empty to remove it. In an agent's shell, TEXT is added.

    \b
      harness memory block style "Answer briefly."
    """
    if invocation.in_session:
        return invocation.call_tool("memory_save", {"text": text_of(text), "block": label, **cited}, as_json)
    change = invocation.harness.memory.set_block(label, text_of(text), agent_id)
    done = "Removed" if change.action == "delete" else "Saved"
    return print_json(change) if as_json else say(f"{done} {', '.join(change.pages)}.")


@command.command()
@click.option("--model", "-m", metavar="PROVIDER:NAME", help="[default: the usual model]")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Read at most this many runs.")
@json_option
@click.pass_obj
def consolidate(invocation: Invocation, model: str | None, limit: int | None, as_json: bool) -> None:
    """Have a model read the new runs and propose what to remember. It saves nothing: see `harness inbox`.

    \b
      harness memory consolidate --limit 10
    """
    done = invocation.harness.memory.consolidate(model, limit)
    if as_json:
        return print_json(done)
    return say(f"Runs read: {done.runs}. Left: {done.left}. Proposed: {len(done.proposed)}. Run: harness inbox list")
