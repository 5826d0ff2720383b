"""A worker's life: it confines itself, imports its plugin's entry points, and answers the host's calls."""

import os
import re
import select
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from harness_core.worker import wire
from harness_core.worker.awaiting import Awaiter
from harness_core.worker.confine import refusals
from harness_core.worker.confine.entering import enter
from harness_core.worker.contract import ContractError, carrier_of
from harness_core.worker.loaded import PluginCode
from harness_core.worker.mirror import Mirror
from harness_core.worker.wire import Load
from hookspecs import Context, Message, ModelError, ToolError
from hookspecs.context import Facts
from hookspecs.text import well_formed

_MAX_TEXT = 100_000
"""Of a failure. The host cuts it shorter once it has taken secrets out, so that no half of one stays."""


class Worker:
    """The process of one third-party plugin, which answers the host's calls one at a time."""

    def __init__(self, channel: socket.socket, supervisor: int) -> None:
        self._channel = channel
        self._supervisor = supervisor
        self._input = channel.makefile("rb")
        self._poll = select.poll()
        self._poll.register(channel, select.POLLIN)
        self._pid = os.getpid()
        self._turn = threading.RLock()  # a plugin's threads take turns at asking
        self._depth = 0
        self._mirror = Mirror()
        os.register_at_fork(after_in_child=self._leave_channel)
        load = self._receive()
        assert isinstance(load, wire.Load)
        self._load = load
        self._data_dir = Path(load.data_dir)

    def run(self) -> None:
        self._answer(self._import)
        while True:
            self._serve(self._receive())

    def _import(self) -> object:
        os.environ.update(self._load.environment)
        os.chdir(self._load.cwd)
        enter(self._load.bounds, self._supervisor)
        refusals.announce_early(self._load.bounds, self._load.plugin_id, self._ask)
        self._plugin = PluginCode(import_entries(self._load), self._context(Facts()), Awaiter(), in_process=False)
        return self._plugin.registration

    def _serve(self, call: wire.Call) -> None:
        def invoke() -> object:
            if call.kind == "hook" and "request" in call.args and call.args["request"]["messages"]:
                args = {"request": self._mirror.restored(call.args["request"])}
            else:
                args = self._plugin.revive(call.kind, call.key, call.args)
            emit = self._emit if call.kind == "model" else None
            return self._plugin.invoke(call.kind, call.key, args, self._context(call.facts), emit=emit)

        self._answer(invoke)

    def _answer(self, work: Callable[[], object]) -> None:
        self._depth += 1
        try:
            answer = wire.frame(wire.Done(msgspec.Raw(wire.encode(work()))))
        except BaseException as error:
            answer = wire.frame(_failure(error, refusals.explained(error, self._load.bounds, self._load.plugin_id)))
        if os.getpid() != self._pid:
            os._exit(0)  # the plugin forked, and this is its child
        with self._turn:
            self._depth -= 1
            self._channel.sendall(answer)

    def _ask(self, service: str, args: dict[str, Any]) -> Any:
        with self._turn:
            if not self._depth:
                raise RuntimeError("ctx was used after its call had ended.")
            self._channel.sendall(wire.frame(wire.ServiceRequest(service, args)))
            while isinstance(reply := self._receive(), wire.Call):
                self._serve(reply)
            if reply.error is not None:
                raise ToolError(reply.error)
            return self._mirror.apply(reply.value, Message) if service == "messages" else reply.value

    def _emit(self, chunk: object) -> None:
        with self._turn:
            self._channel.sendall(wire.frame(wire.Piece(msgspec.Raw(wire.encode(chunk)))))

    def _context(self, facts: Facts) -> Context:
        return Context(self._load.settings, self._data_dir, facts, self._ask)

    def _receive(self) -> Any:
        wire.ready_soon(self._poll)
        if len(header := self._input.read(wire.HEADER)) < wire.HEADER:
            os._exit(0)
        return wire.to_worker.decode(self._input.read(int.from_bytes(header)))

    def _leave_channel(self) -> None:
        """A forked child must not hold the channel open, or the host would miss this process's death."""
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self._channel.fileno(), inheritable=False)


def _failure(error: BaseException, reason: str) -> wire.Failed:
    import traceback

    def clean(text: str) -> str:
        return well_formed(text)

    if isinstance(error, ToolError):
        return wire.Failed("tool", clean(str(error) + reason))
    if isinstance(error, ModelError):
        return wire.Failed(error.kind, clean(str(error) + reason), retry_after=error.retry_after)
    summary = str(error) if isinstance(error, ContractError) else f"{type(error).__name__}: {error}"
    return wire.Failed(
        "crash", clean(summary[:_MAX_TEXT] + reason), clean("".join(traceback.format_exception(error))[-_MAX_TEXT:])
    )


def import_entries(load: Load) -> list[object]:
    """What carries the plugin's hooks."""
    for top in (re.split("[.:]", entry)[0] for entry in load.entries):
        if find_spec(top):  # importing it would give the other module, and so no hooks
            raise ContractError(f"Python already has a module {top!r}. Give the plugin's module another name.")
    sys.path += load.import_paths
    sys.meta_path.append(_OwnMetadata(load.plugin_id, load.version))
    return [carrier_of(_resolve(entry), load.entry_arguments) for entry in load.entries]


def _resolve(entry: str) -> object:
    module, _, attribute = entry.partition(":")
    return reduce(getattr, filter(None, attribute.split(".")), import_module(module))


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
