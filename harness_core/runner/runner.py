"""A `Harness` whose ports are on PostgreSQL, and a Procrastinate worker that gives it turns."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from procrastinate import App, JobContext
from procrastinate.exceptions import ConnectorException
from psycopg import Error

from harness_core.api.harness import Harness
from harness_core.errors import StorageError, UsageError
from harness_core.ports.attachments import AttachmentRules
from harness_core.ports.partial import check_synchronous, completed
from harness_core.ports.policy import DefaultPolicy, ToolPolicy
from harness_core.ports.workspaces import WorkspaceProvider
from harness_core.runner.attempts import Attempts
from harness_core.runner.database import Database
from harness_core.runner.eraser import Eraser
from harness_core.runner.fence import FencedPolicy, FencedWorkspaces
from harness_core.runner.hooks import RunnerHooks
from harness_core.runner.jobs import Jobs
from harness_core.runner.limits import Limits
from harness_core.runner.stores import PostgresConversationStore, PostgresTranscriptStore
from harness_core.storage.roots import StrPath

log = logging.getLogger("harness.runner")

_MAX_CONNECTIONS = 8
"""A turn holds one only for a statement at a time."""
_FROM_STRANGERS = AttachmentRules(folders=(), public_only=True)


class Runner:
    """Takes up to `concurrency` turns at a time. The other options are those of `Harness`, which is `harness`.

    A runner that is silent for `takeover` seconds loses its turns. One that is stopped has `drain` seconds for them.
    Turn `shared_workspaces` off if no other runner sees the folders of `workspaces`, and idle ones will be freed.
    """

    def __init__(
        self,
        url: str,
        *,
        concurrency: int = 8,
        takeover: float = 15,
        drain: float = 25,
        locked: StrPath | None = None,
        limits: Limits | None = None,
        policy: ToolPolicy | None = None,
        workspaces: WorkspaceProvider | None = None,
        shared_workspaces: bool = True,
        **options: Any,
    ) -> None:
        if not (concurrency >= 1 and takeover >= 1 and drain >= 0):
            raise UsageError("The concurrency and the takeover must be at least 1, and the drain at least 0.")
        (limits := limits or Limits()).validate()
        self._concurrency, self._takeover, self._drain = concurrency, takeover, drain
        self._deadline: float | None = None
        check_synchronous((workspaces, WorkspaceProvider))
        workspaces = completed(workspaces, WorkspaceProvider, needs=("prepare",))
        with ExitStack() as exits:
            database = exits.enter_context(Database(url, connections=min(concurrency, _MAX_CONNECTIONS), wait=10))
            self.harness = Harness(
                conversations=PostgresConversationStore(database),
                transcripts=PostgresTranscriptStore(database),
                policy=FencedPolicy(DefaultPolicy() if policy is None else completed(policy, ToolPolicy), database),
                workspaces=workspaces and FencedWorkspaces(workspaces, database, shared=shared_workspaces),
                **{"attachments": _FROM_STRANGERS, **options},
            )
            exits.enter_context(self.harness)
            lock_file = None if locked is None else exits.enter_context(self.harness.plugins.holding_lock(Path(locked)))
            self.harness.add_feature(RunnerHooks, database=database)
            self._eraser = self.harness.add_feature(
                Eraser, database=database, harness=self.harness, provider=workspaces, shares=shared_workspaces
            )
            self._attempts = Attempts(database, self.harness, self._eraser, limits, lock_file)
            self._jobs = Jobs(database.address, takeover)
            self._exits = exits.pop_all()

    def work(self) -> None:
        """Take turns until `stop` is called and those in hand are dealt with. A runner works once."""
        with self._eraser.following():
            asyncio.run(self._work())

    def stop(self) -> None:
        """Take no more turns. A second call gives back those in hand at once. A signal handler may call this."""
        self._jobs.is_draining = True
        self._deadline = time.monotonic() + (self._drain if self._deadline is None else 0)

    def close(self) -> None:
        self._exits.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def _work(self) -> None:
        app = App(connector=self._jobs.connector)
        app.job_manager = self._jobs
        with ThreadPoolExecutor(self._concurrency, "turn") as threads:

            @app.task(name="harness.turn", queue="harness", pass_context=True)
            async def turn(context: JobContext) -> None:
                await asyncio.wrap_future(threads.submit(self._attempts.make, self._jobs.claim_on(context.job)))

            try:
                async with app.open_async():
                    await self._until_drained(asyncio.create_task(self._worker(app)))
            except (ConnectorException, Error) as error:
                raise StorageError(f"Cannot use the database: {error.__cause__ or error}.") from error

    async def _worker(self, app: App) -> None:
        log.info("The runner %s takes up to %s turns at a time.", self._attempts.name, self._concurrency)
        await app.run_worker_async(
            queues=["harness"],
            concurrency=self._concurrency,
            install_signal_handlers=False,
            update_heartbeat_interval=self._takeover / 5,
            fetch_job_polling_interval=1,
            abort_job_polling_interval=86_400,  # the heartbeat does it
        )

    async def _until_drained(self, worker: asyncio.Task[None]) -> None:
        """The worker runs on meanwhile, since one that is stopping sends no heartbeats and would lose its turns."""
        jobs = self._jobs
        try:
            while not worker.done() and (self._deadline is None or jobs.claims or jobs.fetching.locked()):
                if self._deadline is not None and time.monotonic() >= self._deadline:
                    self._leave()
                await asyncio.wait([worker], timeout=0.1)
        finally:
            self._leave()
            worker.cancel()
            await asyncio.wait([worker])
        if not worker.cancelled():
            worker.result()

    def _leave(self) -> None:
        self._jobs.is_draining = True
        for claim in self._jobs.claims.values():
            claim.stop("leaving")
