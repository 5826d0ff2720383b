"""Submitting turns, and following them."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Self

import msgspec
from blake3 import blake3

from harness_core.agent.steering import Steered, steer
from harness_core.api.methods.questions import DeferredQuestions
from harness_core.errors import Conflict, NotFound, Refused, Stopped, UsageError
from harness_core.ports.transcripts import Part
from harness_core.ports.workspaces import Workspace
from harness_core.run_events import RunResult
from harness_core.runner.database import Database, from_json
from harness_core.runner.deferral import PostgresDeferralStore
from harness_core.runner.steering import PostgresSteeringQueue
from harness_core.runner.stores import PostgresTranscriptStore, forget_session
from harness_core.runner.turns import FleetView, Submission, TurnView, encode_submission
from harness_core.runner.users import Users
from harness_core.storage.names import file_name, new_id
from hookspecs import Image

_TURNS = """
SELECT turn.id, session_id, job.status = 'doing', turn.attempts, runner, rev, submitted_at, ended_at, result,
    user_id
FROM harness_turns AS turn LEFT JOIN procrastinate_jobs AS job ON job.id = turn.job
"""
_FLEET = """
SELECT count(*) FILTER (WHERE status = 'todo'), count(*) FILTER (WHERE status = 'doing'),
    ARRAY(SELECT round(extract(epoch FROM now() - last_heartbeat), 1)::float8 FROM procrastinate_workers ORDER BY id)
