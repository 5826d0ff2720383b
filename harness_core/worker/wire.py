"""The messages between the host and a worker: JSON, each behind its length, and never pickle."""

import os
import select
import signal
import time
from typing import Annotated, Any, Literal

import msgspec

from harness_core.worker.confine.bounds import Bounds
from harness_core.worker.registration import CallKind
from hookspecs.context import Facts
from hookspecs.models import ModelErrorKind

MAX_MESSAGE = 64 << 20
HEADER = 4
STACK_SIGNAL = signal.SIGQUIT
"""Makes a worker print where it is."""
ORDER_SIZE = 16
"""The length in bytes of a request to the fork server, and of its answer."""
OVER_LIMIT = 256
"""In place of an exit code, for a worker that was killed for having too many processes."""
_MOMENT = 200e-6


class _Message(msgspec.Struct, array_like=True, tag=True):
    pass


class Load(_Message):
    """The host's first message. The answer is `Done` with a `Registration`."""

    plugin_id: str
    version: str
    entries: tuple[str, ...]
    entry_arguments: dict[str, Any]
    import_paths: list[str]
    settings: dict[str, Any]
    data_dir: str
    cwd: str
    bounds: Bounds
    environment: dict[str, str]
    python: str | None = None
    """What stands for `sys.executable`, so that a Python which the plugin starts has its dependencies."""
    rewrites: bool = False
    is_checked: bool = False
    """Whether these very bytes, with these settings, have passed the contract's checks."""


class Call(_Message):
    kind: CallKind
    key: str
    args: dict[str, Any]
    facts: Facts


class ServiceRequest(_Message):
    """A worker asks for a service of the host while it serves a call."""

    service: str
    args: dict[str, Any]


class Reply(_Message):
    value: Any = None
    error: str | None = None


class Piece(_Message):
    """One chunk of a streamed answer."""

    value: msgspec.Raw


class Done(_Message):
    value: msgspec.Raw


class Failed(_Message):
    """A `ToolError` ("tool"), a `ModelError` (its kind), or any other exception ("crash")."""

    kind: Literal["tool", "crash"] | ModelErrorKind
    message: str
    trace: str = ""
    retry_after: Annotated[float, msgspec.Meta(ge=0)] | None = None


ToHost = ServiceRequest | Piece | Done | Failed

to_worker = msgspec.json.Decoder(Load | Call | Reply)
to_host = msgspec.json.Decoder(ToHost)
encode = msgspec.json.Encoder().encode


def frame(message: _Message) -> bytes:
    body = encode(message)
    if len(body) > MAX_MESSAGE:
        raise ValueError(f"A message between the host and a plugin may have at most {MAX_MESSAGE >> 20} MiB.")
    return len(body).to_bytes(HEADER) + body


def ready_soon(poll: select.poll) -> list[tuple[int, int]]:
    """What becomes ready within a moment, without sleeping: waking an idle processor takes longer than most hooks."""
    deadline = time.perf_counter() + _MOMENT
    while not (ready := poll.poll(0)) and time.perf_counter() < deadline:
        os.sched_yield()
    return ready
