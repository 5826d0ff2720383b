"""The Node process of one plugin. It is the worker's child, so it has the worker's bounds and dies with it."""

import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec

_CHILD_TURNS = ("complete", "run_command")
"""The requests that need a call of the host's to be under way, whose turn they belong to."""


class ExtensionError(Exception):
    """What the JavaScript threw. Its stack is a note, which shows with the traceback."""

    def __init__(self, message: str, stack: str | None = None) -> None:
        super().__init__(message)
        self.add_note(stack or "")


class Node:
    """A Node process, spoken to in lines of JSON. `serve(name, args)` answers what it asks, at any time."""

    def __init__(self, serve: Callable[[str, list[Any]], Any], home: Path, cwd: Path | None = None) -> None:
        self._serve = serve
        self._ids = count()
        self._inbox: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
        self._results: dict[int, dict[str, Any]] = {}
        self._child_turns = deque[dict[str, Any]]()
        """They run one at a time, and one that is asked for between calls waits for the next."""
        self._is_in_child_turn = False
        self._withdrawn = set[int]()
        self._serving: int | None = None
        self._withdrawing = threading.Lock()
        self._depth = 0
        self._idle = threading.RLock()
        self.is_alive = True
        (calls, ours), (replies, our_replies), (incoming, outgoing) = os.pipe(), os.pipe(), os.pipe()
        theirs = (calls, replies, outgoing)
        self._process = subprocess.Popen(
            ["node", "--no-warnings", str(Path(__file__).with_name("host.mjs")), *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            pass_fds=theirs,
            cwd=cwd,
            env=_environment(home),
        )
        for descriptor in theirs:
            os.close(descriptor)
        self._calls, self._replies = _Pipe(ours), _Pipe(our_replies)
        threading.Thread(target=self._read, args=[incoming], name="node", daemon=True).start()

    def call(self, method: str, *args: object) -> Any:
        """Serving a request may lead to a further call, as when a child turn's tool call meets this plugin's guard."""
        id = next(self._ids)
        with self._idle:
            self._depth += 1
        try:
            self._send({"id": id, "method": method, "args": args})
            while id not in self._results:
                if not self.is_alive:
                    raise ExtensionError(f"Node exited with status {self._process.wait()}.")
                if self._child_turns and not self._is_in_child_turn:
                    self._run_child_turn()
                else:
                    self._take(self._inbox.get())
        finally:
            with self._idle:
                while self._depth == 1 and not self._inbox.empty():
                    self._take(self._inbox.get())
                self._depth -= 1
        if "error" in (result := self._results.pop(id)):
            raise ExtensionError(result["error"], result.get("stack"))
        return result.get("value")

    def close(self) -> None:
        self.is_alive = False
        self._process.kill()
        self._process.wait()
        self._calls.close()
        self._replies.close()

    def _read(self, descriptor: int) -> None:
        with open(descriptor, "rb") as lines, suppress(msgspec.DecodeError):
            for line in lines:
                message = msgspec.json.decode(line)
                if "withdraw" in message:
                    self._withdraw(message["withdraw"])
                else:
                    self._arrive(message)
        self._arrive(None)

    def _withdraw(self, id: int) -> None:
        """The thread that serves a question waits for the person. The host may not have opened it yet."""
        self._withdrawn.add(id)
        while True:
            with self._withdrawing:
                if self._serving != id:
                    return
                with suppress(Exception):
                    self._serve("withdraw", [])
            time.sleep(0.02)

    def _arrive(self, message: dict[str, Any] | None) -> None:
        with self._idle:
            (self._inbox.put if self._depth else self._take)(message)

    def _take(self, message: dict[str, Any] | None) -> None:
        if message is None:
            self.close()
        elif "ask" not in message:
            self._results[message["id"]] = message
        elif message["ask"] in _CHILD_TURNS:
            self._child_turns.append(message)
        else:
            self._answer(message)

    def _run_child_turn(self) -> None:
        self._is_in_child_turn = True
        try:
            self._answer(self._child_turns.popleft())
        finally:
            self._is_in_child_turn = False

    def _answer(self, request: dict[str, Any]) -> None:
        outer, self._serving = self._serving, (id := request.get("id"))
        try:
            reply = {"value": None if id in self._withdrawn else self._serve(request["ask"], request["args"])}
        except Exception as error:  # the arguments may have any shape, and Node must get its answer
            reply = {"error": str(error)}
        with self._withdrawing:
            self._serving = outer
        self._send(reply | {"id": id}, blocking=id is None)

    def _send(self, message: dict[str, Any], *, blocking: bool = False) -> None:
        """The reply to a question that Node blocks on has a pipe to itself."""
        (self._replies if blocking else self._calls).send(msgspec.json.encode(message) + b"\n")


class _Pipe:
    """A pipe on which sending never waits: Node reads nothing while it waits for an answer from the sender."""

    def __init__(self, descriptor: int) -> None:
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        self.send = self._lines.put
        threading.Thread(target=self._write, args=[descriptor], name="to node", daemon=True).start()

    def close(self) -> None:
        self.send(b"")

    def _write(self, descriptor: int) -> None:
        with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
            for line in iter(self._lines.get, b""):
                pipe.write(line)
                pipe.flush()


def _environment(home: Path) -> dict[str, str]:
    """Extensions keep their files in `~/.pi`, so their home is the plugin's data folder."""
    cache, root = os.environ["HARNESS_PI_CACHE"], os.environ["HARNESS_PLUGIN_ROOT"]
    (agent := home / ".pi/agent").mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):  # jiti keeps what it has compiled in the temporary folder
        os.symlink(cache, f"{os.environ['TMPDIR']}/jiti")
    return {
        "GIT_CONFIG_GLOBAL": os.path.expanduser("~/.gitconfig"),
        **os.environ,
        "HOME": str(home),
        "PI_CODING_AGENT_DIR": str(agent),
        "PATH": f"{Path(__file__).parent}/bin:{os.environ['PATH']}",
        "PI_OFFLINE": "1",
        "JITI_RESPECT_TMPDIR_ENV": "1",
        "NODE_PATH": f"{root}/.harness-deps/node_modules",
        "NODE_COMPILE_CACHE": cache,
        "NODE_USE_ENV_PROXY": "",  # `pi.mjs` turns to the proxy when it is needed
    }
