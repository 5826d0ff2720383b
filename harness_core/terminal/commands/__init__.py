"""The terminal's own commands. Those of plugins, prompts and skills go to the session as they are typed."""

from collections.abc import Callable
from typing import NamedTuple

from harness_core.terminal.chat import Chat
from harness_core.terminal.commands import access, changes, knowledge, looks, models, modes, plugins, sessions, sharing


class OwnCommand(NamedTuple):
    """One of the terminal's own commands. `run` is given what was typed after its name."""

    run: Callable[[Chat, str], None]
    about: str


def _help(chat: Chat, args: str) -> None:
    looks.show_help(chat, {name: command.about for name, command in COMMANDS.items()})


COMMANDS = {
    "plugins": OwnCommand(plugins.manage, "Switch, review and trust plugins, or: install SOURCE"),
    "model": OwnCommand(models.choose, "Choose a model, or sign in"),
    "mode": OwnCommand(modes.choose, "Choose what runs without asking: ask, auto or plan"),
    "effort": OwnCommand(models.choose_effort, "Choose how hard the model thinks in this session"),
    "permissions": OwnCommand(access.permissions, "See and change the rules, or: allow RULE, deny RULE"),
    "apps": OwnCommand(access.apps, "Switch connected apps, see their tools, or log in"),
    "diff": OwnCommand(changes.show_diff, "See what the agent has changed in this session"),
    "rewind": OwnCommand(changes.rewind, "Take files and conversation back to a turn, or: undo"),
    "fork": OwnCommand(sessions.fork, "Continue in a copy of this session; add a title"),
    "title": OwnCommand(sessions.rename, "Name this session"),
    "copy": OwnCommand(sharing.copy, "Copy the last answer"),
    "export": OwnCommand(sharing.export, "Save this session as Markdown or HTML; add a file name"),
    "context": OwnCommand(looks.show_context, "See what fills the prompt, by plugin"),
    "inbox": OwnCommand(knowledge.inbox, "Accept or reject what agents have proposed"),
    "memory": OwnCommand(knowledge.memory, "See and change memory; add words to search"),
    "resume": OwnCommand(sessions.resume, "Reopen a session; add words to search"),
    "new": OwnCommand(sessions.new, "Start a new session"),
    "compact": OwnCommand(sessions.compact, "Summarise older messages; add what to keep"),
    "theme": OwnCommand(looks.choose_theme, "Choose among the themes that plugins bring"),
    "help": OwnCommand(_help, "Show the keys and commands"),
    "quit": OwnCommand(lambda chat, args: chat.screen.close(), "Leave"),
}
