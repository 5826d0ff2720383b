"""The evidence gate: every change that an agent makes to memory or the Wiki is saved, proposed or refused here."""

from collections.abc import Callable, Sequence
from typing import Self

from harness_core.agent.runs import Runs
from harness_core.agent.turn import Turn
from harness_core.api.container import Container
from harness_core.errors import Refused
from harness_core.features.authors import Author, Viewer
from harness_core.features.history.runs import visible_run
from harness_core.features.inbox.inbox import Inbox, Item, Kind
from harness_core.features.wiki.credentials import has_credential, without_credentials
from harness_core.features.wiki.evidence import RECALLING_TOOLS, Said, Verdict, judge, statements
from harness_core.features.wiki.paths import kind_of, page_owner, page_path
from harness_core.features.wiki.wiki import Edit, Wiki
from harness_core.storage.roots import Roots
from hookspecs import Message, ToolMessage, UserMessage
from hookspecs.frozen import Frozen

_EARLIER_TURNS = 30


class EvidenceGate:
    """Decides on one agent's changes, by the quotation that each rests on.

    `seen` is the agent's conversation. With a `hold`, nothing is saved: it goes to the Inbox for that reason.
    """

    def __init__(
        self, roots: Roots, wiki: Wiki, inbox: Inbox, author: Author, seen: Sequence[Message], hold: str | None
    ) -> None:
        self.author = author
        self.viewer = Viewer.agent(author.caller)
        self.proposed: list[Item] = []
        self._runs = Runs(roots.data)
        self._wiki = wiki
        self._inbox = inbox
        self._seen = seen
        self._hold = hold

    @classmethod
    def of(cls, container: Container, turn: Turn) -> Self:
        hold = "The turn was unattended, so its prompt may be nobody's word." if turn.context.unattended else None
        author = Author(turn.request.caller, turn.id)
        return container.call(cls, author=author, seen=turn.conversation.messages, hold=hold)

    def edit_page(self, path: str, new: str, old: str, quote: str, run: str | None) -> str:
        path = page_path(path)
        if kind_of(path) != "page":
            raise Refused("Facts and blocks are changed with memory_save.")
        if has_credential(path.removesuffix(".md").replace("/", " ")):
            raise Refused("That path looks as if it held a password or a key. Choose another.")
        return self.edit(Edit(path, new, old), quote, run)

    def edit(self, edit: Edit, quote: str, run: str | None) -> str:
        self._wiki.outcome(edit)  # raises if it could not be made
        verdict = self.judge(edit.new, quote, run, page_owner(edit.path), edit.old)
        title = f"{edit.path}: {edit.new or 'remove ' + edit.old}"
        return self.save_or_propose("page", title, edit, verdict, lambda: self._wiki.apply(edit, self.author))

    def save_or_propose(
        self, kind: Kind, title: str, change: Frozen, verdict: Verdict, save: Callable[[], str], same_as: object = None
    ) -> str:
        """Save a change that is beyond doubt, or else propose it. The result is what the agent is told."""
        if verdict.doubt is None:
            return f"Saved in {save()}."
        title = without_credentials(title)
        item = self._inbox.propose(kind, title, change, self.author, verdict.doubt, verdict.evidence, same_as)
        self.proposed.append(item)
        return f"Not saved yet. {verdict.doubt} It waits in the person's Inbox as {item.id}."

    def judge(self, claim: str, quote: str, run: str | None, owner: str, kept: str = "") -> Verdict:
        """Judge a claim for a page of `owner`'s, where it takes the place of `kept`."""
        verdict = judge(claim, quote, self._said(run), self._tool_results(), kept)
        caller, shared = self.author.caller, None
        if (caller.user_id or caller.agent_id) and owner != self.viewer.owner:
            shared = f"Other {'users' if caller.user_id else 'agents'} would read it."
        secret = "It looks as if it held a password or a key." if has_credential(claim) else None
        evidence = verdict.evidence.replace(quote=without_credentials(verdict.evidence.quote))
        return Verdict(evidence, secret or verdict.doubt or shared or self._hold)

    def _said(self, cited: str | None) -> list[Said]:
        """All that was said in this run and the cited one, or else in the session's latest."""
        turns = [message.turn.run_id for message in self._seen if isinstance(message, UserMessage) and message.turn]
        others = [visible_run(self._runs, cited, self.viewer).id] if cited else reversed(turns[-_EARLIER_TURNS:])
        ids = dict.fromkeys((self.author.run_id or "", *others))
        return [said for id in ids for said in statements(self._runs.events(id))]

    def _tool_results(self) -> list[str]:
        results = (message for message in self._seen if isinstance(message, ToolMessage))
        return [result.text for result in results if result.name not in RECALLING_TOOLS]
