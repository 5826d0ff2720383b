"""A worker's life: it confines itself, imports its plugin's entry points, and answers the host's calls."""

import atexit
import os
import select
import socket
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from harness_core.worker import wire
from harness_core.worker.awaiting import Awaiter
from harness_core.worker.confine import refusals
from harness_core.worker.confine.entering import enter
from harness_core.worker.contract import ContractError
from harness_core.worker.hook_checks import check_hooks
from harness_core.worker.importing import import_entries
from harness_core.worker.mirror import Mirror
from harness_core.worker.plugin_code import PluginCode
from harness_core.worker.registration import Registration
from hookspecs import Context, Message, ModelError, ToolError
from hookspecs.context import Facts
from hookspecs.text import well_formed

_MAX_TEXT = 100_000
"""The longest text of a failure. The host cuts it shorter once it has redacted it, so that no half secret stays."""


class _Channel:
    """One socket to the host, at which the plugin's threads take turns."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.turn = threading.RLock()
        """That of the innermost call. The thread that waits for a nested call holds the one before."""
        self.mirror = Mirror()
        self.depth = 0
        """How many calls are under way on it, one inside the other."""
        self._socket = socket.socket(fileno=descriptor)
        self._input = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        os.register_at_fork(after_in_child=self._leave)

    @contextmanager
    def held(self) -> Iterator[None]:
        while True:
            with (turn := self.turn):
                if turn is self.turn:  # or else a nested call has ended during the wait
                    yield
                    return

    def send(self, frame: bytes) -> None:
        self._socket.sendall(frame)

    def receive(self) -> Any:
        """`EOFError` once the host has hung up."""
        wire.ready_soon(self._poll)
        header = self._input.read(wire.HEADER)
        if len(header) < wire.HEADER:
            raise EOFError("The session has ended.")
        return wire.to_worker.decode(self._input.read(int.from_bytes(header)))

    def _leave(self) -> None:
        """A forked child must not hold the channel open, or the host would miss this process's death."""
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self._socket.fileno(), inheritable=False)


class _Call:
    """One call of the host's, and the way back for what the plugin asks through its `ctx`."""

    def __init__(self, worker: Worker, channel: _Channel, facts: Facts) -> None:
        self.channel = channel
        self.turn = threading.RLock() if channel.depth else channel.turn
        self.has_ended = False
        self._worker = worker
        self._facts = facts

    def ctx(self) -> Context:
        return Context(self._worker.load.settings, self._worker.data_dir, self._facts, self.ask)

    def emit(self, chunk: object) -> None:
        with self.turn:
            self.channel.send(wire.frame(wire.Piece(_encoded(chunk))))

    def ask(self, service: str, args: dict[str, Any]) -> Any:
        """What a thread asks once the call has ended goes by the threads' channel, if there is one.

        So does the withdrawal of a question, for whose answer the call's own channel is waiting.
        """
        threads = self._worker.threads
        if not ((self.has_ended or service == "question.withdraw") and threads):
            with self.turn, self.channel.held():  # the call may end during this wait
                if self.channel.depth and not (self.has_ended and threads):
                    return self._worker.ask(self.channel, service, args)
        if threads is None:
            raise RuntimeError("ctx was used after its call had ended.")
        with threads.turn:
            return self._worker.ask(threads, service, args)


