"""`ctx`: where a plugin is being called, and what it may ask of the host."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

import msgspec

from hookspecs.frozen import Frozen
from hookspecs.messages import Image, Message, ToolResult, Usage
from hookspecs.payloads import Caller, SessionInfo

Delivery = Literal["steer", "follow_up", "next_turn"]


class Facts(Frozen, frozen=True):
    """What the host tells a plugin with every call."""

    caller: Caller = Caller()
    cwd: str | None = None
    session_id: str | None = None
    run_id: str | None = None
    interactive: bool = False
    usage: Usage = Usage()


class Hooks:
    """Each attribute calls the hook of that name."""

    def __init__(self, ask: Callable[[str, dict[str, Any]], Any]) -> None:
        self._ask = ask

    def __getattr__(self, hook: str) -> Callable[..., list[Any]]:
        if hook.startswith("_"):
            raise AttributeError(hook)

        def call(*positional: object, **named: object) -> list[Any]:
            args = msgspec.json.encode({"hook": hook, "positional": positional, "named": named})
            return list(self._ask("hooks", msgspec.json.decode(args)))

        return call


class Context[Deps = Any]:
    """Any hook, tool or command gets this by taking an argument named `ctx`. It lasts for that one call.

    Its methods are never awaited. `session` and the members after it need `[permissions] session`. With that, a thread
    may keep `ctx` while the session is open, though it cannot ask questions or use `call`, `run` or `hooks`.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        data_dir: Path,
        facts: Facts,
        ask: Callable[[str, dict[str, Any]], Any],
        deps: object = None,
    ) -> None:
        self.settings = settings
        """The settings that `harness.toml` declares, with the person's values."""
        self.caller = facts.caller
        """Whom the turn is for."""
        self.session_id = facts.session_id
        """None outside a session, as in an event hook."""
        self.run_id = facts.run_id
        """None outside a run. A child turn has its own."""
        self.interactive = facts.interactive
        """Whether a person is there to answer."""
        self.usage = facts.usage
        """What the turn has consumed so far, with all its child turns."""
        self.deps = cast("Deps", deps)
        """The `deps` of `sessions.run`, typed as `Context[Deps]`. Only the application's own code gets it."""
        self._data_dir = data_dir
        self._cwd = facts.cwd
        self._ask = ask
        self._state: dict[str, Any] | None = None
        self._saved_state: dict[str, msgspec.Raw] = {}

    @property
    def data_dir(self) -> Path:
        """A folder of the plugin's own, which outlives updates."""
        self._data_dir.mkdir(parents=True, exist_ok=True)
        return self._data_dir

    @property
    def cwd(self) -> Path:
        """The session's working folder; `data_dir` outside a session."""
        return Path(self._cwd) if self._cwd else self.data_dir

    @property
    def messages(self) -> list[Message]:
        """The conversation as it is stored; in a child turn, the child's. Needs `[permissions] conversation`."""
        return list(self._ask("messages", {}))

    @property
    def hooks(self) -> Hooks:
        """`ctx.hooks.NAME(…)` calls a hook from `register_hooks`, with JSON, and gives the results that aren't None."""
        return Hooks(self._ask_nesting)

    @property
    def state(self) -> dict[str, Any]:
        """JSON for this plugin and session. Change it in place; it is saved when the call ends."""
        if self._state is None:
            self._state = self._ask("state.get", {})
            self._saved_state = _by_key(self._state)
        return self._state

    @state.setter
    def state(self, value: Mapping[str, Any]) -> None:
        kept, value = self.state, dict(value)
        kept.clear()
        kept.update(value)

    def save_state(self) -> None:
        """Save `state` now, without waiting for the call to end."""
        saved = self._saved_state
        if self._state is not None and list((state := _by_key(self._state)).items()) != list(saved.items()):
            # Only what has changed, since a thread or `run_event` may have saved other keys meanwhile.
            changed = {key: msgspec.json.decode(value) for key, value in state.items() if value != saved.get(key)}
            self._ask("state.update", {"changed": changed, "before": list(saved), "after": list(state)})
            self._saved_state = state

    def log(self, message: object) -> None:
        """Add a line to the log that `harness plugins logs` prints."""
        self._ask("log", {"message": str(message)})

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Say how a long call is going."""
        self._ask("progress", {"message": message, "fraction": fraction})

    def notify(self, message: str, level: str = "info") -> None:
        """Show the person a message; `level` is "info", "warning" or "error"."""
        self._ask("notify", {"message": message, "level": level})

    def set_status(self, text: str | None) -> None:
        """Set this plugin's part of the status line, or clear it."""
        self._ask("set_status", {"text": text})

    def set_widget(self, lines: str | Sequence[str] | None) -> None:
        """Keep some lines in view above the input, or clear them."""
        self._ask("set_widget", {"lines": lines.splitlines() if isinstance(lines, str) else list(lines or ())})

    def select(self, title: str, options: Sequence[str], *, timeout: float | None = None) -> str | None:
        """Have the person pick one option. None when nobody answers, or not within `timeout` seconds."""
        return self._question("select", title, options=list(options), timeout=timeout)

    def confirm(self, title: str, detail: str = "", *, timeout: float | None = None) -> bool:
        """Ask yes or no. False when nobody answers."""
        return self._question("confirm", title, detail=detail, timeout=timeout) == "yes"

    def input(self, title: str, default: str | None = None, *, timeout: float | None = None) -> str | None:
        """Ask for a line of text. None when nobody answers."""
        return self._question("input", title, default=default, timeout=timeout)

    def editor(self, title: str, text: str = "") -> str | None:
        """Have the person edit a longer text. None when nobody answers."""
        return self._question("editor", title, default=text)

    def call(self, connection: str, tool: str, args: Mapping[str, Any] | None = None) -> ToolResult:
        """Call a tool of a connected app that `[permissions] connections` names."""
        result = self._ask("call", {"connection": connection, "tool": tool, "args": dict(args or {})})
        return msgspec.convert(result, ToolResult)

    def run(
        self, prompt: str, *, system: str | None = None, tools: Sequence[str] | None = None, model: str | None = None
    ) -> str:
        """Delegate to a child turn, under this turn's gate, guards and budget, and return its answer.

        Needs `[permissions] model`.
        """
        tools = None if tools is None else list(tools)
        return str(self._ask_nesting("run", {"prompt": prompt, "system": system, "tools": tools, "model": model}))

    @property
    def session(self) -> SessionInfo:
        """The session's title, model, mode, tools and size, as they are now."""
        return msgspec.convert(self._ask("session", {}), SessionInfo)

    def send(self, text: str, *, images: Sequence[Image] = (), deliver: Delivery = "steer") -> None:
        """Tell the model something, in this plugin's name. It is never a command, or the person's word.

        "steer" goes with the running turn's next request, and "follow_up" waits until that turn is over. Both start a
        turn if none is running, which "next_turn" does not.
        """
        self._ask("send", {"text": text, "images": msgspec.to_builtins(images), "deliver": deliver})

    def set_tools(self, names: Sequence[str] | None) -> None:
        """While the session is open, offer only these tools, in child turns too. None offers all again."""
        self._ask("set_tools", {"names": names if names is None or isinstance(names, str) else list(names)})

    def set_model(self, model: str) -> None:
        """Use `PROVIDER:NAME` from the next request, and in later turns that name no model."""
        self._ask("set_model", {"model": model})

    def set_mode(self, mode: Literal["ask", "auto", "plan"]) -> None:
        """In this process, tighten the mode: "auto" to "ask", or either to "plan"."""
        self._ask("set_mode", {"mode": mode})

    def set_title(self, title: str) -> None:
        """Name the session."""
        self._ask("set_title", {"title": title})

    def compact(self, instructions: str = "") -> None:
        """Have the conversation compacted before the next request, or when the turn is done if that is sooner."""
        self._ask("compact", {"instructions": instructions})

    def fork(self, run_id: str | None = None, *, title: str | None = None, text: str = "") -> str:
        """Copy the session, whole or as it was before a run, add `text` to the copy, and return its id."""
        self.save_state()
        return str(self._ask("fork", {"run_id": run_id, "title": title, "text": text}))

    def end_turn(self, answer: str = "") -> None:
        """Once the current reply's calls are answered, end the turn with this answer, and ask the model no more.

        In `user_prompt`, it answers in the model's place, and the prompt stays out of the conversation.
        """
        self._ask("end_turn", {"answer": answer})

    def quit(self) -> None:
        """Ask the terminal to exit once the running turn is over. An application gets the event `quit.requested`."""
        self._ask("quit", {})

    def _question(self, kind: str, title: str, **fields: Any) -> str | None:
        answer: str | None = self._ask_nesting("question", {"kind": kind, "title": title, **fields})
        return answer

    def _ask_nesting(self, service: str, args: dict[str, Any]) -> Any:
        """Ask for what may call this plugin's own hooks meanwhile, which share its `state`."""
        self.save_state()
        try:
            return self._ask(service, args)
        finally:
            if self._state is not None and (saved := self._ask("state.get", {})) != self._state:
                self._state.clear()
                self._state.update(saved)
                self._saved_state = _by_key(saved)


def _by_key(state: dict[str, Any]) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(msgspec.json.encode(state), type=dict[str, msgspec.Raw])
