"""Messages for a session that is at work, which reach the model with its next request.

A message waits in a `SteeringQueue`, and leaves it only once it is in the conversation. A turn that is about to end
closes the queue, which succeeds only while that is empty, so no message can slip in behind the answer.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from harness_core.errors import NotFound, Refused, Stopped, UsageError
from harness_core.host.call_context import CallContext
from harness_core.host.features import core_hookimpl
from harness_core.models.images import check_images
from harness_core.run_events import SteeringDelivered, SteeringRefused
from harness_core.storage.document import Versioned, find, save
from harness_core.storage.files import locked, remove_tree
from harness_core.storage.names import file_name, new_id
from harness_core.storage.roots import Roots
from hookspecs import Image, Message, Prompt, UserMessage
from hookspecs.frozen import Frozen
from hookspecs.text import well_formed

MAX_WAITING = 100


class SteeringMessage(Frozen, frozen=True):
    """A message as it was sent, before any hook. `source` is None for the person, and otherwise who sent it."""

    id: str
    text: str
    images: tuple[Image, ...] = ()
    source: str | None = None


class Steered(Frozen, frozen=True):
    """With `running`, a turn will not finish without the message. Otherwise it waits for the session's next turn."""

    id: str
    running: bool


class SteeringQueue(Protocol):
    """Where each session's messages wait, for whichever process runs its turns."""

    def put(self, session_id: str, message: SteeringMessage) -> bool:
        """The result says whether a turn has the queue open."""

    def waiting(self, session_id: str) -> list[SteeringMessage]:
        """The oldest first."""

    def remove(self, session_id: str, ids: Collection[str]) -> None: ...

    def open(self, session_id: str) -> list[SteeringMessage]:
        """A turn begins. The result is the messages that are older than its prompt."""

    def close_if_empty(self, session_id: str) -> bool: ...

    def close(self, session_id: str) -> None: ...


def steer(queue: SteeringQueue, session_id: str, text: str, images: Sequence[Image], source: str | None) -> Steered:
    return enqueue(queue, session_id, checked_message(text, images, source))


def check_source(source: str | None) -> None:
    if source is not None and not source.strip():
        raise UsageError("The source is empty.", "Leave it out for a message of the person's.")


def checked_message(text: str, images: Sequence[Image], source: str | None) -> SteeringMessage:
    if not text.strip() and not images:
        raise UsageError("The message is empty.")
    check_source(source)
    check_images(images)
    return SteeringMessage(new_id(), well_formed(text), tuple(images), source)


def enqueue(queue: SteeringQueue, session_id: str, message: SteeringMessage) -> Steered:
    if len(queue.waiting(session_id)) >= MAX_WAITING:
        raise Refused(f"{MAX_WAITING} messages are already waiting for the session {session_id}.")
    return Steered(message.id, queue.put(session_id, message))


