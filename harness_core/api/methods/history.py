"""`history.…`: past runs. With `agent_id`, only that agent's."""

import builtins
from collections.abc import Sequence

import msgspec

from harness_core.api.table import Group, method
from harness_core.inbox.authors import Reader
from harness_core.parts.history.importing import Imported, ImportedRun, import_runs
from harness_core.parts.history.recall import MessageHit, Recall
from harness_core.parts.history.runs import Runs, Spoken, spoken
from harness_core.search.index import Index
from harness_core.sessions.record import RunFile
from hookspecs import Caller
from hookspecs.frozen import Frozen


class RunView(Frozen, frozen=True):
    run: RunFile
    messages: list[Spoken]


class Indexed(Frozen, frozen=True):
    runs: int
    pages: int


class Methods(Group):
    @method
    def search(self, query: str, limit: int = 10, agent_id: str | None = None) -> builtins.list[MessageHit]:
        """The messages that fit a query best, each with its date and neighbours. Any text is a valid query."""
        return Recall(self._core.roots.data).search(query, Reader.person(agent_id), limit)

    @method
    def import_(self, runs: Sequence[ImportedRun], agent_id: str | None = None) -> Imported:
        """Store conversations from elsewhere as runs. One that is there already is skipped."""
        data_root, given = self._core.roots.data, msgspec.convert(runs, builtins.list[ImportedRun])
        result = import_runs(Runs(data_root), given, Caller(agent_id=agent_id))
        Recall(data_root).catch_up()
        return result

    @method
    def show(self, id: str, agent_id: str | None = None) -> RunView:
        """A run, with what the person and the agent said."""
        runs = Runs(self._core.roots.data)
        return RunView(runs.get(id, Reader.person(agent_id)), spoken(runs.events(id)))

    @method
    def reindex(self) -> Indexed:
        """Make the search index again from the files."""
        Index(self._core.roots.data).clear()
        return Indexed(Recall(self._core.roots.data).catch_up(), self._harness.part("memory").pages.catch_up())

    @method
    def list(self, limit: int = 20, agent_id: str | None = None) -> builtins.list[RunFile]:
        """The runs, newest first."""
        runs, reader = Runs(self._core.roots.data), Reader.person(agent_id)
        seen = (run for run in runs.listed() if reader.sees_run(run.caller.agent_id))
        return sorted(seen, key=lambda run: (run.started_at, run.id), reverse=True)[: max(limit, 0)]
