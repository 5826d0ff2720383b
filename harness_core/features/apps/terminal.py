"""`/apps`."""

from typing import TYPE_CHECKING

from harness_core.display.safe import one_line
from harness_core.terminal.chat import Chat, Command, TerminalPart
from harness_core.terminal.dialogs import OFF, ON, MenuItem

if TYPE_CHECKING:
    from harness_core.features.apps.views import AppToolView, AppView


def apps(chat: Chat, name: str) -> None:
    if name:
        _open_app(chat, name)
        return
    at = 0
    while found := chat.harness.apps.list(**chat.who):
        options = [
            MenuItem(index, one.name, _about(one), ON if one.enabled else OFF) for index, one in enumerate(found)
        ]
        if (picked := chat.pick("Apps", options, at=at, keys={"space": "switches"})) is None:
            return
        at, app = picked.value, found[picked.value]
        if picked.key == "space":
            plugins = chat.harness.plugins
            (plugins.detach if app.enabled else plugins.attach)(app.id, chat.scopes[0][1])
        else:
            _open_app(chat, app.name)
    chat.page.note("No app is connected. To add one, run: harness apps add --help")


def _about(app: AppView) -> str:
    return one_line(app.obstacle.reason if app.obstacle and app.enabled else app.description or app.address)[:200]


def _open_app(chat: Chat, name: str) -> None:
    """Its tools, each of which can be let run without asking."""
    methods, at = chat.harness.apps, 0
    app = chat.wait_for(f"Asking {name} for its tools", lambda: methods.show(name, **chat.who))
    while True:
        if app.error:
            chat.page.note(app.error, "warning")
        options = [
            MenuItem(tool, tool.name, one_line(tool.description[:200]), _tool_mark(tool)) for tool in app.tools or ()
        ]
        if app.transport in ("http", "sse"):
            options.append(MenuItem(None, "Log in…"))
        if not options:
            return
        keys = {"space": "switches whether it asks"}
        if (picked := chat.pick(f"Tools of {app.name}", options, at=min(at, len(options) - 1), keys=keys)) is None:
            return
        at, tool = [one.value for one in options].index(picked.value), picked.value
        if tool is None:
            chat.screen.release()
            with chat.interruptible("Waiting for the login") as cancel:
                app = methods.login(name, on_url=lambda url: chat.page.note(f"Log in at {url}"), cancel=cancel)
        elif picked.key == "space":
            (methods.allow if tool.needs_approval else methods.revoke)(name, [tool.name])
            app = methods.show(name, **chat.who)
        else:
            chat.page.note(f"{tool.call}: {tool.description}")


def _tool_mark(tool: AppToolView) -> tuple[str, str]:
    return ("muted", "asks") if tool.needs_approval else ("success", "free")


part = TerminalPart([Command("apps", apps, "Switch connected apps, see their tools, or log in", alias="mcp")])
