"""The terminal's loop: take what the person sent, and run it as one of our commands or as a turn."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shlex import quote

from harness_core.agent.slash_commands import is_path, split_command
from harness_core.errors import HarnessError, Interrupted, NotFound, Stopped
from harness_core.spelling import nearest
from harness_core.terminal.chat import Chat
from harness_core.terminal.commands import COMMANDS, OwnCommand, looks, models, modes, plugins, sessions, shell
from harness_core.terminal.messages import Closed
from harness_core.terminal.painter import text

_ALIASES = {"exit": "quit", "clear": "new", "login": "model", "undo": "rewind", "mcp": "apps"}
_SHELL_LINE = re.compile(r"!!?\s*[^\s!\[]")
"""Not a Markdown image, which a paste may start with."""


def converse(chat: Chat, *, debug: bool) -> None:
    with suppress(Closed):
        _greet(chat)
        for step in (looks.apply_theme, modes.start, _take_stock, _choose_model, modes.offer_auto):
            with _reporting(chat, debug):
                step(chat)
        while True:
            line = chat.screen.messages.take()
            with _reporting(chat, debug):
                _handle(chat, line)
            with _reporting(chat, debug):
                _take_stock(chat)
    if chat.has_begun:
        agent = f" --agent {quote(chat.caller.agent_id)}" if chat.caller.agent_id else ""
        chat.page.note(f"To continue: harness terminal --session {quote(chat.session_id)}{agent}")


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


def _take_stock(chat: Chat) -> None:
    """Whatever a turn, a command or another process has changed shows from now on."""
    completions, harness = chat.screen.editor.completions, chat.harness
    completions.forget_files()
    own = {name: command.about for name, command in COMMANDS.items()}
    completions.commands = completions.commands or own
    if chat.screen.messages.waiting:
        return
    found, status = harness.plugins.list(**chat.who), chat.status
    wanted = [plugin for plugin in found if plugin.enabled and not plugin.required]
    status.troubled = sum(plugin.obstacle is not None for plugin in wanted)
    status.plugins, status.inbox = len(wanted), len(harness.inbox.list())
    has_own_plugins = chat.options["plugins"] or chat.options["locked"]  # the list does not say which of those run
    for plugin in found:
        if plugin.obstacle and not has_own_plugins:
            status.said.pop(plugin.id, None)
            status.widgets.pop(plugin.id, None)
    completions.commands = own | {name: about for name, about in looks.brought(chat).items() if name not in own}


def _handle(chat: Chat, line: str | None) -> None:
    if line is None:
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


def _own_command(chat: Chat, name: str) -> OwnCommand | None:
    """Our names come before any plugin's, so that none can stand in for `/plugins`. The aliases come after."""
    if name in _ALIASES and name not in looks.brought(chat):
        name = _ALIASES[name]
    return COMMANDS.get(name)


def _check_command(chat: Chat, name: str) -> None:
    """A near miss of one of ours is caught here, since the session knows only the others."""
    ours = [f"/{own}" for own in COMMANDS]
    if nearest(f"/{name}", ours) and name not in map(str.lower, looks.brought(chat)):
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


@contextmanager
def _reporting(chat: Chat, debug: bool) -> Iterator[None]:
    try:
        yield
    except Closed:
        raise
    except Interrupted:
        chat.page.note("Interrupted.", "warning")
    except (HarnessError, OSError) as error:
        chat.page.note(str(error), "error")
    except Exception as error:
        if debug:
            raise
        chat.page.note(f"Unexpected error: {error!r}\nFor a traceback, run: harness --debug", "error")
    finally:
        chat.screen.release()
