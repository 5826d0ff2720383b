"""One runner's attempt at a turn, from the job to the result."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from harness_core.api.harness import Harness
from harness_core.errors import HarnessError, Interrupted, Stopped
from harness_core.redaction import safe_to_record
from harness_core.run_events import RunResult
from harness_core.runner.database import Claim, Database, Lost, from_json
from harness_core.runner.deferral import PostgresDeferralStore
from harness_core.runner.eraser import Eraser
from harness_core.runner.limits import Limits
from harness_core.runner.session_sync import SessionSync
from harness_core.runner.turns import Submission
from harness_core.runner.waking import QueuedWakeups
from harness_core.storage.files import locked
from hookspecs import Usage
from hookspecs.payloads import Status

MAX_ATTEMPTS = 10
"""A turn that kills its runner must not go round the fleet for ever."""

log = logging.getLogger("harness.runner")


class Attempts:
    """Runs each claimed job as a turn, and keeps the session's files in step meanwhile."""

    def __init__(
        self, database: Database, harness: Harness, eraser: Eraser, limits: Limits, lock_file: Path | None
    ) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self._database = database
        self._harness = harness
        self._eraser = eraser
        self._limits = limits
        self._lock_file = lock_file
        self._entering = threading.Lock()
        self._wakeups = harness.add_feature(QueuedWakeups, database=database)
        self._sync = harness.add_feature(SessionSync, database=database)
        harness.sessions.on_wake(self._wakeups.submit)

    def make(self, claim: Claim) -> None:
        """End the turn or give it back. If this raises, the next heartbeat gives it back."""
        try:
            [(run_id, session_id, request, cancelled)] = self._database.write(
                claim, "harness_begin", claim.job, self.name
            )
            if cancelled:
                claim.stop("cancelled")
            with self._alone_in(session_id, claim):
                self._end(claim, run_id, self._outcome(claim, run_id, session_id, request))
        except Lost:
            log.warning("Job %s is no longer this runner's.", claim.job)

    def _outcome(self, claim: Claim, run_id: str, session_id: str, request: bytes) -> RunResult:
        try:
            if claim.attempt >= MAX_ATTEMPTS:
                raise HarnessError(
                    f"The turn was given up, since {MAX_ATTEMPTS} runners died or left while they had it."
                )
            return self._run(claim, run_id, session_id, from_json(request, Submission, "The turn"))
        except HarnessError as error:
            return RunResult(run_id, session_id, _status(error), "", Usage(), [], str(error))
        except Exception as error:
            log.exception("Turn %s failed: %r", run_id, error)
            return RunResult(
                run_id, session_id, "failed", "", Usage(), [], f"Unexpected error: {safe_to_record(error)}"
            )

    def _run(self, claim: Claim, run_id: str, session_id: str, turn: Submission) -> RunResult:
        self._eraser.before_turn(claim, session_id, turn.caller.user_id)
        with self._sync.syncing(session_id) as session:
            if session:
                named = turn.workspace if turn.workspace and turn.workspace.repositories else None
                workspace = named or session.workspace or turn.workspace
                turn = turn.replace(model=turn.model or session.model, workspace=workspace)
            elif turn.caller.user_id:
                self._eraser.before_first_turn(claim, session_id)
            claim.cancel.check()
            self._wakeups.note(session_id, run_id, turn)
            return self._harness.sessions.run(
                **msgspec.structs.asdict(self._limits.applied(turn, self._harness.models.get_default())),
                session_id=session_id,
                run_id=run_id,
                resume=True,
                unattended=True,
                locked=self._lock_file,
                cancel=claim.cancel,
            )

    def _end(self, claim: Claim, run_id: str, result: RunResult) -> None:
        if claim.is_given_up and result.status != "done":
            self._database.write(claim, "harness_requeue", claim.job, claim.attempt)
            log.info("Turn %s went back to the queue.", run_id)
            return
        if claim.reason == "cancelled" and result.status == "interrupted":
            result = result.replace(error="The turn was cancelled.")
            if PostgresDeferralStore(self._database).has_questions(result.session_id, run_id):
                result = result.replace(status="waiting")  # which, being cancelled, loses its approvals
        ending = "harness_wait" if result.status == "waiting" else "harness_end"
        self._database.write(claim, ending, claim.job, msgspec.json.encode(result))
        log.info("Turn %s: %s. %s", run_id, result.status, result.error or "")

    @contextmanager
    def _alone_in(self, session_id: str, claim: Claim) -> Iterator[None]:
        """An attempt that lost this session may still be ending here, and must never write under the new claim."""
        while not self._enter(session_id, claim):
            if claim.is_given_up:
                raise Lost
            time.sleep(0.01)
        try:
            yield
        finally:
            del self._database.claims[session_id]

    def _enter(self, session_id: str, claim: Claim) -> bool:
        with self._entering, suppress(BlockingIOError):
            if (other := self._database.claims.get(session_id)) is None:
                # Where runners share a data root, the one that lost the session may be another process.
                with locked(self._harness.roots.session_folder(session_id) / "turn", wait=False):
                    self._database.claims[session_id] = claim
                return True
            if (other.job, other.attempt) < (claim.job, claim.attempt):
                other.stop("lost")
        return False


def _status(error: HarnessError) -> Status:
    return "stopped" if isinstance(error, Stopped) else "interrupted" if isinstance(error, Interrupted) else "failed"
