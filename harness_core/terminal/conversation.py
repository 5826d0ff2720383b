"""The terminal's loop: take what the person sent, and run it as one of our commands or as a turn."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from shlex import quote
from typing import Any

from harness_core.agent.slash_commands import is_path, split_command
from harness_core.api.discovery import in_features
from harness_core.api.harness import Harness
from harness_core.errors import HarnessError, Interrupted, NotFound, Stopped
from harness_core.spelling import nearest
from harness_core.terminal import commands
from harness_core.terminal.chat import Chat, Command
from harness_core.terminal.commands import models, plugins, sessions, shell
from harness_core.terminal.messages import Closed
from harness_core.terminal.painter import text
from harness_core.terminal.screen import Screen

_SHELL_LINE = re.compile(r"!!?\s*[^\s!\[]")
"""Not a Markdown image, which a paste may start with."""


def converse(harness: Harness, screen: Screen, options: dict[str, Any], *, debug: bool) -> None:
    parts = [commands.part, *(import_module(module).part for module in in_features("terminal").values())]
    chat = Chat(harness, screen, options, parts)
    screen.editor.completions.commands = _own_commands(chat)
    steps = _Steps(chat, debug)
    with suppress(Closed):
        steps.run(*(part.on_open for part in parts))
        _greet(chat)
        steps.refresh()
        steps.run(_choose_model, *(part.on_ready for part in parts))
        while True:
            steps.run(_take_message)
            steps.refresh()
    if chat.has_begun:
        agent = f" --agent {quote(chat.caller.agent_id)}" if chat.caller.agent_id else ""
        chat.page.note(f"To continue: harness terminal --session {quote(chat.session_id)}{agent}")


class _Steps:
    """Runs the steps of the loop. One that fails is told as a note, and the loop goes on."""

    def __init__(self, chat: Chat, debug: bool) -> None:
        self._chat = chat
        self._debug = debug
        self._told: set[str] = set()
        """The last errors. One that stands, such as a damaged file, is not told again after every line."""

    def run(self, *steps: Callable[[Chat], None]) -> None:
        for error in filter(None, map(self._error_of, steps)):
            self._chat.page.note(error, "error")
            self._told.add(error)

    def refresh(self) -> None:
        screen = self._chat.screen
        screen.editor.completions.forget_files()
        if not screen.messages.waiting:
            steps = (*(part.on_idle for part in self._chat.parts), _offer_commands)
            errors = set(filter(None, map(self._error_of, steps)))
            for error in sorted(errors - self._told):
                self._chat.page.note(error, "error")
            self._told = errors

    def _error_of(self, step: Callable[[Chat], None]) -> str | None:
        try:
            step(self._chat)
        except Closed:
            raise
        except Interrupted:
            self._chat.page.note("Interrupted.", "warning")
        except (HarnessError, OSError) as error:
            return str(error)
        except Exception as error:
            if self._debug:
                raise
            return f"Unexpected error: {error!r}\nFor a traceback, run: harness --debug"
        finally:
            self._chat.screen.release()
        return None


def _greet(chat: Chat) -> None:
    folder = re.sub(f"^{re.escape(str(Path.home()))}(?=/|$)", "~", os.getcwd())
    chat.page.show(text(("selected", "harness"), f"  {folder}", ("muted", "  /help shows the keys")))
    chat.use_model(chat.options["model"] or chat.harness.models.get_default())
    effort = chat.options["reasoning"]
    with suppress(NotFound):
        sessions.replay(chat, chat.harness.sessions.get(chat.session_id))
    if effort is not None:
        chat.use_effort(effort)
    chat.in_background(lambda: sessions.recall_prompts(chat))


def _choose_model(chat: Chat) -> None:
    if not chat.status.model:
        models.first_start(chat)


def _own_commands(chat: Chat) -> dict[str, str]:
    return {name: command.about for name, command in chat.commands.items()}


def _offer_commands(chat: Chat) -> None:
    chat.screen.editor.completions.commands = _own_commands(chat) | chat.plugin_commands()


def _take_message(chat: Chat) -> None:
    if (line := chat.screen.messages.take()) is None:
        chat.wake()
        return
    name, args = split_command(line)
    if _SHELL_LINE.match(line):
        shell.run(chat, line)
    elif command := _own_command(chat, name.lower()):
        chat.page.prompt(line)
        command.run(chat, args)
    else:
        _send(chat, line, name)


def _send(chat: Chat, line: str, name: str) -> None:
    """A line that starts no turn goes back to the input, with what was queued behind it."""
    has_run = False
    try:
        if name and not is_path(name):
            _check_command(chat, name.lower())
        _choose_model(chat)
        has_run = bool(chat.status.model) and _turn(chat, line)
    finally:
        if not has_run:
            chat.screen.give_back([line])


def _own_command(chat: Chat, name: str) -> Command | None:
    for command in chat.commands.values():
        if name == command.name or (name == command.alias and name not in chat.plugin_commands()):
            return command
    return None


def _check_command(chat: Chat, name: str) -> None:
    """A near miss of one of ours is caught here, since the session knows only the others."""
    ours = [f"/{own}" for own in chat.commands]
    if nearest(f"/{name}", ours) and name not in map(str.lower, chat.plugin_commands()):
        raise NotFound.among("command", f"/{name}", ours)


def _turn(chat: Chat, prompt: str) -> bool:
    """Whether it started."""
    while True:
        try:
            chat.send(prompt)
            return True
        except Stopped:
            if (guard := plugins.blocking_guard(chat)) is None:
                raise
            if not plugins.offer_review(chat, guard):
                return False
