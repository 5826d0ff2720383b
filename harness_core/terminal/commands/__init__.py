"""The terminal's own commands. Those of plugins, prompts and skills go to the session as they are typed."""

from collections.abc import Callable
from typing import NamedTuple

from harness_core.terminal.chat import Chat
from harness_core.terminal.commands import access, changes, knowledge, looks, models, modes, plugins, sessions, sharing


class Command(NamedTuple):
    """One of the terminal's own commands. `run` is given what was typed after its name."""

    run: Callable[[Chat, str], None]
    about: str


def _help(chat: Chat, args: str) -> None:
    looks.show_help(chat, {name: command.about for name, command in COMMANDS.items()})


COMMANDS = {
    "plugins": Command(plugins.manage, "Switch, review and trust plugins; also: install SOURCE"),
    "model": Command(models.choose, "Choose a model, or sign in"),
    "mode": Command(modes.choose, "Choose what runs without asking: ask, auto or plan"),
    "effort": Command(models.choose_effort, "Choose how hard the model thinks in this session"),
    "permissions": Command(access.permissions, "See and change the rules; also: allow RULE, deny RULE"),
    "apps": Command(access.apps, "Switch connected apps, see their tools, or log in"),
    "diff": Command(changes.show_diff, "See what the agent has changed in this session"),
    "rewind": Command(changes.rewind, "Take files and conversation back to a turn; also: undo"),
    "fork": Command(sessions.fork, "Go on in a copy of this session; a text is its title"),
    "title": Command(sessions.rename, "Name this session"),
    "copy": Command(sharing.copy, "Copy the last answer"),
    "export": Command(sharing.export, "Save this session as Markdown or HTML; a text is the file"),
    "context": Command(looks.show_context, "See what fills the prompt, by plugin"),
    "inbox": Command(knowledge.inbox, "Accept or reject what agents have proposed"),
    "memory": Command(knowledge.memory, "See and change what is remembered; a text searches"),
    "resume": Command(sessions.resume, "Go back to a session of this folder; a text searches"),
    "new": Command(sessions.new, "Start a new session"),
    "compact": Command(sessions.compact, "Summarise the old part; a text says what to keep"),
    "theme": Command(looks.choose_theme, "Choose among the themes that plugins bring"),
    "help": Command(_help, "Show the keys and commands"),
    "quit": Command(lambda chat, args: chat.screen.close(), "Leave"),
}
