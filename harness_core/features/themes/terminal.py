"""`/theme`, and the saved theme at the terminal's start."""

from harness_core.terminal.chat import Chat, Command, TerminalPart
from harness_core.terminal.dialogs import MenuItem


def apply_theme(chat: Chat) -> None:
    if theme := chat.harness.themes.get(**chat.who):
        chat.page.restyle(theme.styles)


def choose_theme(chat: Chat, name: str) -> None:
    themes = chat.harness.themes
    if not name:
        options = [MenuItem(one.id, one.name, f"from {one.plugin_id}") for one in themes.list(**chat.who)]
        name = chat.choose("Themes", [MenuItem("default", "default", "your terminal's own colours"), *options])
    if name:
        theme = themes.use(None if name == "default" else name, **chat.who)
        chat.page.restyle(theme.styles if theme else {})
        chat.page.note(f"The theme is {theme.name if theme else name}.", "success")


part = TerminalPart([Command("theme", choose_theme, "Choose among the themes that plugins bring")], on_open=apply_theme)
