"""The terminal's own commands. Features add theirs, and those of plugins, prompts and skills go to the session."""

from harness_core.terminal.chat import Command, TerminalPart
from harness_core.terminal.commands import clipboard, context, help, models, permissions, plugins, sessions

part = TerminalPart(
    [
        Command("plugins", plugins.manage, "Switch, review and trust plugins, or: install SOURCE"),
        Command("model", models.choose, "Choose a model, or sign in", alias="login"),
        Command("effort", models.choose_effort, "Choose how hard the model thinks in this session"),
        Command("permissions", permissions.manage, "See and change the rules, or: allow RULE, deny RULE"),
        Command("copy", clipboard.copy, "Copy the last answer"),
        Command("context", context.show_context, "See what fills the prompt, by plugin"),
        Command("new", sessions.new, "Start a new session", alias="clear"),
        Command("compact", sessions.compact, "Summarise older messages; add what to keep"),
        Command("help", help.show_help, "Show the keys and commands"),
        Command("quit", lambda chat, args: chat.screen.close(), "Leave", alias="exit"),
    ],
    on_idle=plugins.show_status,
)
