"""Deleting a session's runs, so that no file that the harness wrote in either root holds their text.

A feature that stores such text erases it in `forget_runs`. Each step can be repeated, so a call that was cut short is
finished by calling it again.
"""

import re
from collections.abc import Callable, Collection, Iterable

import msgspec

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

    def erase_runs(
        self, session_id: str, *, listed: Collection[str] = (), kept: Collection[str] = ()
    ) -> ForgottenSession:
        """Remove a session's runs, and what they left elsewhere, but for the `kept` turns with their child runs.

        A run that is `listed` as the session's goes even if it is too damaged to say whose it is.
        """
        with locked(self._roots.session_folder(session_id) / "forgetting"):
            found, kept = self._runs.of_session(session_id, listed), set(kept)
            for run in sorted(self._runs.readable(found), key=lambda run: (run.started_at, run.id)):
                if run.parent_id in kept:
                    kept.add(run.id)
            in_session, in_kept = has_field("sessionId", [session_id]), has_field("runId", kept)
            self._models.assignments.forget(session_id)
            self._models.ledger.forget_session(session_id)
            ids = {name: session_id if name == file_name(session_id) else name for name in found if name not in kept}
            return self._erase(session_id, ids, lambda event: in_session(event) and not in_kept(event))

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
    wanted = {msgspec.json.encode(value) for value in values}
    field = re.compile(rf'"{key}":\s*("(?:[^"\\]|\\.)*+")'.encode())
    return lambda content: not wanted.isdisjoint(field.findall(content))
