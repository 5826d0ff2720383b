"""A session's turns and rewinds in order, and its conversation as it was before any of those turns."""

from collections.abc import Collection, Iterable, Sequence
from shlex import quote
from typing import Literal

from harness_core.agent.catalog import SessionCatalog
from harness_core.agent.runs import Runs
from harness_core.errors import NotFound, Refused
from harness_core.ports.conversations import ConversationStore
from harness_core.run_events import AssistantSaid, SessionCompacted
from harness_core.storage.document import Versioned, load, save
from harness_core.storage.files import remove_tree
from harness_core.storage.journal import Journal
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots
from hookspecs import Message, UserMessage
from hookspecs.frozen import Frozen

SOURCE = "rewind"
"""Of the message that tells the model that files went back."""


class Recorded(Frozen, frozen=True, tag="recorded"):
    """A turn has a checkpoint, which only the device that ran it holds, and not for ever."""

    id: str
    v: Literal[1] = 1


class Rewind(Frozen, frozen=True, tag="rewind"):
    """A rewind to before `run_id`, made when `after` was the latest run, or the undoing of one."""

    id: str
    run_id: str
    after: str | None
    turns: list[str]
    """Those that it took out of the conversation."""
    length: int
    """Of the conversation that it left."""
    undoes: str | None = None
    v: Literal[1] = 1


class Inherited(Frozen, frozen=True, tag="inherited"):
    """What came before a fork: its parent's turns and rewinds, and which of the turns are still in the conversation."""

    ids: list[str]
    turns: list[str]
    v: Literal[1] = 1


type Record = Recorded | Rewind | Inherited


class Compacted(Versioned):
    """A conversation as it was when a turn compacted it."""

    run_id: str
    messages: list[Message]


