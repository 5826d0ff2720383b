"""Procrastinate's job manager, made to outlast the database and to leave alone a job that it has lost.

As it comes, a worker stops at the first failed query, and ends a job that another has since taken.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from procrastinate import PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job, Notification, Status
from procrastinate.manager import JobManager, NotificationCallback
from psycopg import AsyncConnection

from harness_core.runner.database import Claim

log = logging.getLogger("harness.runner")

# A worker that was taken for dead has no row left, and without one it could fetch nothing again.
_BEAT = """
INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE VALUES (%(worker)s)
ON CONFLICT (id) DO UPDATE SET last_heartbeat = now()
RETURNING extract(epoch FROM now() - pg_postmaster_start_time())::float8 AS uptime
"""
_MINE = "SELECT id, attempts, abort_requested FROM procrastinate_jobs WHERE worker_id = %(worker)s AND status = 'doing'"
_REQUEUE = "SELECT harness_requeue(%(job)s, %(attempt)s) AS done"


async def _autocommit(connection: AsyncConnection) -> None:
    """A runner that is paused between a statement and its COMMIT would keep the job's row locked."""
    await connection.set_autocommit(True)


class Jobs(JobManager):
    """One worker's view of the queue. `claims` holds the jobs that it has fetched and not finished."""

    def __init__(self, address: str, takeover: float) -> None:
        pool = {"min_size": 1, "max_size": 2, "timeout": 1, "reconnect_timeout": 1, "configure": _autocommit}
        super().__init__(PsycopgConnector(conninfo=address, **pool))  # type: ignore[arg-type]
        self.claims: dict[tuple[int, int], Claim] = {}
        self.is_draining = False
        self.fetching = asyncio.Lock()
        self._takeover = takeover
        self._is_cut_off = False
        self._tell_worker: NotificationCallback | None = None

    def claim_on(self, job: Job) -> Claim:
        return self.claims[_key(job)]

    async def register_worker(self) -> int:
        while True:
            with suppress(ConnectorException):
                return await super().register_worker()
            await asyncio.sleep(0.2)

    async def unregister_worker(self, worker_id: int) -> None:
        with suppress(ConnectorException):
            await super().unregister_worker(worker_id)

    async def prune_stalled_workers(self, seconds_since_heartbeat: float) -> list[int]:
        """Not as a worker starts: just after a restart of the database, every worker looks stalled."""
        return []

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        async with self.fetching:
            with suppress(ConnectorException):
                if not self.is_draining and (job := await super().fetch_job(queues, worker_id)):
                    self.claims[_key(job)] = Claim(*_key(job))
                    return job
        return None

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        """The attempt has ended its job behind the fence."""
        del self.claims[_key(job)]

    async def listen_for_jobs(
        self, *, on_notification: NotificationCallback, queues: Iterable[str] | None = None
    ) -> None:
        self._tell_worker = on_notification
        while True:
            with suppress(ConnectorException):
                await super().listen_for_jobs(on_notification=self._hear, queues=queues)
            await asyncio.sleep(0.5)

    async def update_heartbeat(self, worker_id: int) -> None:
        try:
            uptime = (await self._rows(_BEAT, worker=worker_id))[0]["uptime"]
            await self._reconcile(worker_id)
            if uptime > self._takeover:
                await self._take_over()
        except ConnectorException as error:
            if not self._is_cut_off:
                log.warning("Waiting for the database: %s", str(error.__cause__).partition("\n")[0])
            self._is_cut_off = True
        else:
            if self._is_cut_off:
                log.info("The database is back.")
            self._is_cut_off = False

    async def _reconcile(self, worker_id: int) -> None:
        """Stop the turns that were taken or cancelled, and give back a job whose fetch was never answered."""
        async with self.fetching:
            claims, rows = self.claims.copy(), await self._rows(_MINE, worker=worker_id)
        mine = {(row["id"], row["attempts"]): row["abort_requested"] for row in rows}
        for key, claim in claims.items():
            if key not in mine:
                claim.stop("lost")
            elif mine[key]:
                claim.stop("cancelled")
        for key in mine.keys() - claims.keys():
            await self._requeue(*key)

    async def _take_over(self) -> None:
        stalled = await self.get_stalled_jobs(seconds_since_heartbeat=self._takeover)
        for key in map(_key, stalled):
            if key not in self.claims:  # this runner looks stalled too, if it was held up since its heartbeat
                await self._requeue(*key)
        if not stalled:  # deleting a worker waits for the locks on its jobs
            await super().prune_stalled_workers(self._takeover)

    async def _requeue(self, job: int, attempt: int) -> None:
        if (await self._rows(_REQUEUE, job=job, attempt=attempt))[0]["done"]:
            log.warning("Job %s had lost its runner, and went back to the queue.", job)
            await self._wake()

    async def _hear(self, *, channel: str, notification: Notification) -> None:
        if notification["type"] == "abort_job_requested":
            for claim in self.claims.values():
                if claim.job == notification["job_id"]:
                    claim.stop("cancelled")
        else:
            await self._wake()

    async def _wake(self) -> None:
        if self._tell_worker:
            await self._tell_worker(channel="", notification={"type": "job_inserted", "job_id": 0})

    async def _rows(self, query: str, **values: object) -> list[dict[str, Any]]:
        return await self.connector.execute_query_all_async(query, **values)


def _key(job: Job) -> tuple[int, int]:
    assert job.id is not None
    return job.id, job.attempts
