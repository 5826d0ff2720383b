"""What extensions ask of Pi, done with `ctx`. Each public method of `Requests` is one thing that `host.mjs` may ask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from hookspecs import Context, ToolError, UserMessage

from . import command, entries
from .shapes import Json, images_of, plain, text_of, their_model, their_name

_KEYS = {"Enter": "\r", "Down": "\x1b[B", "Up": "\x1b[A", "Space": " ", "Tab": "\t", "Escape": "\x1b"}
_TYPE = "Type…"
_CALLS = {"log", "call", "compact", "quit"}
"""The members of `ctx` that are called as they are."""


class Requests:
    """Answers what extensions ask. `ctx` is that of the call under way or, between calls, of the last one."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.patches = entries.Patches()
        self.system = ""
        self.tool_listeners: list[Callable[[list[Json]], None]] = []
        self.is_completing = False
        self.has_answered = False
        """Whether the last reply called no tool, so that steering would cost another request."""
        self.wants_reload = False
        self._is_idle = False
        self._sent: list[str] | None = None
        self._follows_up: str | None = None
        """The run after which a message of its own is waiting."""
        self._statuses: dict[str, str] = {}
        self._widgets: dict[str, list[str]] = {}

    def __call__(self, name: str, args: list[Any]) -> Any:
        if name in _CALLS:
            return msgspec.to_builtins(getattr(self.ctx, name)(*args))
        return getattr(self, name)(*args)

    @contextmanager
    def collecting(self) -> Iterator[list[str]]:
        """Gather the messages that would start a turn, where a hook's result can send them at once."""
        outer, self._sent = self._sent, []
        try:
            yield self._sent
        finally:
            self._sent = outer

    @contextmanager
    def idling(self) -> Iterator[None]:
        """A command runs in a turn here, but while Pi's agent is idle."""
        outer, self._is_idle = self._is_idle, True
        try:
            yield
        finally:
            self._is_idle = outer

    # The person

    def display(self, message: Json) -> None:
        self.notify(text_of(message["content"]))

    def notify(self, message: object, level: str | None = None) -> None:
        text = "\n".join(line.rstrip() for line in plain(message).splitlines()).strip("\n")
        self.ctx.notify(text[:20_000], level if level in ("warning", "error") else "info")

    def status(self, key: str, text: object) -> None:
        self._statuses[key] = plain(text or "")
        self.ctx.set_status(" · ".join(filter(None, self._statuses.values()))[:2000] or None)

    def widget(self, key: str, lines: list[object] | None) -> None:
        self._widgets[key] = [plain(line)[:2000] for line in lines or ()]
        self.ctx.set_widget([line for each in self._widgets.values() for line in each][:50])

    def update(self, blocks: list[Json] | None) -> None:
        self.ctx.progress(plain(text_of(blocks))[-2000:])

    def select(self, title: str, options: list[str], seconds: float | None) -> str | None:
        shown = {plain(option): option for option in options}
        return shown.get(self.ctx.select(plain(title), list(shown), timeout=seconds or None) or "")

    def confirm(self, title: str, detail: str | None, seconds: float | None) -> bool:
        return self.ctx.confirm(plain(title), plain(detail or ""), timeout=seconds or None)

    def input(self, title: str, placeholder: str | None, seconds: float | None) -> str | None:
        return self.ctx.input(plain(f"{title} ({placeholder})" if placeholder else title), timeout=seconds or None)

    def withdraw(self) -> None:
        self.ctx._ask("question.withdraw", {})

    def press(self, lines: list[str]) -> str | None:
        """Show a screen as text, and have the person give it a key, or type."""
        screen = "\n".join(plain(line).rstrip() for line in lines).strip("\n")[:10_000]
        choice = self.ctx.select(screen, [*_KEYS, _TYPE])
        return (self.ctx.input("Text") or "") if choice == _TYPE else _KEYS.get(choice or "")

    def editor(self, title: str, text: str | None, seconds: float | None) -> str | None:
        return self.ctx.editor(plain(title), text or "")

    # The conversation

    def new_entries(self) -> Json:
        same, new = self.patches.of_entries(self.ctx)
        return {"id": self.ctx.session_id, "same": same, "new": new}

    def append(self, entry: Json) -> None:
        entries.add(self.ctx, entry)

    def send(self, message: Json, options: Json) -> None:
        """A message of the role `user` always starts a turn, and a `custom` one only if it asks to."""
        text, images, how = text_of(message["content"]), images_of(message["content"]), options.get("deliverAs")
        starts = (message["role"] == "user" or options.get("triggerTurn")) and how != "nextTurn"
        waits = how == "nextTurn" or (options.get("triggerTurn") is False and self.has_answered)
        if not (text.strip() or images):
            return
        self._remember(message)
        if self._sent is not None and not images and (starts or (how == "followUp" and not waits)):
            self._sent.append(text)
        elif starts or not (waits or self.state()["idle"]):
            self._follows_up = self.ctx.run_id if how == "followUp" else self._follows_up
            self.ctx.send(text, images=images, deliver="follow_up" if how == "followUp" else "steer")
        else:
            self.ctx.send(text, images=images, deliver="next_turn")

    def has_pending(self) -> bool:
        return bool(self._sent) or self._follows_up == self.ctx.run_id is not None

    def said(self, message: Json) -> str:
        """The text of a message that a hook's result is about to add."""
        self._remember(message)
        if message.get("display"):
            self.display(message)
        return text_of(message["content"])

    def _remember(self, message: Json) -> None:
        """Once it is stored, a message is to look as it did when it was sent."""
        fields: Json = {key: message[key] for key in ("role", "customType", "details", "display") if key in message}
        if message["role"] == "user":
            fields["content"] = [{"type": "text", "text": text_of(message["content"])}]
        entries.annotate(self.ctx, text_of(message["content"]), fields)

    def complete(self, system: str, messages: list[Json]) -> str:
        """The session's own model answers, in a child turn with no tools."""
        texts = [(message["role"], text_of(message.get("content"))) for message in messages]
        prompt = texts[0][1] if len(texts) == 1 else "\n\n".join(f"[{role}]\n{text}" for role, text in texts)
        self.is_completing = True
        try:
            return self.ctx.run(prompt, system=system or "Do as you are asked.", tools=[])
        finally:
            self.is_completing = False

    # The session

    def state(self) -> Json:
        if self.ctx.session_id is None:
            return {"idle": True, "tools": [], "activeTools": [], "commands": [], "system": ""}
        now = self.ctx.session
        model = their_model(now.model, now.context_window)
        tokens, window = now.context_tokens or None, model["contextWindow"]
        return {
            "idle": (self._is_idle and not self._sent) or not now.busy,
            "name": self.ctx.state.get("name"),
            "model": model,
            "thinking": self.ctx.state.get("thinking", "off"),
            "tools": [{"name": their_name(name), "description": "", "parameters": {}} for name in now.tools],
            "activeTools": list(map(their_name, now.active_tools)),
            "commands": now.commands,
            "usage": {"tokens": tokens, "contextWindow": window, "percent": tokens and 100 * tokens / window},
            "system": self.system,
        }

    def library(self) -> Any:
        return self.ctx._ask("library.list", {}) if self.ctx.run_id else []

    def is_trusted(self) -> bool:
        """Whether it may heed the working folder's own files, which can name programs for it to run."""
        folders = self.ctx.settings.get("trusted_folders") or ()
        home = Path.home()
        return any(self.ctx.cwd.is_relative_to((home / str(each).removeprefix("~/")).resolve()) for each in folders)

    def tools_changed(self, tools: list[Json]) -> None:
        for listener in self.tool_listeners:
            listener(tools)

    def set_name(self, name: str) -> None:
        self.ctx.set_title(name)
        self.set_state("name", name)

    def set_state(self, key: str, value: str) -> None:
        self.ctx.state[key] = value
        self.ctx.save_state()

    def set_tools(self, names: list[str]) -> None:
        """Pi passes over names that it does not know."""
        known = self.ctx.session.tools
        chosen = [name for name in known if their_name(name) in names]
        self.ctx.set_tools(chosen if len(chosen) < len(known) else None)

    def set_model(self, provider: str, name: str) -> bool:
        with suppress(ToolError):
            self.ctx.set_model(f"{provider}:{name}")
            return True
        return False

    def end_turn(self) -> None:
        if not self.state()["idle"]:
            self.ctx.end_turn()

    def reload(self) -> None:
        self.wants_reload = True

    def fork(self, entry_id: str) -> str:
        """Copy the session as it was before the turn that holds this entry."""
        messages = self.ctx.messages
        ids = list(map(entries.id_at, range(len(messages))))
        earlier = messages[: ids.index(entry_id) + 1] if entry_id in ids else []
        turns = [message.turn.run_id for message in earlier if isinstance(message, UserMessage) and message.turn]
        fork = self.ctx.fork(turns[-1] if turns else None)
        self.ctx.notify(f"To go on in the fork, run: /resume {fork}")
        return fork

    def new_session(self, texts: list[Any]) -> None:
        """An empty session, with what the extension would say first. Only the person can move to it."""
        turns = (message.turn for message in self.ctx.messages if isinstance(message, UserMessage) and message.turn)
        first = next(turns, None)
        new = self.ctx.fork(first.run_id if first else None, title="New session", text="\n\n".join(map(text_of, texts)))
        self.ctx.notify(f"To go on in the new session, run: /resume {new}")

    def run_command(self, words: list[str], piped: str) -> str:
        return command.run(self.ctx, words, piped)
