"""Keeping a runner that has lost a turn from calling its tools, and away from its workspace."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness_core.errors import StorageError
from harness_core.ports.policy import ToolPolicy
from harness_core.ports.workspaces import Report, Workspace, WorkspaceProvider
from harness_core.runner.database import Database, Lost
from hookspecs import Ask, Deny, Session, ToolCall

_HELD = "SELECT true FROM procrastinate_jobs WHERE id = %s AND attempts = %s AND status = 'doing'"


class FencedPolicy(ToolPolicy):
    """The application's policy, and before it the database's word that the turn is still this runner's."""

    def __init__(self, policy: ToolPolicy, database: Database) -> None:
        self._policy = policy
        self._database = database

    def authorize(self, session: Session, tool: str) -> bool | Deny:  # type: ignore[override]
        """The gate calls this again after each question, so a turn that was lost meanwhile runs no tool."""
        try:
            _check(self._database, session.id)
        except StorageError as error:
            return Deny(f"The runner could not confirm that it still has this turn. {error}")
        return self._policy.authorize(session, tool)

    def scope(self, session: Session, call: ToolCall) -> Ask | Deny | None:
        return self._policy.scope(session, call)

    def approval(self, session: Session, call: ToolCall) -> str | None:
        return self._policy.approval(session, call)

    def connections(self, session: Session, available: Sequence[str]) -> Sequence[str]:
        return self._policy.connections(session, available)


class FencedWorkspaces(WorkspaceProvider):
    """The application's workspaces, which only the runner that holds the turn may save.

    A session that is idle here may be at work on another runner, so a `shared` workspace is freed only by force.
    """

    def __init__(self, provider: WorkspaceProvider, database: Database, *, shared: bool) -> None:
        self._provider = provider
        self._database = database
        self._shared = shared

    def prepare(self, session_id: str, workspace: Workspace, report: Report) -> Path:
        return self._provider.prepare(session_id, workspace, report)

    def environment(self, session_id: str) -> Mapping[str, str]:
        return self._provider.environment(session_id)

    def take_note(self, session_id: str) -> str | None:
        return self._provider.take_note(session_id)

    def preserve_at_turn_end(self, session_id: str) -> None:
        _check(self._database, session_id)
        self._provider.preserve_at_turn_end(session_id)

    def release(self, session_id: str, *, force: bool = False) -> None:
        if force or not self._shared:
            self._provider.release(session_id, force=force)


def _check(database: Database, session_id: str) -> None:
    claim = database.claims.get(session_id)
    if claim and not database.read(_HELD, claim.job, claim.attempt, claim=claim):
        claim.stop("lost")
        raise Lost
