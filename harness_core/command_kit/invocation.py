"""What every subcommand is given."""

import os
import signal
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from harness_core.command_kit.output import print_json, say
from harness_core.errors import HarnessError, Refused

if TYPE_CHECKING:
    from harness_core.api.harness import Harness


class Invocation:
    """One use of the `harness` command: its global options, and the harness or the session that it talks to."""

    data: str | None = None
    state: str | None = None
    debug = False

    @property
    def in_session(self) -> bool:
        """Whether this runs in an agent's shell, and has not been pointed at another home."""
        same_home = os.environ.get("HARNESS_SESSION_HOME") == os.environ.get("HARNESS_HOME", "")
        return same_home and self.state is None

    def ask_session(self, name: str, args: dict[str, Any] | None = None) -> Any:
        path, token = (os.environ.get(f"HARNESS_SESSION_{part}", "") for part in ("SOCKET", "TOKEN"))
        return ask_session(path, token, name, {key: value for key, value in (args or {}).items() if value is not None})

    def call_tool(self, name: str, args: dict[str, Any], as_json: bool = False) -> None:
        """In an agent's shell: call one of the turn's tools, through the gate, and print what the model would read."""
        result = self.ask_session(name, args)
        if as_json:
            print_json(result)
        if result["isError"]:
            raise HarnessError(result["text"])
        if not as_json:
            say(result["text"])

    @cached_property
    def harness(self) -> Harness:
        return self.open()

    def open(self, **options: Any) -> Harness:
        """Make `harness` with these options."""
        if self.in_session:
            raise Refused(
                "This command is for a person, and does not work from an agent's shell.",
                "Here you can use: harness wiki list|show|search|save, harness memory list|search|save|block, "
                "harness history search, harness apps list|show|call, harness plugins list",
            )
        from harness_core.api.harness import Harness

        self.harness = Harness(self.data, self.state, **options)
        return self.harness

    def close(self) -> None:
        if "harness" in vars(self):
            self.harness.close()


def ask_session(path: str, token: str, name: str, args: dict[str, Any]) -> Any:
    """Have the session call a tool or give a listing. The other end is the socket that it gives to its shell."""
    import socket  # slow to import, and most commands open none

    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            connection.sendall(msgspec.json.encode({"token": token, "name": name, "args": args}) + b"\n")
            with connection.makefile("rb") as replies:
                reply = msgspec.json.decode(replies.readline())
    except (OSError, msgspec.DecodeError) as error:
        raise HarnessError(f"The session that started this shell does not answer: {error}.") from error
    if "error" in reply:
        raise HarnessError(reply["error"])
    return reply["result"]


def clean_up_on_signals() -> None:
    """From here on, being told to end or losing the terminal acts as Ctrl-C does. `nohup` still holds."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
