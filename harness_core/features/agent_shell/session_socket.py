"""The socket through which the `harness` command works from an agent's shell.

It knows only the tools and listings that features offer it. The method table is not behind it, so nothing can be
trusted, attached, accepted or approved here.
"""

import os
import socket
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.errors import HarnessError, Refused
from harness_core.host.features import FeatureHooks
from harness_core.sandbox import places
from harness_core.sandbox.credentials import is_same_secret
from harness_core.sandbox.relay import Acceptor
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots
from harness_core.worker.confine.bounds import remove_folder
from harness_core.worker.registration import ToolInfo
from hookspecs import ToolCall, ToolError

_MAX_REQUEST = 8 << 20
_AT_ONCE = 16
_READ_SECONDS = 10


class _Request(msgspec.Struct):
    token: str
    name: str
    args: dict[str, Any]


class SessionSocket:
    """One session's socket. It answers a line of JSON at a time, under the gate of the running turn."""

    def __init__(self, roots: Roots, running: RunningTurns, features: FeatureHooks, session_id: str) -> None:
        self.token = os.urandom(32).hex()
        self._running = running
        self._plugin_ids = set(features.shell_plugin())
        self._listings = {name: listing for each in features.shell_listings() for name, listing in each.items()}
        self._session_id = session_id
        self._one_call = threading.Lock()
        listener, self.path, self._exits = _listen(roots.state / "run")
        self._exits.callback(Acceptor(listener, self._serve, _AT_ONCE).close)

    def close(self) -> None:
        self._exits.close()

    def _serve(self, connection: socket.socket) -> None:
        connection.settimeout(_READ_SECONDS)
        with connection.makefile("rb") as lines:
            connection.sendall(msgspec.json.encode(self._reply(lines.readline(_MAX_REQUEST))) + b"\n")

    def _reply(self, line: bytes) -> dict[str, Any]:
        try:
            request = msgspec.json.decode(line, type=_Request)
            if not is_same_secret(request.token, self.token):
                raise Refused("That is not this session's token.")
            with self._one_call:
                if (turn := self._running.in_session(self._session_id)) is None:
                    raise Refused("The session is between turns, so there is no gate to ask.")
                return {"result": self._answer(turn, ToolCall(f"shell_{new_id()}", request.name, request.args))}
        except msgspec.DecodeError, UnicodeError, RecursionError:
            return {"error": f"A request is one line of JSON, of at most {_MAX_REQUEST >> 20} MiB."}
        except HarnessError as error:
            return {"error": str(error)}

    def _answer(self, turn: Turn, call: ToolCall) -> object:
        if listing := self._listings.get(call.name):
            self._pass_gate(turn, call.replace(args={}))
            return listing(turn)
        tool = turn.pipeline.tools.get(call.name)
        if tool is None or tool.owner.plugin.origin != "builtin" or tool.owner.plugin.id not in self._plugin_ids:
            raise Refused(f"This turn has no tool {call.name[:100]!r} that its shell may call.")
        [message] = turn.pipeline.answer([call])
        return {"text": message.text, "isError": message.is_error}

    def _pass_gate(self, turn: Turn, call: ToolCall) -> None:
        """Raise unless the gate allows a listing. It is shown as a tool of the first plugin that the shell may call."""
        owner = next(loaded for loaded in turn.plugins.plugins if loaded.plugin.id == min(self._plugin_ids))
        if refusal := turn.pipeline.gate.judge(Tool(owner, ToolInfo(call.name, "", {}), False), call):
            raise Refused(f"The call was refused. {refusal.reason}")


def _listen(folder: Path) -> tuple[socket.socket, Path, ExitStack]:
    """A listening socket that is its owner's alone, its path, and what removes it.

    It lies in `folder` if it can. But a socket's path has room for only about 100 bytes, and some file systems hold no
    sockets, so the next choices are a new folder in `TMPDIR`, and one in `/tmp`.
    """
    failures = []
    for parent in (folder, Path(os.environ.get("TMPDIR") or "/tmp").absolute(), Path("/tmp")):
        try:
            with ExitStack() as exits:
                if parent is folder:
                    folder.mkdir(mode=0o700, exist_ok=True)
                    path = folder / f"{os.urandom(6).hex()}.sock"
                else:
                    own = places.new_private_folder(str(parent))
                    path = Path(own, "session.sock")
                    exits.callback(remove_folder, own)
                with socket.socket(socket.AF_UNIX) as listener:
                    listener.bind(str(path))
                    exits.callback(path.unlink, missing_ok=True)
                    path.chmod(0o600)
                    listener.listen(128)
                    return listener.dup(), path, exits.pop_all()
        except OSError as error:
            failures.append(f"in {parent}: {error}")
    raise ToolError(f"Cannot open the session's socket {'; '.join(failures)}.")
