"""A worker's life: it confines itself, imports its plugin's entry points, and answers the host's calls."""

import atexit
import os
import re
import select
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from harness_core.worker import wire
from harness_core.worker.awaiting import Awaiter
from harness_core.worker.confine import refusals
from harness_core.worker.confine.entering import enter
from harness_core.worker.contract import ContractError, carrier_of, resolve
from harness_core.worker.hook_checks import check_hooks
from harness_core.worker.mirror import Mirror
from harness_core.worker.plugin_code import PluginCode
from hookspecs import Context, Message, ModelError, ToolError
from hookspecs.context import Facts
from hookspecs.text import well_formed

_MAX_TEXT = 100_000
"""Of a failure. The host cuts it shorter once it has taken secrets out, so that no half of one stays."""

_Ask = Callable[[str, dict[str, Any]], Any]


class _Channel:
    """One socket to the host, at which the plugin's threads take turns."""

    def __init__(self, channel: socket.socket) -> None:
        self.turn = threading.RLock()
        self.mirror = Mirror()
        self.depth = 0
        """How many calls are under way on it, one inside the other."""
        self._socket = channel
        self._input = open(channel.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._poll = select.poll()
        self._poll.register(channel, select.POLLIN)
        os.register_at_fork(after_in_child=self._leave)

    def send(self, frame: bytes) -> None:
        with self.turn:
            self._socket.sendall(frame)

    def receive(self, header: bytes = b"") -> Any:
        """`EOFError` once the host has hung up. `header` is given if it has been read."""
        if not header:
            wire.ready_soon(self._poll)
            header = self._input.read(wire.HEADER)
        if len(header) < wire.HEADER:
            raise EOFError("The session has ended.")
        return wire.to_worker.decode(self._input.read(int.from_bytes(header)))

    def _leave(self) -> None:
        """A forked child must not hold the channel open, or the host would miss this process's death."""
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self._socket.fileno(), inheritable=False)


