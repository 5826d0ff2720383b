"""Deleting a session's runs, so that no file that the harness wrote in either root holds their text.

A feature that stores such text erases it in `forget_runs`. Each step can be repeated, so a call that was cut short is
finished by calling it again.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Self

import msgspec
from blake3 import blake3

from harness_core.agent.record import markers, run_cache
from harness_core.agent.runs import Runs
from harness_core.host.events import EventBus
from harness_core.host.features import FeatureHooks
from harness_core.models.models import Models
from harness_core.storage.files import locked, remove_files, remove_half_written, remove_tree
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen


class ForgottenSession(Frozen, frozen=True):
    """`runs` are the records that were deleted. `pages` are the facts, blocks and pages that they wrote, which stay."""

    runs: list[str]
    pages: list[str]


class Forgotten(Frozen, frozen=True):
    """Users or sessions to forget: a time for the `digest_of` each id. What was stored for one since then stays."""

    times: Mapping[str, str]

    @classmethod
    def wholly(cls, id: str) -> Self:
        return cls({digest_of(id): "~"})  # which sorts after any time

    def covers(self, id: str | None, stored_at: str = "") -> bool:
        return id is not None and self.covers_name(file_name(id), stored_at)

    def covers_name(self, name: str, stored_at: str = "") -> bool:
        """The same for the `file_name` of an id."""
        return stored_at < self.times.get(_digest(name), "")

    def covers_json(self, content: bytes) -> bool:
        """Whether it names one of these users, and says of no later time. That works on a damaged file too."""
        stored_at = next(_values("(?:at|createdAt)", content), "")
        return any(self.covers(id, stored_at) for id in _values("userId", content))


def digest_of(id: str) -> str:
    return _digest(file_name(id))


def _digest(name: str) -> str:
    return blake3(name.encode(errors="surrogatepass")).hexdigest(16)


class Forgetting:
    """Erases runs: their records, and what they left with the features, the plugins and the models."""

    def __init__(self, roots: Roots, features: FeatureHooks, events: EventBus, models: Models) -> None:
        self._roots = roots
        self._runs = Runs(roots.data)
        self._features = features
        self._events = events
        self._models = models

    def has_runs(self, session_id: str) -> bool:
        return bool(self._runs.of_session(session_id))

    def erase_runs(self, session_id: str, listed: Collection[str]) -> ForgottenSession:
        """Remove a session's runs, and what they left elsewhere.

        A run that is `listed` as the session's goes even if it is too damaged to say whose it is.
        """
        with locked(self._roots.session_folder(session_id) / "forgetting"):
            self._models.assignments.forget(session_id)
            self._models.ledger.forget_session(session_id)
            found = self._runs.of_session(session_id, listed)
            ids = {name: session_id if name == file_name(session_id) else name for name in found}
            return self._erase(session_id, ids, has_field("sessionId", [session_id]))

    def erase_loose_runs(self, ids: Collection[str]) -> list[str]:
        """Remove runs by themselves, and not the sessions that have the same ids. The pages that they wrote stay."""
        return self._erase("", {file_name(id): id for id in ids}, has_field("runId", ids)).pages if ids else []

    def _erase(self, session_id: str, ids: dict[str, str], is_theirs: Callable[[bytes], bool]) -> ForgottenSession:
        """`ids` are by their folders' names. The two differ for an imported run whose id is no plain name."""
        run_ids = set(ids.values())
        written = self._features.forget_runs(session_id=session_id, run_ids=run_ids)
        self._events.erase(is_theirs, lambda page: self._features.unquote_page(page=page, run_ids=run_ids) or page)
        for name in ids:
            remove_tree(markers(self._roots) / name)
        self._runs.erase(ids)
        remove_files(run_cache(self._roots).parent)
        remove_half_written(self._roots.state, "", "*/")
        remove_half_written(self._roots.data, "*/")
        self._features.runs_forgotten()
        return ForgottenSession(sorted(run_ids), sorted(page for pages in written for page in pages))


def has_field(key: str, values: Iterable[str]) -> Callable[[bytes], bool]:
    """A test of JSON for a field with one of the values, which works on a damaged file too. `key` is a pattern."""
    wanted = set(values)
    return lambda content: not wanted.isdisjoint(_values(key, content))


def _values(key: str, content: bytes) -> Iterator[str]:
    for text in re.findall(rf'"{key}":\s*("(?:[^"\\]|\\.)*+")'.encode(), content):
        with suppress(msgspec.DecodeError, UnicodeError):
            yield msgspec.json.decode(text)
