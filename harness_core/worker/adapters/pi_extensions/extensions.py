"""A plugin's extensions while they run: their Node process, and the session that it has been told of."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from hookspecs import Context
from hookspecs.context import Facts

from .entries import Patches
from .node import Node
from .session import Requests
from .shapes import Json


class Extensions:
    """A plugin's loaded extensions, whose Node process is started again if it has died.

    `registered` is what the extensions have: `events`, `hooks`, `tools`, `commands`, `providers` and `routers`.
    """

    def __init__(self, extensions: list[str], hooks: str | None, probes: bool) -> None:
        root, self._home = Path(os.environ["HARNESS_PLUGIN_ROOT"]), Path(os.environ["HARNESS_PLUGIN_DATA"])
        self._paths = [str(root / path) for path in extensions], [str(root / hooks)] if hooks else []
        self._nowhere = Context({}, self._home, Facts(), lambda service, args: {} if service == "state.get" else [])
        self._has_started = False
        self._depth = 0
        self.requests = Requests(self._nowhere)
        self._node = self._loaded(self.requests)
        self.registered: Json = self._node.call("describe")
        if probes:
            self.registered = self._probed()

    @contextmanager
    def entered(self, ctx: Context, reason: str = "resume") -> Iterator[None]:
        """Wrap each hook, tool and command. Whichever comes first in a session fires `session_start`."""
        outer, self.requests.ctx = self.requests.ctx, ctx
        self._depth += 1
        try:
            self._begin(ctx, reason)
            yield
            if self.requests.wants_reload and self._depth == 1:
                self._reload(ctx)
        finally:
            self._depth -= 1
            if self._depth:
                self.requests.ctx = outer

    def call(self, method: str, *args: object) -> Any:
        return self._node.call(method, *args)

    def emit(self, type: str, /, *, guards: bool = False, **fields: Any) -> Any:
        """Fire an event. What a handler throws is shown or, if the event `guards`, raised."""
        outcome = self.call("emit", {"type": type, **fields}, guards)
        for error in outcome["errors"]:
            self.requests.ctx.log(error.get("stack") or error["error"])
            self.requests.notify(f"Its {error['event']} handler failed: {error['error']}", "error")
        return outcome.get("result")

    def _begin(self, ctx: Context, reason: str) -> None:
        if not self._node.is_alive:
            self._node, self._has_started = self._loaded(self.requests), False
        self.call("enter", ctx.interactive, bool(ctx.settings.get("screens")), _flags(ctx))
        if ctx.session_id and not self._has_started:
            self._has_started = True
            self.emit("session_start", reason=reason)

    def _reload(self, ctx: Context) -> None:
        self.requests.wants_reload = False
        self.emit("session_shutdown", reason="reload")
        self._node.close()
        self._begin(ctx, "reload")

    def _loaded(self, requests: Requests, cwd: Path | None = None) -> Node:
        requests.patches = Patches()
        node = Node(requests, self._home, cwd)
        try:
            node.call("load", *self._paths)
        except BaseException:
            node.close()
            raise
        return node

    def _probed(self) -> Json:
        """A turn's tools are fixed before its session starts, so an empty session shows those that come with one."""
        note = Path(os.environ["HARNESS_PI_CACHE"], "probe.json")
        with suppress(OSError, ValueError):
            if (known := json.loads(note.read_bytes()))[0] == self.registered:
                return dict(known[1])
        with closing(self._loaded(Requests(self._nowhere), Path(os.environ["TMPDIR"]))) as node:
            found: Json = node.call("probe")
        note.write_text(json.dumps([self.registered, found]))
        return found


def _flags(ctx: Context) -> Json:
    named = (str(flag).removeprefix("--").partition("=") for flag in ctx.settings.get("flags") or ())
    given = {name: value for name, value in ctx.settings.items() if isinstance(value, bool | str)}
    return {name: value if has_value else True for name, has_value, value in named} | given
