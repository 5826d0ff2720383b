"""What the person sends while a turn runs."""

import threading

from harness_core.api.harness import Harness
from harness_core.errors import HarnessError
from harness_core.terminal.screen import Screen


class Steerer:
    """Steers one turn, and sees to it that a message which the turn does not take is next in the queue."""

    def __init__(self, harness: Harness, screen: Screen, session_id: str) -> None:
        self._sessions = harness.sessions
        self._screen = screen
        self._session_id = session_id
        self._waiting = screen.status.steering
        self._is_open = False
        self._lock = threading.Lock()

    def open(self) -> None:
        """The turn has started."""
        self._is_open = True

    def steer(self, text: str) -> bool:
        """False if the message must wait for a turn of its own, as a command does."""
        with self._lock:
            if not self._is_open or text.startswith(("/", "!")):
                return False
            try:
                steered = self._sessions.steer(self._session_id, text, images=self._screen.editor.images.named_in(text))
            except HarnessError:
                return False
            self._waiting[steered.id] = text
            return True

    def taken(self, id: str) -> None:
        with self._lock:
            self._waiting.pop(id, None)

    def close(self) -> None:
        with self._lock:
            self._is_open = False
            if self._waiting:
                self._waiting.clear()
                self._screen.messages.put_first([one.text for one in self._sessions.unsteer(self._session_id)])
