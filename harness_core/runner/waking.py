"""Turns that a plugin starts. They go through the queue like any other, so any runner may take them."""

import logging

import msgspec

from harness_core.agent.waking import MAX_UNASKED, Wakeups
from harness_core.errors import HarnessError
from harness_core.host.features import core_hookimpl
from harness_core.runner.database import Database
from harness_core.runner.turns import Submission
from harness_core.storage.names import file_name, new_id

log = logging.getLogger("harness.runner")


class QueuedWakeups:
    """Submits the turn that a plugin's message starts, with the options of the session's last one."""

    def __init__(self, database: Database, wakeups: Wakeups) -> None:
        self._database = database
        self._wakeups = wakeups
        self._latest: dict[str, tuple[str, Submission]] = {}
        """The id and the options of each open session's last turn here."""

    def note(self, session_id: str, run_id: str, turn: Submission) -> None:
        self._latest[session_id] = run_id, turn.to_resume().replace(model=None, reasoning=None, output_schema=None)

    def submit(self, session_id: str) -> None:
        """Queue the turn that is due. If that cannot be done, the message waits for the session's next."""
        try:
            if (latest := self._latest.get(session_id)) and (message := self._wakeups.due(session_id)):
                after, options = latest
                mode = (self._wakeups.last_request(session_id) or options).mode
                turn = options.replace(prompt=message.text, images=message.images, source=message.source, mode=mode)
                bodies = msgspec.json.encode(turn), msgspec.json.encode(turn.to_resume()) if turn.defer else None
                values = after, file_name(session_id), message.id, MAX_UNASKED, new_id(), *bodies
                self._database.write(None, "harness_wake", *values)
        except HarnessError as error:
            log.warning("A plugin's turn in %s was not queued. %s", session_id, error)

    @core_hookimpl
    def session_closing(self, session_id: str) -> None:
        self._latest.pop(session_id, None)
