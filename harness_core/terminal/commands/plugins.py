"""`/plugins`: switching, reviewing and trusting plugins without leaving the conversation."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Group
from rich.text import Text

from harness_core.api.plugin_views import PluginView
from harness_core.display import plugin_text, review_text
from harness_core.display.safe import escape_invisible
from harness_core.errors import UsageError
from harness_core.plugins.review import Review
from harness_core.terminal.chat import Chat
from harness_core.terminal.dialogs import OFF, ON, MenuItem
from harness_core.terminal.painter import Hanging, text

_MAX_READ = 128 << 10
_UNTRUSTED = ("untrusted", "changed")
_DIFF_ROLES = {"  | +": "added", "  : +": "added", "  | -": "removed", "  : -": "removed", "  | @": "accent"}


def manage(chat: Chat, args: str) -> None:
    menu = PluginMenu(chat)
    word, _, source = args.partition(" ")
    if word.lower() == "install":
        menu.switch(_install(chat, source.strip()), on=True)
    elif args:
        menu.open(chat.harness.plugins.show(args).id)
    else:
        menu.browse()


def _install(chat: Chat, source: str) -> str:
    if not source:
        raise UsageError("/plugins install takes a folder, a wheel, a requirement or a git address.")
    with chat.interruptible("Installing"):
        id = chat.harness.plugins.install(source, on_progress=chat.progress).id
    chat.page.note(f"Installed {id}. None of its code has run.", "success")
    return id


def show_status(chat: Chat) -> None:
    """Count the plugins in the status line, and clear what was shown by one that no longer runs."""
    found, status = chat.harness.plugins.list(**chat.who), chat.status
    if not (chat.options["plugins"] or chat.options["locked"]):  # the list does not say which of those run
        for id in (plugin.id for plugin in found if plugin.obstacle):
            status.said.pop(id, None)
            status.widgets.pop(id, None)
    wanted = [plugin for plugin in found if plugin.enabled and not plugin.required]
    status.troubled, status.plugins = sum(plugin.obstacle is not None for plugin in wanted), len(wanted)


def blocking_guard(chat: Chat) -> PluginView | None:
    plugins = chat.harness.plugins.list(**chat.who)
    return next((one for one in plugins if one.enabled and one.guard and one.trust in _UNTRUSTED), None)


def offer_review(chat: Chat, guard: PluginView) -> bool:
    """The result says whether to try the turn again."""
    menu, reason = PluginMenu(chat), guard.obstacle.reason if guard.obstacle else guard.trust
    chat.page.note(f"The guard {guard.id} is {reason}, so the turn has not started.", "warning")
    options = [
        MenuItem("review", "Review it", "its files, permissions and diff"),
        MenuItem("off", "Go on without it", f"switches it off {menu.where}"),
        MenuItem(None, "Not now", "your message goes back to the input"),
    ]
    match chat.choose(f"What about {guard.id}?", options):
        case "review":
            return review(chat, guard.id)
        case "off":
            menu.switch(guard.id, on=False)
            return not chat.harness.plugins.show(guard.id, **chat.who).enabled
    return False


def review(chat: Chat, plugin_id: str) -> bool:
    """Show what `harness plugins trust` shows, and trust those very bytes if the person says so."""
    with chat.interruptible("Reading its files"):
        shown = chat.harness.plugins.review(plugin_id, on_progress=chat.progress)
    chat.page.show_unwrapped(*map(_coloured, review_text.lines(shown)))
    question = f'Type "yes" to let {shown.id} run, or "read" to read its files'
    while (answer := (chat.ask(question) or "").strip().lower()) == "read":
        _read_files(chat, shown)
    if answer != "yes":
        chat.page.note(f"{shown.id} was not trusted.")
        return False
    with chat.busy("Loading it"):
        plugin = chat.harness.plugins.trust(plugin_id, shown.hash)
    chat.page.note(f"Trusted {plugin.id}.", "success")
    for problem in plugin.problems:
        chat.page.note(problem, "warning")
    return True


def _read_files(chat: Chat, shown: Review) -> None:
    """From the sealed copy, which holds the very bytes that would be trusted."""
    options = [MenuItem(index, escape_invisible(name)) for index, name in enumerate(shown.files)]
    while (at := chat.choose(f"Files of {shown.id}", options)) is not None:
        chat.screen.ask(chat.page.viewer("File", len(options), lambda n: _file(shown.path, shown.files[n]), at))


def _file(folder: str, name: str) -> Group:
    try:
        with open(Path(folder, name), "rb") as file:
            data = file.read(_MAX_READ + 1)
    except OSError as error:
        return Group(text(("error", f"Cannot read {escape_invisible(name)}: {error.strerror}.")))
    lines = data[:_MAX_READ].decode(errors="backslashreplace").replace("\r\n", "\n").removesuffix("\n").split("\n")
    cut = f"  Only the first {_MAX_READ >> 10} KiB are shown." if len(data) > _MAX_READ else ""
    numbered = (Hanging("muted", f"{n:5} ", text(escape_invisible(line))) for n, line in enumerate(lines, 1))
    return Group(text(("accent", escape_invisible(name)), ("warning", cut)), *numbered)


class PluginMenu:
    """The menus of `/plugins`. Switches are for the narrowest scope that the caller has, until Tab picks another."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._plugins = chat.harness.plugins
        self._scopes = chat.scopes

    @property
    def where(self) -> str:
        return self._scopes[0][0]

    def browse(self) -> None:
        id = None
        while True:
            plugins = sorted(self._plugins.list(**self._chat.who), key=_place)
            if (picked := self._pick("Plugins", list(map(_option, plugins)), id)) is None:
                return
            id, key = picked
            if key == "space":
                with self._chat.showing_errors():
                    self.switch(id, on=not next(one.enabled for one in plugins if one.id == id))
            elif key == "enter":
                self.open(id)

    def open(self, id: str) -> None:
        value = None
        while True:
            plugin = self._plugins.show(id, **self._chat.who)
            if (picked := self._pick(f"{id} {plugin.version}".strip(), list(self._actions(plugin)), value)) is None:
                return
            value, key = picked
            if key != "tab":
                with self._chat.showing_errors():
                    self._act(plugin, value)

    def switch(self, id: str, *, on: bool) -> None:
        """Switching on a plugin that is not trusted leads through its review."""
        plugin_id, who = id.partition(":")[0], self._chat.who
        if on and self._plugins.show(plugin_id, **who).trust in _UNTRUSTED and not review(self._chat, plugin_id):
            return
        (self._plugins.attach if on else self._plugins.detach)(id, self._scopes[0][1])
        plugin = self._plugins.show(plugin_id, **who)
        said = f"{id} is {'on' if on else 'off'} {self.where}."
        if next((one.enabled for one in plugin.contributions if one.id == id), plugin.enabled) == on:
            self._chat.page.note(said, "success")
        else:
            self._chat.page.note(f"{said} A narrower scope says otherwise here; tab leads to it.", "warning")

    def _pick(self, title: str, options: list[MenuItem], value: str | None) -> tuple[str, str] | None:
        at = next((index for index, one in enumerate(options) if one.value == value), 0)
        keys = {"space": "switches"} | ({"tab": "scope"} if len(self._scopes) > 1 else {})
        picked = self._chat.pick(f"{title} · switching {self.where}", options, at=at, keys=keys)
        if picked and picked.key == "tab":
            self._scopes.append(self._scopes.pop(0))
        return (picked.value, picked.key) if picked else None

    def _actions(self, plugin: PluginView) -> Iterator[MenuItem]:
        blank = ("", " ")
        if plugin.trust in _UNTRUSTED:
            yield MenuItem("review", "Review and trust", "its files, permissions and diff", ("warning", "!"))
        yield _option(plugin)._replace(value="switch", label="The whole plugin")
        yield from (
            MenuItem(one.id, f"{one.kind} {one.name}", "", ON if one.enabled else OFF) for one in plugin.contributions
        )
        yield MenuItem("details", "Show details", "permissions, settings, last calls and log", blank)
        if len(self._scopes) > 1 and not plugin.required:
            yield MenuItem("inherit", "Unset", f"take back what was said {self.where}", blank)
        if plugin.obstacle and plugin.obstacle.reason.startswith("paused"):
            yield MenuItem("retry", "Retry", "end its pause", blank)
        if plugin.trust == "trusted":
            yield MenuItem("untrust", "Untrust", "stop it at once, everywhere", blank)

    def _act(self, plugin: PluginView, action: str) -> None:
        page = self._chat.page
        match action:
            case "review":
                review(self._chat, plugin.id)
            case "switch":
                self.switch(plugin.id, on=not plugin.enabled)
            case "details":
                page.show(*map(text, plugin_text.details(plugin)))
            case "inherit":
                for id in (plugin.id, *(one.id for one in plugin.contributions)):
                    self._plugins.inherit(id, self._scopes[0][1])
                page.note(f"Nothing is said of {plugin.id} {self.where} now.", "success")
            case "retry":
                self._plugins.retry(plugin.id)
            case "untrust":
                self._plugins.untrust(plugin.id)
                page.note(f"Untrusted {plugin.id}.", "success")
            case id:
                self.switch(id, on=not next(one.enabled for one in plugin.contributions if one.id == id))


def _place(plugin: PluginView) -> tuple[bool, int, str]:
    return plugin.required, (*_UNTRUSTED, "trusted", "no-code", "builtin").index(plugin.trust), plugin.id


def _option(plugin: PluginView) -> MenuItem:
    if plugin.obstacle is None:
        state, mark = "required" if plugin.required else "active", ON
    elif plugin.enabled or plugin.trust in _UNTRUSTED:
        state, mark = plugin.obstacle.reason, ("warning", "!") if plugin.enabled else OFF
    else:
        state, mark = "off", OFF
    about = plugin.description or (plugin.title if plugin.title != plugin.id else "")
    facts = state, "guard" if plugin.guard else "", about
    return MenuItem(plugin.id, plugin.id, " · ".join(filter(None, facts)), mark)


def _coloured(line: str) -> Text:
    if line.startswith(" "):
        return text((_DIFF_ROLES.get(line[:5], ""), line))
    name, colon, rest = line.partition(":")
    return text(("warning" if name.startswith(("Take care", "NOT", "Problems")) else "title", name + colon), rest)
