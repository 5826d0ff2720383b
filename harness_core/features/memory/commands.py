"""`harness memory`."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.inputs import text_or_stdin
from harness_core.command_kit.options import AS_AGENT, LIMIT, QUERY, Argument, Option
from harness_core.command_kit.output import Output, Table
from harness_core.display.amounts import shortened
from harness_core.features.wiki import commands as wiki

if TYPE_CHECKING:
    from harness_core.features.memory.consolidation import Consolidated
    from harness_core.features.memory.facts import Fact
    from harness_core.features.memory.forgetting import ForgottenFact
    from harness_core.features.wiki.prompt import Block
    from harness_core.features.wiki.revisions import WikiChange

_TEXT = Argument(read=text_or_stdin)
_SUPERSEDED = Option("--all", help="Include facts that were corrected.")

command = MethodGroup(
    "memory",
    "Save and search what the agent remembers. A fact is sent with prompts that it is relevant to, and a block with "
    "every prompt. Without --agent, what you save is shared by all agents.",
    example=(
        'harness memory save "Dana takes her tea without milk."',
        "harness memory search tea",
        'harness memory block style "Answer in British English." --agent support',
    ),
    completions={"path": lambda harness: (fact.path for fact in harness.memory.list())},
)


@command.method(
    "memory.save",
    text=_TEXT,
    supersedes=Option(metavar="PATH", help="The fact that this corrects."),
    agent_id=AS_AGENT,
    quote=wiki.QUOTE,
    run=wiki.QUOTED_RUN,
    tool=lambda text, supersedes, quote, run: (
        "memory_save",
        {"text": text, "replaces": supersedes, "quote": quote, "run": run},
    ),
    example='harness memory save "We deploy on Fridays."',
)
def save(fact: Fact) -> Output:
    """Remember a fact. TEXT may be - for standard input."""
    return f"Saved {fact.path}."


command.method(
    "memory.search",
    query=QUERY,
    limit=LIMIT,
    agent_id=AS_AGENT,
    superseded=_SUPERSEDED,
    tool=lambda query: ("memory_search", {"query": query}),
    example="harness memory search when do we deploy",
)(wiki.search)


@command.method(
    "memory.list",
    agent_id=AS_AGENT,
    superseded=_SUPERSEDED,
    tool=lambda: ("memory_search", {"query": ""}),
    example="harness memory list --all",
)
def list_(facts: list[Fact]) -> Output:
    """List the facts, newest first."""
    rows = [
        (fact.at[:10], fact.path, ("(superseded) " if fact.superseded_by else "") + shortened(fact.text, 200))
        for fact in facts
    ]
    return Table(("DATE", "PATH", "FACT"), rows)


@command.method("memory.forget", example="harness memory forget facts/we-deploy-on-fridays.md")
def forget(forgotten: ForgottenFact) -> Iterator[Output]:
    """Delete a fact for good, with its revisions. `harness wiki delete` can be undone; this cannot."""
    yield f"Forgot {', '.join(forgotten.pages)}."
    if forgotten.sessions:
        yield "These sessions still hold its words. To forget them too, run:"
        yield from (f"  harness sessions forget {shlex.quote(id)}" for id in forgotten.sessions)
    if forgotten.other_pages:
        yield f"These pages hold its words, now or in a revision: {', '.join(forgotten.other_pages)}"


@command.method("memory.blocks", agent_id=AS_AGENT, example="harness memory blocks --agent support")
def blocks(found: list[Block]) -> Output:
    """Show the blocks in an agent's prompt."""
    return "\n\n".join(f"## {block.label} ({block.path})\n{block.text}" for block in found) or "There are none."


@command.method(
    "memory.setBlock",
    "block",
    text=_TEXT,
    agent_id=AS_AGENT,
    quote=wiki.QUOTE,
    run=wiki.QUOTED_RUN,
    tool=lambda label, text, quote, run: ("memory_save", {"text": text, "block": label, "quote": quote, "run": run}),
    example='harness memory block style "Answer briefly."',
)
def block(change: WikiChange) -> Output:
    """Write a block, which is sent with every prompt.

    TEXT may be - for standard input, or empty to remove the block. In an agent's shell, TEXT is added to it.
    """
    return f"{'Removed' if change.action == 'delete' else 'Saved'} {', '.join(change.pages)}."


@command.method(
    "memory.consolidate",
    model=Option("--model", "-m", metavar="PROVIDER:NAME", help="[default: the usual model]"),
    limit=Option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Read at most this many runs."),
    locked=Option(metavar="FILE", help="Run exactly the plugins of this lock file, or fail."),
    example="harness memory consolidate --limit 10",
)
def consolidate(done: Consolidated) -> Output:
    """Have a model read the new runs and propose what to remember. It saves nothing: see `harness inbox`."""
    return f"Runs read: {done.runs}. Left: {done.left}. Proposed: {len(done.proposed)}. Run: harness inbox list"
