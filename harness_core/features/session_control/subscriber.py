"""The hook `run_event`. Each plugin has a queue and a thread for a session, so a turn never waits for it."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import Full, Queue, ShutDown
from typing import Any

import msgspec

import hookspecs
from harness_core.cancel import CancelToken
from harness_core.errors import Interrupted
from harness_core.host.dispatch import Listener, call_hook
from harness_core.run_events import ExtensionNotice, PluginFailed, RunEvent

MAX_WAITING = 10_000
"""Events for one plugin. While so many wait, further ones are dropped, and it sees a gap in `seq`."""

_UNHEARD = (ExtensionNotice.TYPE, PluginFailed.TYPE)
"""What hearing an event may itself cause."""
_NAMES = frozenset({"callId", "childId", "id", "mode", "model", "name", "pluginId", "source", "status", "usage"})
"""The fields, beside numbers and flags, that hold nothing of the conversation."""


class Subscriber:
    """The queue and the thread that bring one session's events to one plugin."""

    def __init__(self) -> None:
        self._queue: Queue[tuple[Sequence[Listener], RunEvent]] = Queue(MAX_WAITING)
        self._cancel = CancelToken()
        self._thread = threading.Thread(target=self._deliver, name="run events", daemon=True)
        self._thread.start()

    def post(self, listeners: Sequence[Listener], event: RunEvent) -> None:
        if event.type not in _UNHEARD:
            with suppress(Full, ShutDown):
                self._queue.put_nowait((listeners, event))

    def close(self, seconds: float) -> None:
        """Stop, once the plugin has had so many seconds for the events that still wait."""
        self._queue.shutdown()
        self._thread.join(seconds)
        self._queue.shutdown(immediate=True)
        self._cancel.cancel()
        self._thread.join(1)

    def _deliver(self) -> None:
        with suppress(ShutDown, Interrupted):
            while True:
                listeners, event = self._queue.get()
                for loaded, info in listeners:
                    context = loaded.context.replace(interactive=False, cancel=self._cancel)
                    told = _as_told(event, whole=loaded.permissions.conversation is not None)
                    call_hook(loaded.replace(context=context), info, event=told)


def _as_told(event: RunEvent, *, whole: bool) -> hookspecs.RunEvent:
    """A plugin's own copy of an event. Unless it may read the conversation, that has no text."""

    def is_told(name: str, value: Any) -> bool:
        return whole or name in _NAMES or isinstance(value, int | float)

    data = msgspec.to_builtins({name: value for name, value in event.data.items() if is_told(name, value)})
    return hookspecs.RunEvent(event.seq, event.at, event.type, event.run_id, event.session_id, data)
