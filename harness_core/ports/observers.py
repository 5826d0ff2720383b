"""Ports that watch turns and cannot change them. A slow or failing one never hurts a turn."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

from harness_core.errors import log_current
from harness_core.storage.forks import in_each_process
from hookspecs.frozen import Frozen

_BACKLOG = 10_000
_LINGER = 1
"""Seconds that an idle thread waits for more, since starting another costs more than most calls."""


class Background[P]:
    """Calls one of the application's ports, if there is one, in order from a thread. A stuck one loses the oldest."""

    def __init__(self, port: P | None) -> None:
        self.port = port
        self._is_closed = False
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._backlog: deque[Callable[[P], object]] = deque(maxlen=_BACKLOG)
        self._posted = threading.Condition(threading.Lock())
        self._thread: threading.Thread | None = None

    def post(self, call: Callable[[P], object]) -> None:
        if self.port is None:
            return
        with self._posted:
            self._backlog.append(call)
            self._posted.notify()
            if self._thread is None:
                thread = threading.Thread(target=self._drain, args=[self.port], name="port", daemon=True)
                thread.start()
                self._thread = thread

    def close(self) -> None:
        with self._posted:
            self._is_closed = True
            self._posted.notify()
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join(1)

    def _drain(self, port: P) -> None:
        while True:
            with self._posted:
                self._posted.wait_for(lambda: self._backlog or self._is_closed, _LINGER)
                if not self._backlog:
                    self._thread = None
                    return
                call = self._backlog.popleft()
            try:
                call(port)
            except BaseException:
                log_failure(port)


def log_failure(port: object) -> None:
    """Call this while handling the exception."""
    log_current(f"The application's {type(port).__name__} failed")


class EventSink(Protocol):
    """Nothing waits on a sink, and one that fails never hurts a turn."""

    def transcript_changed(self, session_id: str, max_rev: int) -> None:
        """There is something new for `get_delta`. 0 means that the transcript was deleted."""

    def emit(self, channel: str, payload: Any) -> None:
        """Other news, as JSON. Ignore the channels that you do not know."""


class BackgroundSink(Background[EventSink]):
    def transcript_changed(self, session_id: str, max_rev: int) -> None:
        self.post(lambda sink: sink.transcript_changed(session_id, max_rev))

    def emit(self, channel: str, payload: Any) -> None:
        self.post(lambda sink: sink.emit(channel, payload))


UNKNOWN_TYPE = "application/octet-stream"


class Notifier(Protocol):
    """Subclass it to do nothing for a method that you leave out."""

    def notify(self, title: str, body: str, on_click: Callable[[], None]) -> None:
        """Tell the person that a turn has ended or waits for them. `on_click` emits `notification.clicked`."""
        return

    def keep_awake(self, session_id: str) -> AbstractContextManager[object]:
        """Keep the machine from sleeping inside the block, which lasts for one turn. Blocks may overlap."""
        return nullcontext()


class Telemetry(Protocol):
    def record(self, name: str, properties: Mapping[str, Any]) -> None:
        """Note a turn, a model request or a tool call. No prompt, argument, result or answer is ever in it."""


class Artifact(Frozen, frozen=True):
    """`extras` is JSON."""

    name: str
    mime_type: str
    size: int
    extras: dict[str, Any] = {}


class ArtifactInspector(Protocol):
    def inspect(self, path: Path) -> Artifact | None:
        """Describe a file that the agent has just written, or give None if it is not worth showing."""


class FileInspector:
    """Goes by the file's name and size."""

    def inspect(self, path: Path) -> Artifact | None:
        return Artifact(path.name, type_by_name(path.name), path.stat().st_size) if path.is_file() else None


def type_by_name(name: str) -> str:
    import mimetypes

    kind, compression = mimetypes.guess_type(f"/{name}")
    return UNKNOWN_TYPE if compression or not kind else kind
