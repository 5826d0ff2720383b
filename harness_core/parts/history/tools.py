"""What the agent is told when it searches its past runs."""

from collections.abc import Iterator
from pathlib import Path

from harness_core.host.interrupt import Interrupt
from harness_core.inbox.authors import Reader
from harness_core.parts.history.recall import MessageHit, Recall
from hookspecs import Caller

_NEIGHBOUR = 300
"""Characters shown of the message before a hit and of the one after."""


def search(data_root: Path, caller: Caller, query: str, interrupt: Interrupt) -> str:
    hits = Recall(data_root, interrupt).search(query, Reader.agent(caller.agent_id), 10)
    shown: set[tuple[str, int]] = {(hit.run_id, hit.index) for hit in hits}
    return "\n\n".join("\n".join(_lines(hit, shown)) for hit in hits) or "Nothing was found."


def _lines(hit: MessageHit, shown: set[tuple[str, int]]) -> Iterator[str]:
    yield f"run {hit.run_id} ({hit.at[:10]})"
    lines = {hit.index: f"{hit.name or hit.role}: {hit.passage.strip()}"}
    for near in hit.neighbours:
        if abs(near.index - hit.index) == 1 and (hit.run_id, near.index) not in shown:
            shown.add((hit.run_id, near.index))
            lines[near.index] = f"{near.name or near.role}: {near.text[:_NEIGHBOUR]}" + "…" * (
                len(near.text) > _NEIGHBOUR
            )
    yield from (f"[{index}] {line}" for index, line in sorted(lines.items()))