class Steering:
    """One turn's side of the queue. With none, the turn is never steered.

    A child turn's is `shared`: it is told each message too, and leaves it there for the turn that delegated.
    """

    def __init__(self, queue: SteeringQueue | None, session_id: str, *, shared: bool = False) -> None:
        self._queue = queue
        self._session_id = session_id
        self._shared = shared
        self._seen: set[str] = set()
        self.earlier: list[SteeringMessage] = []
        """What was already waiting when the turn began."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.earlier = self._queue.open(self._session_id) if self._queue else []
        try:
            yield
        finally:
            if self._queue:
                self._queue.close(self._session_id)

    def for_child(self, *, steered: bool) -> Steering:
        return Steering(self._queue if steered else None, self._session_id, shared=True)

    def waiting(self) -> list[SteeringMessage]:
        messages = self._queue.waiting(self._session_id) if self._queue else []
        return [message for message in messages if message.id not in self._seen]

    def waiting_from_person(self) -> list[SteeringMessage]:
        return [message for message in self.waiting() if message.source is None]

    def close_if_empty(self) -> bool:
        """Take no more messages, unless one waits. The result says whether the turn may end."""
        return self._queue is None or self._shared or self._queue.close_if_empty(self._session_id)

    def deliver(
        self,
        messages: Sequence[SteeringMessage],
        accept: Callable[[Prompt], tuple[Prompt, Sequence[UserMessage]]],
        context: CallContext,
        say: Callable[..., None],
        stored: Sequence[Message],
    ) -> bool:
        """Pass each through `accept`, which may raise `Stopped`, to `say`. The result says whether any got there.

        The first may be `stored` already, by an attempt that died before it took the message off the queue.
        """
        accepted = False
        for message in messages:
            try:
                prompt, added = accept(Prompt(context.redactor.text(message.text), message.images, message.source))
            except Stopped as refusal:
                context.cancel.check()
                context.emit(SteeringRefused(str(refusal), message.id))
            else:
                said = UserMessage(prompt.text, prompt.images, message.source)
                if self._seen or said not in takewhile(lambda one: isinstance(one, UserMessage), reversed(stored)):
                    say(*added, said)
                context.emit(SteeringDelivered(message.id))
                accepted = True
            self._seen.add(message.id)
            if self._queue and not self._shared:
                self._queue.remove(self._session_id, [message.id])
        return accepted


class _Waiting(Versioned):
    messages: list[SteeringMessage]


class FileSteeringQueue:
    """The `SteeringQueue` of one device. It is open while a turn holds a lock, so a turn that dies has closed it.

    The messages lie in the state folder: no hook has redacted them yet, and nothing synced may speak for the person.
    """

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._open: dict[str, ExitStack] = {}
        self._path = lru_cache(lambda session_id: roots.state / f"steering/{file_name(session_id)}.json")

    @core_hookimpl(trylast=True)
    def steering_queue(self) -> SteeringQueue:
        return self

    @core_hookimpl
    def forget_session(self, session_id: str) -> None:
        with locked(self._lock(session_id)):
            self._save(session_id, [])

    def put(self, session_id: str, message: SteeringMessage) -> bool:
        if (folder := self._roots.session_folder(session_id)).exists():
            with locked(self._lock(session_id)):
                if (is_open := self._is_open(session_id)) or (folder / "session.json").exists():
                    self._save(session_id, [*self._load(session_id), message])
                    return is_open
        raise NotFound(f"There is no session {session_id!r}.", "Run: harness sessions list --all")

    def waiting(self, session_id: str) -> list[SteeringMessage]:
        if not os.access(self._path(session_id), os.F_OK):
            return []
        with locked(self._lock(session_id)):
            return self._load(session_id)

    def remove(self, session_id: str, ids: Collection[str]) -> None:
        with locked(self._lock(session_id)):
            self._save(session_id, [message for message in self._load(session_id) if message.id not in ids])

    def open(self, session_id: str) -> list[SteeringMessage]:
        with locked(self._lock(session_id)):
            earlier, held = self._load(session_id), ExitStack()
            held.enter_context(locked(self._lock(session_id, "steerable")))
            self._open[session_id] = held
            return earlier

    def close_if_empty(self, session_id: str) -> bool:
        with locked(self._lock(session_id)):
            if is_empty := not self._load(session_id):
                self.close(session_id)
            return is_empty

    def close(self, session_id: str) -> None:
        if held := self._open.pop(session_id, None):
            held.close()

    def _is_open(self, session_id: str) -> bool:
        try:
            with locked(self._lock(session_id, "steerable"), wait=False):
                return False
        except BlockingIOError:
            return True

    def _load(self, session_id: str) -> list[SteeringMessage]:
        stored = find(self._path(session_id), _Waiting)
        return stored.messages if stored else []

    def _save(self, session_id: str, messages: list[SteeringMessage]) -> None:
        if messages:
            save(self._path(session_id), _Waiting(messages))
        else:
            remove_tree(self._path(session_id))

    def _lock(self, session_id: str, name: str = "steering") -> Path:
        return self._roots.session_folder(session_id) / name
