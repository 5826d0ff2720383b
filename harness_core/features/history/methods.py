"""`history.…`: past runs. With `agent_id` or `user_id`, only theirs."""

import builtins
from collections.abc import Sequence

import msgspec

from harness_core.agent.record import RunFile
from harness_core.agent.request import check_user_id
from harness_core.agent.runs import Runs
from harness_core.api.table import method
from harness_core.cancel import CancelToken
from harness_core.errors import UsageError
from harness_core.features.authors import Viewer
from harness_core.features.history.disk import Pruned, Pruning
from harness_core.features.history.importing import Imported, ImportedRun, import_runs
from harness_core.features.history.runs import RunMessage, messages_in, visible_run, visible_runs
from harness_core.features.history.search import MessageHit, RunSearch
from harness_core.host.features import FeatureHooks
from harness_core.models.models import Models
from harness_core.redaction import Redactor
from harness_core.search.index import CORPORA, Index
from harness_core.search.semantic import Semantic
from harness_core.storage.roots import Roots
from hookspecs import Caller
from hookspecs.frozen import Frozen


class RunView(Frozen, frozen=True):
    run: RunFile
    messages: list[RunMessage]


class Indexed(Frozen, frozen=True):
    runs: int
    pages: int


class HistoryMethods:
    """`harness.history`: listing, searching and importing past runs."""

    def __init__(
        self, roots: Roots, index: Index, semantic: Semantic, pruning: Pruning, features: FeatureHooks, models: Models
    ) -> None:
        self._roots = roots
        self._index = index
        self._semantic = semantic
        self._search = RunSearch(roots, index, semantic, CancelToken())
        self._pruning = pruning
        self._features = features
        self._models = models

    @method
    def search(
        self, query: str, limit: int = 10, agent_id: str | None = None, *, user_id: str | None = None
    ) -> builtins.list[MessageHit]:
        """The messages that fit a query best, each with its date and neighbours. Any text is a valid query."""
        return self._search.search(query, Viewer.person(agent_id, user_id), limit, waits=True)

    @method
    def import_(
        self, runs: Sequence[ImportedRun], agent_id: str | None = None, *, user_id: str | None = None
    ) -> Imported:
        """Store conversations from elsewhere as runs. One that is there already is skipped."""
        try:
            given = msgspec.convert(runs, builtins.list[ImportedRun])
        except msgspec.ValidationError as error:
            raise UsageError(f"The runs cannot be imported: {error}.") from error
        caller = Caller(agent_id=agent_id, user_id=None if user_id is None else check_user_id(user_id))
        self._models.hide_keys(redactor := Redactor())
        self._features.hide_secrets(redactor=redactor)
        result = import_runs(self._roots, given, caller, redactor)
        self._search.catch_up()
        self._semantic.wait("runs")
        return result

    @method
    def show(self, id: str, agent_id: str | None = None, *, user_id: str | None = None) -> RunView:
        """A run, with what the person and the agent said."""
        runs = Runs(self._roots.data)
        return RunView(visible_run(runs, id, Viewer.person(agent_id, user_id)), messages_in(runs.events(id)))

    @method
    def reindex(self) -> Indexed:
        """Make the search index again from the files."""
        self._index.clear()
        indexed = Indexed(self._search.catch_up(), sum(self._features.index_pages()))
        for corpus in CORPORA:
            self._semantic.wait(corpus)
        return indexed

    @method
    def prune(
        self,
        older_than: float,
        agent_id: str | None = None,
        *,
        user_id: str | None = None,
        sessions: bool = False,
        dry_run: bool = False,
    ) -> Pruned:
        """Delete the records of the runs that ended more than `older_than` days ago. With `dry_run`, only name them.

        With `sessions`, the conversations that have been idle for as long go too. Facts and pages stay.
        """
        viewer = Viewer.person(agent_id, user_id)
        return self._pruning.prune(viewer, older_than, with_sessions=sessions, dry_run=dry_run)

    @method
    def list(
        self, limit: int = 20, agent_id: str | None = None, *, user_id: str | None = None
    ) -> builtins.list[RunFile]:
        """The runs, newest first."""
        runs = visible_runs(self._roots, Viewer.person(agent_id, user_id))
        return [run for _, run in zip(range(limit), runs, strict=False)]