class Timeline:
    """`timeline.jsonl` and `earlier/` in a session's folder, read together with its runs and its conversation."""

    def __init__(self, roots: Roots, catalog: SessionCatalog, conversations: ConversationStore, id: str) -> None:
        self.session_id = id
        self.earlier = catalog.folder(id) / "earlier"
        """Conversations that a compaction or a rewind replaced."""
        self._runs = Runs(roots.data)
        self._catalog = catalog
        self._conversations = conversations
        self._journal: Journal[Record] = Journal(catalog.folder(id) / "timeline.jsonl", Record.__value__)

    def add(self, *records: Record) -> None:
        self._journal.append(records)

    def all[T](self, kind: type[T]) -> list[T]:
        return [record for record in self._journal.read() if isinstance(record, kind)]

    def runs(self) -> list[str]:
        return self._catalog.runs(self.session_id)

    def ids(self) -> list[str]:
        """Of every turn and rewind, as they happened. Turns that ran on another machine are not among them."""
        ids = [id for inherited in self.all(Inherited) for id in inherited.ids]
        rewinds = self.all(Rewind)
        for run_id in (None, *self.runs()):
            ids += filter(None, [run_id, *(rewind.id for rewind in rewinds if rewind.after == run_id)])
        return ids

    def in_force(self) -> list[Rewind]:
        """The rewinds that have not been undone."""
        rewinds = self.all(Rewind)
        undone = {rewind.undoes for rewind in rewinds}
        return [rewind for rewind in rewinds if not rewind.undoes and rewind.id not in undone]

    def turns(self) -> list[str]:
        """The turns that no rewind has taken out."""
        gone = {id for rewind in self.in_force() for id in rewind.turns}
        inherited = (id for inherited in self.all(Inherited) for id in inherited.turns)
        return [id for id in (*inherited, *self.runs()) if id not in gone]

    def messages(self) -> list[Message]:
        return [stored.message for stored in self._conversations.get(self.session_id)]

    def prompts(self) -> dict[str, UserMessage]:
        """The prompt of each turn in the conversation, oldest first, even if it has been compacted."""
        found: dict[str, UserMessage] = {}
        for version in self._versions():
            for message in version.messages:
                if isinstance(message, UserMessage) and (run_id := _opened(message)):
                    found.setdefault(run_id, message)
        return found

    def since(self, run_id: str) -> list[str]:
        """A run and all that followed it. Of one that ran on another machine, only the conversation tells."""
        for ids in (self.ids(), list(self.prompts())):
            if run_id in ids and run_id not in (rewind.id for rewind in self.all(Rewind)):
                return ids[ids.index(run_id) :]
        fix = f"Run: harness sessions turns {quote(self.session_id)}"
        raise NotFound(f"The session {self.session_id} has no turn {run_id[:100]!r}.", fix)

    def before(self, run_id: str) -> tuple[list[Message], list[str]]:
        """The conversation just before a run, and the turns that it then lacked."""
        live, prompts, versions = set(self.turns()), list(self.prompts()), self._versions()
        later = [id for id in self.since(run_id) if id in live or id in prompts]
        for id in later:
            for version in versions:
                if (messages := _before(id, version)) is not None:
                    elsewhere = prompts[prompts.index(id) :] if id in prompts else []
                    return messages, list(dict.fromkeys([*later, *elsewhere]))
            if id in prompts or self._reached_the_model(id):
                raise Refused(
                    f"The conversation as it was before the turn {id} is not kept here. It was compacted with no copy,"
                    " or is in another conversation store."
                )
        return versions[-1].messages, later

    def tokens_without(self, later: Collection[str]) -> int:
        """The last count of the model's context before these turns. Unlike an estimate, it has the tools in it."""
        earlier = (id for id in reversed(self.turns()) if id not in later)
        for event in (event for id in earlier for event in reversed(self._runs.events(id))):
            match event.body:
                case AssistantSaid(usage=usage) if usage.requests:
                    return usage.total_tokens
                case SessionCompacted(tokens_after=tokens):
                    return tokens
        return 0

    def keep_compacted(self, run_id: str, messages: Sequence[Message]) -> None:
        save(self.earlier / f"compacted-{new_id()}.json", Compacted(run_id, list(messages)), durable=False)

    def compacted(self, run_ids: Iterable[str]) -> list[Compacted]:
        """What the compactions of these turns replaced, oldest first."""
        wanted, paths = set(run_ids), sorted(self.earlier.glob("compacted-*.json"))
        return [kept for path in paths if (kept := load(path, Compacted)).run_id in wanted]

    def forget(self) -> None:
        remove_tree(self.earlier)

    def _versions(self) -> list[Compacted]:
        return [*self.compacted(self.turns()), Compacted("", self.messages())]

    def _reached_the_model(self, run_id: str) -> bool:
        bodies = (event.body for event in self._runs.events(run_id))
        return any(isinstance(body, AssistantSaid) and body.usage.requests for body in bodies)


class Timelines:
    def __init__(self, roots: Roots, catalog: SessionCatalog, conversations: ConversationStore) -> None:
        self._parts = roots, catalog, conversations

    def of(self, session_id: str) -> Timeline:
        return Timeline(*self._parts, session_id)


def _opened(message: Message) -> str | None:
    """The turn whose prompt this is. A summary is marked too, with the turn that made it."""
    return message.turn.run_id if isinstance(message, UserMessage) and message.turn and not message.source else None


def _before(run_id: str, version: Compacted) -> list[Message] | None:
    """The context that was added ahead of a prompt goes with it."""
    messages = version.messages
    turns = [one.turn.run_id if isinstance(one, UserMessage) and one.turn else None for one in messages]
    if run_id not in turns:
        return messages if version.run_id == run_id else None  # it was a request to compact
    if not _opened(messages[cut := turns.index(run_id)]):
        return None
    while cut and _is_context(messages[cut - 1]):
        cut -= 1
    return messages[:cut]


def _is_context(message: Message) -> bool:
    return isinstance(message, UserMessage) and not message.turn and message.source not in (None, SOURCE)