FROM procrastinate_jobs
"""
_SEE_TURNS = "Run: harness runner status --database URL"


class Client:
    """Submits turns to the runners of a database, and follows them.

    It needs no harness home, and any thread may use it. `transcripts` is the fleet's `TranscriptStore`, and
    `questions` lists and answers those of its waiting turns.
    A method that is given a `user_id` finds only that user's.
    """

    def __init__(self, url: str, *, connections: int = 4, patience: float = 60) -> None:
        self._database = Database(url, connections=connections, patience=patience)
        self.transcripts = PostgresTranscriptStore(self._database)
        self.questions = DeferredQuestions(PostgresDeferralStore(self._database))
        self.users = Users(self._database)

    def submit(
        self,
        prompt: str = "",
        *,
        session_id: str | None = None,
        run_id: str | None = None,
        origin: str | None = None,
        resume: bool = False,
        **options: Any,
    ) -> TurnView:
        """Queue a turn. The options are those of `sessions.run` that a `Submission` has.

        The same turn under the same `run_id` is queued once, and gives how it now stands. `origin` is for `latest`.
        With `resume`, a turn with `defer` that has not finished is queued again.
        """
        if resume and (resumed := self._resume(session_id, run_id, options)):
            return resumed
        if resume and not (prompt or options.get("images") or options.get("attachments")):
            raise NotFound(f"There is no turn {run_id!r} to go on from.", _SEE_TURNS)
        run_id, session = run_id or new_id(), session_id or new_id()
        request = encode_submission(run_id, session, prompt, options)
        digest, turn = _digest(request), _decoded(request)
        kept = msgspec.json.encode(turn.to_resume()) if options.get("defer") else None
        values = run_id, session, file_name(session), origin and file_name(origin), digest, request, kept
        if self._database.write(None, "harness_submit_for", turn.caller.user_id, *values) != [(True,)]:
            raise _anothers(session)
        # In a database of version 1, the same turn got an empty workspace without asking for one.
        unasked = msgspec.json.encode(turn.replace(workspace=None)) if turn.workspace == Workspace() else request
        same = self._turns("turn.id = %s AND digest IN (%s, %s)", run_id, digest, _digest(unasked))
        if not same or (session_id and same[0].session_id != session_id):
            raise Conflict(f"The turn id {run_id} is taken by a different turn.", "Give this one another id.")
        return same[0]

    def status(self, run_id: str, *, user_id: str | None = None) -> TurnView:
        found = self._turns("turn.id = %s", file_name(run_id))
        if not found or user_id not in (None, found[0].user_id):
            raise NotFound(f"There is no turn {run_id!r}.", _SEE_TURNS)
        return found[0]

    def turns(self, session_id: str, limit: int = 100, *, user_id: str | None = None) -> list[TurnView]:
        """A session's turns, the latest first."""
        found = self._turns("session_id = %s", session_id, limit=limit) if session_id.isprintable() else []
        return [turn for turn in found if user_id in (None, turn.user_id)]

    def latest(self, origin: str) -> TurnView | None:
        """The last turn that was submitted with this `origin`."""
        return next(iter(self._turns("origin = %s", file_name(origin))), None)

    def fleet(self, limit: int = 20) -> FleetView:
        [(queued, running, heartbeats)] = self._database.read(_FLEET)
        return FleetView(queued, running, heartbeats, self._turns("true", limit=limit))

    def watch(
        self,
        run_id: str,
        on_part: Callable[[Part], object] | None = None,
        *,
        since_rev: int = 0,
        timeout: float | None = None,
        user_id: str | None = None,
    ) -> TurnView:
        """Wait for a turn to end. `on_part` hears each of its parts as it appears or grows, after `since_rev`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for _ in _polls():
            turn = self.status(run_id, user_id=user_id)  # before the parts, so that none comes after the last look
            if on_part:
                for part in self._news(turn.session_id, max(since_rev, turn.rev)):
                    since_rev = part.rev
                    if part.id.startswith(f"{run_id}:"):
                        on_part(part)
            if turn.ended_at:
                break
            if deadline is not None and time.monotonic() >= deadline:
                raise Stopped(f"The turn {run_id} is still {turn.status} after {timeout:g} s.")
        return turn

    def follow(self, session_id: str, since_rev: int = 0, *, user_id: str | None = None) -> Iterator[Part]:
        """A session's parts as they appear or grow, until it has no turn left to run."""
        for _ in _polls():
            self.users.check(session_id, user_id)
            is_busy = self._turns("session_id = %s AND job.id IS NOT NULL", session_id)
            for part in self._news(session_id, since_rev):
                since_rev = part.rev
                yield part
            if not is_busy:
                return

    def steer(
        self,
        session_id: str,
        text: str,
        *,
        images: Sequence[Image] = (),
        source: str | None = None,
        user_id: str | None = None,
    ) -> Steered:
        """As `sessions.steer`, for the session's turn that is running or queued, or else for its next."""
        self.users.check(session_id, user_id)
        return steer(PostgresSteeringQueue(self._database), session_id, text, images, source)

    def cancel(self, run_id: str, *, user_id: str | None = None) -> TurnView:
        """A queued turn ends now, and a running one when its runner has stopped it. An ended one stays as it is.

        One that waits, or whose approved call has not run yet, loses its questions and cannot be resumed.
        """
        self.status(run_id, user_id=user_id)
        self._database.read("SELECT harness_cancel(job) FROM harness_turns WHERE id = %s", file_name(run_id))
        turn = self.status(run_id)
        if turn.status == "waiting" or PostgresDeferralStore(self._database).has_questions(turn.session_id, run_id):
            self._database.write(None, "harness_withdraw", run_id, file_name(turn.session_id))
        return self.status(run_id)

    def forget(self, session_id: str, *, user_id: str | None = None) -> None:
        """Delete all that the database holds of a session, and have the runners delete their records of it."""
        self.users.check(session_id, user_id)
        forget_session(self._database, session_id)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _resume(self, session_id: str | None, run_id: str | None, options: dict[str, Any]) -> TurnView | None:
        """None if there is no such turn, which is then submitted like any other."""
        found = self._turns("turn.id = %s", file_name(run_id)) if run_id else self.turns(session_id or "", 1)
        if not (found or run_id):
            raise UsageError("To resume a turn, give its run id.")
        if not found or session_id not in (None, found[0].session_id):
            return None
        turn = found[0]
        if (caller := options.get("caller")) and caller.user_id != turn.user_id:
            raise _anothers(turn.session_id)
        rows = self._database.read("SELECT resumption FROM harness_turns WHERE id = %s", turn.run_id)
        if turn.status == "done" or not rows or rows[0][0] is None:
            return turn
        given = _decoded(encode_submission(turn.run_id, turn.session_id, "unused", options))
        names = [name for name in Submission.__struct_fields__ if options.get(name) is not None]
        resumed = _decoded(rows[0][0]).resumed_with(given, names)
        bodies = map(msgspec.json.encode, (resumed, resumed.to_resume()))
        if self._database.write(None, "harness_resume", turn.run_id, file_name(turn.session_id), *bodies) != [(True,)]:
            raise Conflict(f"The turn {turn.run_id} cannot be continued, because a later one has begun.")
        return self.status(turn.run_id)

    def _news(self, session_id: str, since_rev: int) -> list[Part]:
        """By `rev`, so that a reader who stops at any part can go on from it."""
        return sorted(self.transcripts.get_delta(session_id, since_rev), key=lambda part: part.rev)

    def _turns(self, condition: str, *values: object, limit: int = 1) -> list[TurnView]:
        query = f"{_TURNS} WHERE {condition} ORDER BY turn.job DESC LIMIT %s"
        return [_view(row) for row in self._database.read(query, *values, min(max(limit, 0), sys.maxsize))]


def _anothers(session_id: str) -> Refused:
    return Refused(f"The session {session_id} belongs to another user.", "Start another session.")


def _digest(request: bytes) -> str:
    """A turn with no user keeps the digest that it has in a database of version 1."""
    return blake3(request.replace(b',"userId":null}', b"}")).hexdigest()


def _decoded(request: bytes) -> Submission:
    return from_json(request, Submission, "The turn")


def _view(row: tuple[Any, ...]) -> TurnView:
    id, session_id, is_running, attempts, runner, rev, submitted_at, ended_at, result, user_id = row
    times = _time(submitted_at), ended_at and _time(ended_at)
    view = TurnView(
        id, session_id, "running" if is_running else "queued", attempts, runner, rev, *times, user_id=user_id
    )
    if result is not None:
        return view.replace(**msgspec.structs.asdict(from_json(result, RunResult, "A result")))
    return view.replace(status="interrupted", error="The turn was cancelled.") if ended_at else view


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")


def _polls() -> Iterator[None]:
    """Quick at first, since many turns are short."""
    pause = 0.005
    while True:
        yield
        time.sleep(pause := min(pause * 1.2, 0.1))
