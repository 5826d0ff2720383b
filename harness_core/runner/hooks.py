"""What a harness does otherwise on a runner, where its sessions are shared through the database."""

from collections.abc import Collection

from harness_core.agent.deferral_store import DeferralStore
from harness_core.agent.steering import SteeringQueue
from harness_core.errors import Refused
from harness_core.host.features import core_hookimpl
from harness_core.runner.database import Database
from harness_core.runner.deferral import PostgresDeferralStore
from harness_core.runner.steering import PostgresSteeringQueue
from harness_core.runner.stores import check_ended
from harness_core.runner.users import Users


class RunnerHooks:
    """Puts steering, deferred questions and users' sessions in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @core_hookimpl
    def steering_queue(self) -> SteeringQueue:
        return PostgresSteeringQueue(self._database)

    @core_hookimpl
    def deferral_store(self) -> DeferralStore:
        return PostgresDeferralStore(self._database)

    @core_hookimpl
    def user_sessions(self, user_id: str, local: Collection[str]) -> Collection[str]:
        """One of this runner's may have been forgotten while it was away, and be another user's by now."""
        users = Users(self._database)
        return users.absent(local).union(users.sessions(user_id))

    @core_hookimpl
    def before_forgetting(self, session_ids: Collection[str]) -> None:
        check_ended(self._database, session_ids)

    @core_hookimpl
    def user_forgotten(self, user_id: str) -> None:
        Users(self._database).tell_runners(user_id)

    @core_hookimpl
    def session_changing(self) -> None:
        raise Refused("A runner cannot rewind, fork or rename a session, since another runner may be in it.")
