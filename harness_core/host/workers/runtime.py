"""Running a third-party plugin, in a worker that is started when needed and replaced when it has died."""

from collections.abc import Callable
from typing import Any

from harness_core.errors import PluginError
from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import PluginCall, TimedOut, Unavailable
from harness_core.host.workers.limit import WorkerLimit
from harness_core.host.workers.process import WorkerProcess
from harness_core.host.workers.slot import Slot
from harness_core.plugins.plugin import Plugin


class WorkerRuntime:
    """Calls one plugin for one turn, in the `slot` that the session keeps for it. `start` gives a fresh worker."""

    def __init__(
        self,
        plugin: Plugin,
        settings: dict[str, Any],
        slot: Slot,
        limit: WorkerLimit,
        start: Callable[[], WorkerProcess],
    ) -> None:
        self._plugin = plugin
        self._settings = settings
        self._slot = slot
        self._limit = limit
        self._start = start

    def invoke(self, call: PluginCall, context: CallContext) -> Any:
        slot, label = self._slot, call.label
        if label == "run_event" and call.kind == "hook":
            return self._send_event(call, context)
        slot.take(context, call.timeout)
        try:
            if label == "session_started":
                return self._start_session(call, context)
            return None if label == "session_ended" == slot.told else self._worker(context).call(call, context)
        finally:
            slot.release()

    def started(self, context: CallContext, seconds: float) -> WorkerProcess:
        """The session's worker, once no call is under way in it."""
        self._slot.take(context, seconds)
        try:
            return self._worker(context)
        finally:
            self._slot.release()

    def _worker(self, context: CallContext) -> WorkerProcess:
        """The session's worker, which is replaced if it has died or anything that it was started with has changed."""
        slot = self._slot
        if (worker := slot.worker) and worker.runs(self._plugin, self._settings) and worker.is_ready(context):
            return worker
        slot.vacate()
        self._limit.occupy(context, slot)
        slot.worker = worker = self._start()
        worker.load(context)
        slot.is_guard = worker.is_guard
        if slot.told:
            worker.replay_session_start(context, keep_state=slot.told == "session_started")
            if worker.connection.closed:
                slot.told = None
                raise PluginError("lost its worker in its session_started hook")
            slot.told = "session_started"
        return worker

    def _start_session(self, call: PluginCall, context: CallContext) -> Any:
        """Later workers hear of the start too, unless it is the hook itself that costs this one its life."""
        slot = self._slot
        slot.told, worker = None, None
        try:
            worker = self._worker(context)
            return worker.call(call, context)
        except PluginError as error:
            if worker is None or isinstance(error, Unavailable):
                slot.told = "session_ended"
            raise
        finally:
            if worker and not worker.connection.closed:
                slot.told = "session_started"

    def _send_event(self, call: PluginCall, context: CallContext) -> None:
        """This waits for no call that the worker is in."""
        slot, worker = self._slot, self._slot.worker
        if not (worker and worker.registration and (events := worker.connection.events) and not events.closed):
            worker = self.started(context, call.timeout)
        try:
            worker.send_event(call, context)
        except TimedOut as error:
            with slot.if_idle() as is_idle:
                if is_idle:
                    error.trace = worker.stack()
                    worker.connection.close()
                else:  # the call that is under way reads what the worker prints, and puts it in the log
                    worker.connection.ask_for_stack()
            raise