class Worker:
    """The process of one third-party plugin, which answers the host's calls one at a time.

    With `[permissions] session` it gets two more channels: one for run events, and one for its own threads.
    """

    def __init__(self, channel: socket.socket, supervisor: int) -> None:
        self._supervisor = supervisor
        self._pid = os.getpid()
        header, descriptors, _, _ = socket.recv_fds(channel, wire.HEADER, 2)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self._calls = _Channel(channel)
        sides = (_Channel(socket.socket(fileno=descriptor)) for descriptor in descriptors)
        self._events, self._threads = next(sides, None), next(sides, None)
        load = self._receive(self._calls, header)
        assert isinstance(load, wire.Load)
        self._load = load
        self._data_dir = Path(load.data_dir)

    def run(self) -> None:
        self._answer(self._calls, self._import)
        with suppress(EOFError):
            while True:
                self._serve(self._calls, self._calls.receive())
        atexit._run_exitfuncs()  # the host has hung up between calls, and waits a moment for these

    def _import(self, ask: _Ask) -> object:
        os.environ.update(self._load.environment)
        os.chdir(self._load.cwd)
        sys.executable = self._load.python or sys.executable
        enter(self._load.bounds, self._supervisor)
        refusals.announce_early(self._load.bounds, self._load.plugin_id, ask)
        ctx = Context(self._load.settings, self._data_dir, Facts(), ask)
        carriers = _import_entries(self._load)
        if not self._load.is_checked:
            check_hooks(carriers, in_process=False)
        self._plugin = PluginCode(carriers, ctx, Awaiter(), in_process=False)
        if self._events:  # only now, since a thread that was started earlier would not be confined
            threading.Thread(target=self._hear, args=[self._events], name="run events", daemon=True).start()
        return self._plugin.registration

    def _hear(self, channel: _Channel) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._serve(channel, channel.receive())

    def _serve(self, channel: _Channel, call: wire.Call) -> None:
        def emit(chunk: object) -> None:
            channel.send(wire.frame(wire.Piece(msgspec.Raw(wire.encode(chunk)))))

        def invoke(ask: _Ask) -> object:
            if call.kind == "hook" and "request" in call.args and call.args["request"]["messages"]:
                args = {"request": channel.mirror.restored(call.args["request"], copy=self._load.rewrites)}
            else:
                args = self._plugin.revive(call.kind, call.key, call.args)
            ctx = Context(self._load.settings, self._data_dir, call.facts, ask)
            value = self._plugin.invoke(call.kind, call.key, args, ctx, emit=emit if call.kind == "model" else None)
            if late := self._plugin.late_tools():
                ask("late_tools", {"tools": late})
            return value

        self._answer(channel, invoke)

    def _answer(self, channel: _Channel, work: Callable[[_Ask], object]) -> None:
        """Do one call's work. What a thread asks once that has ended goes by the threads' channel, if there is one."""
        has_ended = False

        def ask(service: str, args: dict[str, Any]) -> Any:
            if not (has_ended and self._threads):
                with channel.turn:
                    if channel.depth and not (has_ended and self._threads):
                        return self._ask(channel, service, args)
            if self._threads is None:
                raise RuntimeError("ctx was used after its call had ended.")
            with self._threads.turn:
                return self._ask(self._threads, service, args)

        channel.depth += 1
        try:
            answer = wire.frame(wire.Done(msgspec.Raw(wire.encode(work(ask)))))
        except BaseException as error:
            answer = wire.frame(_failure(error, refusals.explained(error, self._load.bounds, self._load.plugin_id)))
        if os.getpid() != self._pid:
            os._exit(0)  # the plugin forked, and this is its child
        with channel.turn:
            channel.depth -= 1
            has_ended = True
            channel.send(answer)

    def _ask(self, channel: _Channel, service: str, args: dict[str, Any]) -> Any:
        channel.send(wire.frame(wire.ServiceRequest(service, args)))
        while isinstance(reply := self._receive(channel), wire.Call):
            self._serve(channel, reply)
        if reply.error is not None:
            raise ToolError(reply.error)
        return channel.mirror.apply(reply.value, Message) if service == "messages" else reply.value

    def _receive(self, channel: _Channel, header: bytes = b"") -> Any:
        try:
            return channel.receive(header)
        except EOFError:
            if channel is self._calls:
                os._exit(0)
            raise


def _failure(error: BaseException, reason: str) -> wire.Failed:
    if isinstance(error, ToolError):
        return wire.Failed("tool", well_formed(str(error) + reason))
    if isinstance(error, ModelError):
        return wire.Failed(error.kind, well_formed(str(error) + reason), retry_after=error.retry_after)
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:  # its author knows nothing of ours
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames))
    summary = str(error) if isinstance(error, ContractError) else f"{type(error).__name__}: {error}"
    return wire.Failed("crash", well_formed(summary[:_MAX_TEXT] + reason), well_formed(trace[-_MAX_TEXT:]))


def _import_entries(load: wire.Load) -> list[object]:
    """What carries the plugin's hooks."""
    for top in (re.split("[.:]", entry)[0] for entry in load.entries):
        if find_spec(top):  # importing it would give the other module, and so no hooks
            raise ContractError(f"Python already has a module {top!r}. Give the plugin's module another name.")
    sys.path += load.import_paths
    sys.meta_path.append(_OwnMetadata(load.plugin_id, load.version))
    return [carrier_of(resolve(entry), load.entry_arguments) for entry in load.entries]


class _OwnMetadata:
    """Answers `importlib.metadata.version(NAME)` for a plugin that came as source, and so has no `.dist-info`."""

    def __init__(self, plugin_id: str, version: str) -> None:
        self._id = plugin_id
        self._text = f"Name: {plugin_id}\nVersion: {version or 0}\n"

    def find_spec(self, *args: object) -> None:
        return None

    def find_distributions(self, context: Any) -> Iterator[object]:
        from importlib.metadata import Distribution

        text = self._text

        class Own(Distribution):
            def read_text(self, filename: str) -> str | None:
                return text if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        if re.sub(r"[-_.]+", "-", context.name or "").lower() == self._id:
            yield Own()
