"""`local:`, a model on this machine, served by llama.cpp from a process of its own."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from hookspecs import Chunk, Context, Host, ModelInfo, ModelRequest

if TYPE_CHECKING:
    from plugins_builtin.models.local.process import Server

DEFAULT = "unsloth/Qwen3.5-4B-GGUF"

_HELD = "local server"


class LocalModels:
    """A process's sessions share a model's server, and it ends when the last of them lets go of it."""

    def __init__(self) -> None:
        self._servers: WeakValueDictionary[tuple[int, str, int], Server] = WeakValueDictionary()
        self._locks: dict[int, threading.Lock] = {}

    def stream(self, request: ModelRequest, ctx: Context, host: Host) -> Iterator[Chunk]:
        from plugins_builtin.models.client import stream
        from plugins_builtin.models.local.process import Server

        key = _key(request.model, ctx)
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            server = self._servers.setdefault((os.getpid(), *key), Server(*key))
            if host.memo.get(_HELD) is not server:
                release(host)
                host.memo[_HELD] = server.hold()
        url = server.await_address(ctx, host)
        yield from stream(request.replace(account=request.account.replace(url=url, key=server.key)), ctx, host)

    def describe(self, model: str, ctx: Context) -> ModelInfo:
        source, window = _key(model, ctx)
        if (server := self._servers.get((os.getpid(), source, window))) and server.info:
            return server.info
        return ModelInfo(window, projector_of(Path(source)).exists() if source.startswith("/") else None)

    def models(self) -> list[ModelInfo]:
        return [ModelInfo(name="default")]


def release(host: Host) -> None:
    if server := host.memo.pop(_HELD, None):
        server.release()


def projector_of(model: Path) -> Path:
    """The file that lets a model see."""
    return model.with_name(f"mmproj-{model.name}")


def _key(model: str, ctx: Context) -> tuple[str, int]:
    """An absolute path or a Hugging Face name, and the size of the context."""
    if model.startswith(("/", ".", "~")) or (model.lower().endswith(".gguf") and ":" not in model):
        model = str(ctx.cwd / Path(model).expanduser())
    return DEFAULT if model == "default" else model, ctx.settings["local_context"]