class Worker:
    """The process of one third-party plugin, which answers the host's calls one at a time.

    With `[permissions] session` it gets two more channels: one for run events, and one for its own threads.
    """

    def __init__(self, supervisor: int, descriptors: Iterable[int]) -> None:
        self._supervisor = supervisor
        self._pid = os.getpid()
        channels = map(_Channel, descriptors)
        self._calls, self._events, self.threads = next(channels), next(channels, None), next(channels, None)
        self.load: wire.Load = self._receive(self._calls)
        self.data_dir = Path(self.load.data_dir)

    def run(self) -> None:
        self._answer(self._calls, self.load)
        with suppress(EOFError):
            while True:
                self._answer(self._calls, self._calls.receive())
        atexit._run_exitfuncs()  # the host has hung up between calls, and waits a moment for these

    def ask(self, channel: _Channel, service: str, args: dict[str, Any]) -> Any:
        """Before the host replies, it may call this plugin again, as a child turn does."""
        channel.send(wire.frame(wire.ServiceRequest(service, args)))
        while isinstance(reply := self._receive(channel), wire.Call):
            self._answer(channel, reply)
        if reply.error is not None:
            raise ToolError(reply.error)
        return channel.mirror.apply(reply.value, Message) if service == "messages" else reply.value

    def _answer(self, channel: _Channel, message: wire.Load | wire.Call) -> None:
        call = _Call(self, channel, message.facts if isinstance(message, wire.Call) else Facts())
        outer, channel.turn = channel.turn, call.turn
        channel.depth += 1
        try:
            value = self._invoke(message, call) if isinstance(message, wire.Call) else self._import(call)
            answer = wire.frame(wire.Done(_encoded(value)))
        except BaseException as error:
            answer = wire.frame(_failure(error, refusals.explained(error, self.load.bounds, self.load.plugin_id)))
        if os.getpid() != self._pid:
            os._exit(0)  # the plugin forked, and this is its child
        with call.turn:
            channel.depth -= 1
            call.has_ended = True
            channel.send(answer)
            channel.turn = outer

    def _import(self, call: _Call) -> Registration:
        load = self.load
        os.environ.update(load.environment)
        os.chdir(load.cwd)
        sys.executable = load.python or sys.executable
        enter(load.bounds, self._supervisor)
        refusals.announce_early(load.bounds, load.plugin_id, call.ask)
        carriers = import_entries(load)
        if not load.is_checked:
            check_hooks(carriers, in_process=False)
        self._plugin = PluginCode(carriers, call.ctx(), Awaiter(), in_process=False, rewrites=load.rewrites)
        if self._events:  # only now, since a thread that was started earlier would not be confined
            threading.Thread(target=self._serve_events, args=[self._events], name="run events", daemon=True).start()
        return self._plugin.registration

    def _invoke(self, message: wire.Call, call: _Call) -> object:
        kind, key, args = message.kind, message.key, message.args
        if kind == "hook" and "request" in args and args["request"]["messages"]:
            args = {"request": call.channel.mirror.restored(args["request"])}
        else:
            args = self._plugin.revive(kind, key, args)
        value = self._plugin.invoke(kind, key, args, call.ctx, emit=call.emit if kind == "model" else None)
        if late := self._plugin.late_tools():
            call.ask("late_tools", {"tools": late})
        return value

    def _serve_events(self, channel: _Channel) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._answer(channel, channel.receive())

    def _receive(self, channel: _Channel) -> Any:
        try:
            return channel.receive()
        except EOFError:
            if channel is self._calls:
                os._exit(0)
            raise


def _encoded(value: object) -> msgspec.Raw:
    """JSON would turn bytes into base64, which the host would take for the text."""
    parts = msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else (value,)
    if any(isinstance(part, (bytes, bytearray)) for part in parts):
        raise ContractError("It gave bytes where text belongs. Decode them.")
    return msgspec.Raw(wire.encode(value))


def _failure(error: BaseException, reason: str) -> wire.Failed:
    if isinstance(error, ToolError):
        return wire.Failed("tool", well_formed(str(error) + reason))
    if isinstance(error, ModelError):
        return wire.Failed(error.kind, well_formed(str(error) + reason), retry_after=error.retry_after)
    import traceback

    frames, ours = error.__traceback__, (__package__, "importlib")
    while frames and frames.tb_frame.f_globals.get("__package__") in ours:  # its author knows nothing of these
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames))
    summary = str(error) if isinstance(error, ContractError) else f"{type(error).__name__}: {error}"
    return wire.Failed("crash", well_formed(summary[:_MAX_TEXT] + reason), well_formed(trace[-_MAX_TEXT:]))
