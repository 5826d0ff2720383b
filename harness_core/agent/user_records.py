"""Deleting what the two roots hold of users beyond their sessions, for `users.forget` and for a runner."""

from harness_core.agent.forgetting import Forgetting, Forgotten
from harness_core.agent.record import RunFile, run_cache
from harness_core.agent.runs import Runs
from harness_core.agent.tools.approvals import Approvals
from harness_core.host.events import EventBus
from harness_core.host.features import FeatureHooks
from harness_core.host.shell import caches_of
from harness_core.storage.files import remove_files, remove_tree, stamp
from harness_core.storage.names import iso_time
from harness_core.storage.roots import Roots


class UserRecords:
    """Users' runs, approvals, waiting events and caches, and what the features keep for them."""

    def __init__(
        self, roots: Roots, forgetting: Forgetting, approvals: Approvals, events: EventBus, features: FeatureHooks
    ) -> None:
        self._roots = roots
        self._runs = Runs(roots.data)
        self._forgetting = forgetting
        self._approvals = approvals
        self._events = events
        self._features = features

    def erase(self, users: Forgotten) -> list[str]:
        """Delete what the two roots hold of users whose sessions are gone. The result is the pages that went."""
        theirs = (run for run in self._runs.listed() if run.status != "running" and users.covers(run.caller.user_id))
        ended = {run.id for run in theirs if users.covers(run.caller.user_id, self._stored_at(run))}
        pruned = {run.run_id for run in self._runs.pruned() if users.covers(run.user_id)}
        self._forgetting.erase_loose_runs(ended | pruned)
        self._approvals.remove(lambda approval: users.covers(approval.user_id, approval.created_at))
        pages = [page for some in self._features.forget_users(users=users) for page in some]
        self._events.erase(users.covers_json, lambda page: page)
        remove_files(run_cache(self._roots))  # it lists even a run that was killed before it had a record
        for cache in caches_of(self._roots, users.covers_name):
            remove_tree(cache)
        self._features.runs_forgotten()
        return pages

    def _stored_at(self, run: RunFile) -> str:
        """When a run was stored. An imported one has its conversation's time, so its file must say."""
        if run.session_id or not (file := stamp(self._roots.run_folder(run.id) / "run.json")):
            return run.started_at
        return iso_time(file[2] / 1e9)
