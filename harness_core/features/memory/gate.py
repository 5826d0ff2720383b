"""The evidence gate: every change that an agent makes to memory or the Wiki is saved, proposed or refused here."""

from collections.abc import Callable, Sequence
from typing import Self

from harness_core.agent.turn import Turn
from harness_core.errors import Refused
from harness_core.features.history.runs import Runs
from harness_core.features.inbox.authors import Author, Reader
from harness_core.features.inbox.inbox import Inbox, Item, Kind
from harness_core.features.memory.evidence import RECALLING_TOOLS, Said, Verdict, judge, statements
from harness_core.features.memory.facts import FactStore, NewFact, block_path
from harness_core.features.wiki.paths import kind_of, page_owner, page_path
from harness_core.features.wiki.store import PageStore
from harness_core.features.wiki.wiki import Edit, Edits
from harness_core.storage.roots import Roots
from hookspecs import Message, ToolMessage, UserMessage

_EARLIER_TURNS = 30


class EvidenceGate:
    """`seen` is the agent's conversation. With a `hold`, nothing is saved: it goes to the Inbox for that reason."""

    def __init__(
        self, roots: Roots, store: PageStore, author: Author, seen: Sequence[Message] = (), hold: str | None = None
    ) -> None:
        self.proposed: list[Item] = []
        self._roots = roots
        self._author = author
        self._seen = seen
        self._hold = hold
        self._reader = Reader.agent(author.caller.agent_id)
        self._runs = Runs(roots.data)
        self._store = store

    @classmethod
    def of(cls, roots: Roots, store: PageStore, turn: Turn) -> Self:
        hold = "The turn was unattended, so its prompt may be nobody's word." if turn.context.unattended else None
        return cls(roots, store, Author(turn.request.caller, turn.id), turn.conversation.messages, hold)

    def remember(self, text: str, replaces: str, quote: str, run: str | None) -> str:
        facts = FactStore(self._store)
        fact = NewFact(text, facts.find(replaces, self._reader) if replaces else None)
        verdict = self._judge(text, quote, run, page_owner(fact.supersedes) if fact.supersedes else self._reader.owner)
        if verdict.doubt and not fact.supersedes and facts.is_known(fact, self._author.caller.agent_id):
            return "That is already in memory."
        return self._settle(
            "memory", text, fact, verdict, lambda: facts.save(fact, self._author, verdict.evidence).path
        )

    def edit_block(self, label: str, new: str, old: str, quote: str, run: str | None) -> str:
        own, shared = block_path(label, self._author.owner), block_path(label, "")
        in_shared = old and old not in (self._store.text(own) or "") and old in (self._store.text(shared) or "")
        return self._edit(Edit(shared if in_shared else own, new, old), quote, run)

    def edit_page(self, path: str, new: str, old: str, quote: str, run: str | None) -> str:
        if kind_of(path := page_path(path)) != "page":
            raise Refused("Facts and blocks are changed with memory_save.")
        return self._edit(Edit(path, new, old), quote, run)

    def _edit(self, edit: Edit, quote: str, run: str | None) -> str:
        edits = Edits(self._store)
        edits.outcome(edit)
        verdict = self._judge(edit.new, quote, run, page_owner(edit.path), edit.old)
        title = f"{edit.path}: {edit.new or 'remove ' + edit.old}"
        return self._settle("page", title, edit, verdict, lambda: edits.apply(edit, self._author))

    def _settle(self, kind: Kind, title: str, change: NewFact | Edit, verdict: Verdict, save: Callable[[], str]) -> str:
        if verdict.doubt is None:
            return f"Saved in {save()}."
        same_as = [change.identity, change.supersedes] if isinstance(change, NewFact) else None
        inbox = Inbox(self._roots.data)
        item = inbox.propose(kind, title, change, self._author, verdict.doubt, verdict.evidence, same_as)
        self.proposed.append(item)
        return f"Not saved yet. {verdict.doubt} It waits in the person's Inbox as {item.id}."

    def _judge(self, claim: str, quote: str, run: str | None, owner: str, kept: str = "") -> Verdict:
        verdict = judge(claim, quote, self._said(run), self._tool_results(), kept)
        is_foreign = self._author.caller.agent_id and owner != self._reader.owner
        shared = "Other agents would read it." if is_foreign else None
        return verdict._replace(doubt=verdict.doubt or shared or self._hold)

    def _said(self, cited: str | None) -> list[Said]:
        """All that was said in this run and the cited one, or else in the session's latest."""
        turns = [message.turn.run_id for message in self._seen if isinstance(message, UserMessage) and message.turn]
        others = [self._runs.get(cited, self._reader).id] if cited else reversed(turns[-_EARLIER_TURNS:])
        ids = dict.fromkeys((self._author.run_id or "", *others))
        return [said for id in ids for said in statements(self._runs.events(id))]

    def _tool_results(self) -> list[str]:
        results = (message for message in self._seen if isinstance(message, ToolMessage))
        return [result.text for result in results if result.name not in RECALLING_TOOLS]
