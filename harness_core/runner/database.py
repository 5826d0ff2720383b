"""Statements that wait out a restart of the database, and writes that are fenced by a runner's claim on a job."""

import threading
import time
from collections.abc import Sequence
from typing import Any, Literal, Self

import msgspec
import psycopg
from psycopg_pool import ConnectionPool, PoolClosed

from harness_core.cancel import CancelToken
from harness_core.errors import StorageError
from harness_core.runner import schema
from harness_core.runner.schema import connected, conninfo, failure
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import file_name

Reason = Literal["cancelled", "leaving", "lost"]
_BY_WEIGHT = (None, "cancelled", "leaving", "lost")


class Lost(StorageError):
    """Another runner has taken the turn, or it has gone back to the queue."""

    def __init__(self) -> None:
        super().__init__("This runner no longer has the turn.")


class Claim:
    """A runner's hold on one job.

    `job` and `attempt` are what the database checks with every write. `reason` is why the turn must stop here.
    """

    def __init__(self, job: int, attempt: int) -> None:
        self.job = job
        self.attempt = attempt
        self.reason: Reason | None = None
        self.cancel = CancelToken()
        self._lock = threading.Lock()

    def stop(self, reason: Reason) -> None:
        with self._lock:
            self.reason = max(self.reason, reason, key=_BY_WEIGHT.index)
        self.cancel.cancel()

    @property
    def is_given_up(self) -> bool:
        return self.reason in ("lost", "leaving")


_NOT_HELD = "HR001"
_PASSING = ("08", "25006", "40", "53", "57P")
"""The connection broke, the server is a standby, a deadlock, resources ran out, or the server is stopping."""
_TIMED_OUT = ("55P03", "57014")
"""`lock_timeout` and `statement_timeout`. The server may only be busy, or the statement may never fit in the time."""


class Database:
    """A pool of connections, for any thread.

    Opening waits `wait` seconds for the server. After that a statement waits `patience` seconds for it to come back,
    or, in a runner's turn, for as long as the runner stays. `claims` holds those turns, by session id.
    """

    def __init__(self, url: str, *, connections: int = 4, wait: float = 0, patience: float = 60) -> None:
        with connected(url, wait) as connection:
            schema.check(connection)
        self.address = conninfo(url)
        self._patience = patience
        self._connections = connections
        in_each_process(self._reset)
        self._pool.open()

    def _reset(self) -> None:
        """A forked child has a pool of its own, which connects only if the child uses it."""
        self.claims: dict[str, Claim] = {}
        self._pool = ConnectionPool(
            self.address,
            kwargs={"autocommit": True},
            min_size=1,
            max_size=self._connections,
            reconnect_timeout=1,
            open=False,
        )

    def read(self, query: str, *values: object, claim: Claim | None = None) -> list[tuple[Any, ...]]:
        deadline, pause = time.monotonic() + self._patience, 0.0
        while True:
            try:
                return self._once(query, values)
            except psycopg.Error as error:
                if claim and (error.sqlstate == _NOT_HELD or claim.is_given_up):
                    claim.stop("lost")
                    raise Lost from None
                is_late = time.monotonic() > deadline
                if not _is_passing(error) and (is_late or error.sqlstate not in _TIMED_OUT):
                    raise failure(error) from error
                if claim is None and is_late:
                    raise StorageError(f"The database has not answered for {self._patience:g} s.") from error
            time.sleep(pause)
            pause = min(2 * pause + 0.001, 0.2)

    def write(self, claim: Claim | None, function: str, *values: object) -> list[tuple[Any, ...]]:
        """Call one of the schema's functions, in one statement with the check that the claim still holds."""
        if claim and claim.reason == "lost":  # an earlier write may have been left in doubt
            raise Lost
        fence = (claim.job, claim.attempt) if claim else (None, None)
        # The CASE makes the call depend on the check, so that the job's row is the first to be locked.
        marks = "CASE WHEN held THEN %s END" + ", %s" * (len(values) - 1)
        query = f"SELECT result.* FROM harness_hold(%s, %s) AS held, LATERAL {function}({marks}) AS result"
        return self.read(query, *fence, *values, claim=claim)

    def read_session(self, session_id: str, query: str, *values: object) -> list[tuple[Any, ...]]:
        """A query whose first value is the session's key, under this runner's claim on it, if there is one."""
        return self.read(query, file_name(session_id), *values, claim=self.claims.get(session_id))

    def write_session(self, session_id: str, function: str, *values: object) -> list[tuple[Any, ...]]:
        """A function whose first argument is the session's key, behind the fence of that claim."""
        return self.write(self.claims.get(session_id), function, file_name(session_id), *values)

    def close(self) -> None:
        self._pool.close(timeout=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _once(self, query: str, values: Sequence[object]) -> list[tuple[Any, ...]]:
        self._pool.open()
        with self._pool.connection(timeout=1) as connection:
            try:
                return connection.execute(query, values, binary=True).fetchall()
            except psycopg.errors.ReadOnlySqlTransaction:
                connection.close()  # after a failover, the next connection may reach the new primary
                raise


def _is_passing(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError) and not isinstance(error, PoolClosed)
    return error.sqlstate.startswith(_PASSING)


def from_json[T](body: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StorageError(f"{what} in the database is damaged, or from a newer harness: {error}.") from error
