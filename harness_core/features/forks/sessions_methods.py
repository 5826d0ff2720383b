"""`sessions.fork`, `rename` and `search`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path

from harness_core.agent.catalog import SessionCatalog, SessionFile, SessionView, checked_title
from harness_core.agent.sessions import Sessions
from harness_core.api.table import method
from harness_core.errors import UsageError
from harness_core.features.checkpoints.rewinder import Rewinder
from harness_core.features.forks.forking import Forker
from harness_core.ports.conversations import ConversationStore
from harness_core.ports.transcripts import TranscriptStore
from harness_core.search.terms import folded
from harness_core.storage.damage import skipping_damage
from hookspecs.frozen import Frozen

MAX_WORDS = 32
_AROUND = 40


class SessionMatch(Frozen, frozen=True):
    """A session that was found, under `depth` ancestors. `excerpt` is from a message that matched, if any."""

    session: SessionView
    depth: int
    excerpt: str


class ForksMethods:
    """What forks add to `harness.sessions`."""

    def __init__(
        self,
        catalog: SessionCatalog,
        sessions: Sessions,
        conversations: ConversationStore,
        transcripts: TranscriptStore,
        rewinder: Rewinder,
        forker: Forker,
    ) -> None:
        self._catalog = catalog
        self._sessions = sessions
        self._conversations = conversations
        self._transcripts = transcripts
        self._rewinder = rewinder
        self._forker = forker

    @method
    def fork(
        self, session_id: str, run_id: str | None = None, *, title: str | None = None, user_id: str | None = None
    ) -> SessionView:
        """A new session with a copy of this one's conversation: all of it, or as it was just before a run.

        No file changes. The session's deny rules carry over, and what was allowed for it does not.
        """
        self._catalog.check_user(session_id, user_id)
        title = None if title is None else checked_title(title)
        with self._sessions.held(session_id) as parent:
            self._rewinder.recover(session_id)
            fork = self._forker.fork(parent, run_id, title or parent.title)
        return self._catalog.view(fork).replace(messages=tuple(one.message for one in self._conversations.get(fork.id)))

    @method
    def rename(self, session_id: str, title: str, *, user_id: str | None = None) -> SessionView:
        """Set a session's title, which is otherwise the start of its first prompt."""
        self._catalog.check_user(session_id, user_id)
        with self._sessions.held(session_id) as session:
            session.title = checked_title(title)
            self._catalog.save(session)
        return self._catalog.view(session)

    @method
    def search(
        self,
        query: str = "",
        cwd: str | Path | None = None,
        *,
        agent_id: str | None = None,
        user_id: str | None = None,
        limit: int = 100,
    ) -> list[SessionMatch]:
        """The latest sessions that have each word of the query in their id, title or messages, in any case or accents.

        Forks come under their parents, which are listed for that even if they do not match.
        """
        words = folded(query).split()
        if len(words) > MAX_WORDS:
            raise UsageError(f"A query has at most {MAX_WORDS} words.")
        self._sessions.recover()
        sessions = {one.id: one for one in self._catalog.matching(cwd, agent_id, user_id)}
        matches = ((id, text) for id, one in sessions.items() if (text := self._excerpt(one, words)) is not None)
        excerpts = dict(match for _, match in zip(range(limit), matches, strict=False))
        return [
            SessionMatch(self._catalog.view(sessions[id]), depth, excerpts.get(id, ""))
            for id, depth in _as_tree(list(excerpts), sessions)
        ]

    def _excerpt(self, session: SessionFile, words: list[str]) -> str | None:
        """The text round a match, which is empty if the id and the title are enough. None if there is no match."""
        wanted = [word for word in words if word not in folded(f"{session.id} {session.title}")]
        if not wanted:
            return ""
        if self._catalog.is_anothers(session.id, session.caller.user_id):
            return None
        text = ""
        with skipping_damage():
            text = "\n".join(part.content for part in self._transcripts.get_parts(session.id) if part.type == "text")
        hits = list(map(folded(text).find, wanted))
        if -1 in hits:
            return None
        ends = accumulate(map(cache(lambda character: len(folded(character))), text))  # folding changes the length
        start = next((index for index, end in enumerate(ends) if end > hits[0]), 0)
        return " ".join(text[max(start - _AROUND, 0) : start + len(wanted[0]) + _AROUND].split())


def _as_tree(ids: list[str], sessions: dict[str, SessionFile]) -> Iterator[tuple[str, int]]:
    """The sessions and their ancestors as a tree, each with its depth. A family is as recent as its latest member."""
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    placed = set()
    for latest in ids:
        id: str | None = latest
        while id is not None and id not in placed:
            placed.add(id)
            parent = sessions[id].parent_id if sessions[id].parent_id in sessions else None
            children[parent].append(id)
            id = parent
    pending = [(root, 0) for root in reversed(children[None])]
    while pending:
        id, depth = pending.pop()
        yield id, depth
        pending += ((child, depth + 1) for child in reversed(children[id]))
