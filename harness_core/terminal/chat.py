"""What the terminal's commands work with: the harness, the session in hand, and the screen."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness_core import run_events as events
from harness_core.agent.request import as_reasoning, in_project
from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError
from harness_core.plugins.attachments import Scope
from harness_core.sandbox.process import ended_by
from harness_core.storage.files import interruptible
from harness_core.storage.names import new_id
from harness_core.terminal.dialogs import Field, Menu, MenuItem, Picked
from harness_core.terminal.events import EventRenderer
from harness_core.terminal.page import ChatPage
from harness_core.terminal.screen import Screen
from harness_core.terminal.steering import Steerer
from harness_core.threads import in_thread
from hookspecs import Caller


class Command(NamedTuple):
    """A slash command of the terminal. `run` is given what was typed after its name."""

    name: str
    run: Callable[[Chat, str], None]
    about: str
    alias: str | None = None
    """What other agents call it. Unlike the name, a plugin may take it."""


class TerminalPart(NamedTuple):
    """What a feature adds to the terminal, as `part` in its `terminal.py`. If a step fails, the others still run."""

    commands: Sequence[Command]
    keys: Mapping[str, str] = {}
    """For `/help`: what each key that it binds does."""
    on_open: Callable[[Chat], None] = lambda chat: None
    """Before anything is printed."""
    on_ready: Callable[[Chat], None] = lambda chat: None
    """After the welcome, and before the first message is taken."""
    on_idle: Callable[[Chat], None] = lambda chat: None
    """Whenever no message waits, to show what a turn, a command or another process has changed."""
    on_switch: Callable[[Chat, str], None] = lambda chat, session_id: None
    """Just before the chat goes to that session."""


class Chat:
    """The session in hand, the harness and the screen. `options` are those of `sessions.run`, for the next turn."""

    def __init__(self, harness: Harness, screen: Screen, options: dict[str, Any], parts: list[TerminalPart]) -> None:
        self.harness = harness
        self.screen = screen
        self.status = screen.status
        self.page = ChatPage(screen)
        self.options = options
        self.parts = parts
        self.commands = {command.name: command for part in parts for command in part.commands}
        self.caller: Caller = in_project(options["caller"], Path.cwd())
        self.has_begun = False
        """Whether the session has anything to come back to."""
        self._renderer = EventRenderer(harness, screen, self.page)
        self._cancel = CancelToken()
        options["session_id"] = options["session_id"] or new_id()
        harness.sessions.on_wake(lambda session_id: screen.messages.wake())

    @property
    def session_id(self) -> str:
        return str(self.options["session_id"])

    @property
    def who(self) -> dict[str, Any]:
        """The caller, as the methods that look at plugins take it."""
        return {"agent_id": self.caller.agent_id, "project_id": self.caller.project_id}

    @property
    def scopes(self) -> list[tuple[str, Scope]]:
        """Where a plugin can be switched for this caller, in words and as a scope, the narrowest first."""
        scopes = [("for this agent", Scope(agent_id=self.caller.agent_id))] if self.caller.agent_id else []
        if self.caller.project_id:
            scopes.append(("in this project", Scope(project_id=self.caller.project_id)))
        return [*scopes, ("everywhere", Scope())]

    def plugin_commands(self) -> dict[str, str]:
        """What each command of a plugin, prompt or skill does, by its name. None can stand in for one of ours."""
        views = self.harness.commands.list(**self.who, plugins=self.options["plugins"], locked=self.options["locked"])
        others = (view for view in views if view.name not in self.commands)
        return {view.name: f"{view.argument_hint} {view.description}".strip() for view in others}

    def switch_to(self, session_id: str) -> None:
        """The effort goes with the person."""
        if self.has_begun and self.harness.shell.has_jobs(self.session_id):
            self.page.note("Any job that the agent left running, such as a server, ends with the session you leave.")
        self.harness.sessions.end(self.session_id, keep_workspace=True)
        for part in self.parts:
            part.on_switch(self, session_id)
        self.options["session_id"], self.has_begun = session_id, False
        self._renderer = EventRenderer(self.harness, self.screen, self.page)
        self.status.start_session()
        self.use_effort(self.status.effort)

    def use_model(self, model: str | None) -> None:
        """The session's last model, or else the default, is used where `options` names none."""
        self.status.model, self.status.window = model or "", None
        self.in_background(lambda: self._learn_window(model))

    def use_effort(self, effort: str | int | None) -> None:
        """From the next turn, which saves it with the session."""
        self.status.effort = as_reasoning(effort)
        self.options["reasoning"] = self.status.effort or "default"

    def send(self, prompt: str) -> events.RunResult:
        images = self.screen.editor.images.named_in(prompt)
        return self.follow(partial(self.harness.sessions.run, prompt, images=images, interactive=True, **self.options))

    def wake(self) -> None:
        """Show the turn that a plugin's message starts."""
        self.follow(partial(self.harness.sessions.wake, self.session_id, model=self.options["model"]))

    def follow[R: events.RunResult | None](self, start: Callable[..., R], activity: str = "") -> R:
        """Show a turn until it ends. `start` is a method that takes `on_event` and `cancel`."""
        self.screen.release()
        steerer, started = Steerer(self.harness, self.screen, self.session_id), time.monotonic()
        try:
            with self.busy(activity), self.screen.turn(steerer.steer) as cancel:
                result = start(on_event=partial(self._hear, steerer), cancel=cancel)
        finally:
            self._renderer.settle()
            steerer.close()
        if result is None:
            return result
        self.screen.notify_after(started, "the turn has ended")
        if result.status != "done":
            self.screen.give_back()  # before the note, since what is sent after that was not queued behind the turn
        if result.status == "interrupted":
            self.page.note("Interrupted.", "warning")
        elif result.error:
            self.page.note(result.error, "error")
        return result

    @contextmanager
    def busy(self, activity: str) -> Iterator[None]:
        self.status.activity, self.status.busy_since = activity, time.monotonic()
        self.screen.refresh()
        try:
            yield
        finally:
            self.status.busy_since = None
            self.screen.refresh()

    @contextmanager
    def interruptible(self, activity: str) -> Iterator[CancelToken]:
        """Escape cancels the token. It also ends the block's wait for a lock or a program, and its next `progress`."""
        with self.busy(activity), self.screen.turn() as cancel, interruptible(cancel.check), ended_by(cancel):
            self._cancel = cancel
            yield cancel

    def wait_for[T](self, activity: str, work: Callable[[], T]) -> T:
        """For work that takes no token, and does no harm if it ends unheard. Escape stops the waiting."""
        with self.interruptible(activity) as cancel:
            result, is_over = in_thread(work, activity), threading.Event()
            result.add_done_callback(lambda done: is_over.set())
            with cancel.calling(is_over.set):
                is_over.wait()
            cancel.check()
        return result.result()

    def progress(self, activity: str) -> None:
        """An `on_progress` for work that is `interruptible`."""
        self._cancel.check()
        self.status.activity = activity

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """For one choice in a menu, which stays open if that fails."""
        try:
            yield
        except HarnessError as error:
            self.page.note(str(error), "error")

    def pick(self, title: str, options: Sequence[MenuItem], **more: Any) -> Picked | None:
        picked: Picked | None = self.screen.ask(Menu(title, options, **more))
        return picked

    def choose(self, title: str, options: Sequence[MenuItem], **more: Any) -> Any:
        """The value of the option that is picked, or None."""
        return picked.value if (picked := self.pick(title, options, **more)) else None

    def ask(self, title: str, text: str = "", **more: bool) -> str | None:
        answer: str | None = self.screen.ask(Field(title, text, **more))
        return answer

    def in_background(self, work: Callable[[], object]) -> None:
        """For what the person need not wait for. If it fails, the next turn says why."""

        def quietly() -> None:
            with suppress(HarnessError, OSError):
                work()
            self.screen.refresh()

        in_thread(quietly, "background")

    def _learn_window(self, model: str | None) -> None:
        window = self.harness.models.describe(model).context_window if model else None
        if self.status.model == model:
            self.status.window = window

    def _hear(self, steerer: Steerer, event: events.RunEvent) -> None:
        match body := event.body:
            case events.RunStarted():
                steerer.open()
                self.has_begun = True
                self.options.pop("attachments", None)
                if body.model != self.status.model:
                    self.use_model(body.model)
            case events.ModelChanged():
                self.options["model"] = body.model
                self.use_model(body.model)
            case events.QuitRequested():
                self.page.note(f"{body.plugin_id} asked to leave.")
                self.screen.messages.put("/quit")
            case events.SteeringDelivered() | events.SteeringRefused():
                steerer.taken(body.id)
        self._renderer.show(event)
