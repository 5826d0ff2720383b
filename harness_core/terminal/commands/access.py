"""`/permissions` and `/apps`."""

from typing import Any

from harness_core.agent.tools.approvals import Approval, RuleEffect
from harness_core.agent.tools.rules import Rule
from harness_core.display.safe import escape_invisible, one_line
from harness_core.errors import UsageError
from harness_core.terminal.chat import Chat
from harness_core.terminal.dialogs import OFF, ON, MenuItem
from hookspecs import Session

_EFFECTS: dict[str, RuleEffect] = {"allow": "allow", "deny": "deny"}
_MARKS = {"allow": ("success", "allow"), "deny": ("error", "deny ")}


def permissions(chat: Chat, args: str) -> None:
    if args:
        word, _, rule = args.partition(" ")
        if word.lower() not in _EFFECTS or not rule.strip():
            raise UsageError("/permissions takes nothing, or allow RULE, or deny RULE.")
        _add_rule(chat, _EFFECTS[word.lower()], rule.strip())
        return
    while (picked := chat.choose("Rules that hold here", _rule_options(chat))) is not None:
        with chat.showing_errors():
            _edit_rule(chat, picked)


def _rule_options(chat: Chat) -> list[MenuItem]:
    session = Session(chat.session_id, "", chat.caller)
    saved = [one for one in chat.harness.approvals.list(chat.session_id) if one.holds_for(session)]
    options = [MenuItem(one, escape_invisible(one.rule), _scope(one), _MARKS[one.effect]) for one in saved]
    for effect in _EFFECTS:
        options += [MenuItem((effect, rule), rule, f"from --{effect}", _MARKS[effect]) for rule in chat.options[effect]]
    return [*options, MenuItem("allow", "Add a rule that allows…"), MenuItem("deny", "Add a rule that denies…")]


def _scope(approval: Approval) -> str:
    ids = {"session": approval.session_id, "agent": approval.agent_id, "project": approval.project_id}
    return ", ".join(f"this {kind}" for kind, id in ids.items() if id) or "everywhere"


def _edit_rule(chat: Chat, picked: Approval | tuple[str, str] | str) -> None:
    if isinstance(picked, str):
        if rule := (chat.ask("TOOL or TOOL(PATTERN), such as bash(git add *)") or "").strip():
            _add_rule(chat, _EFFECTS[picked], rule)
        return
    effect, rule = (picked.effect, picked.rule) if isinstance(picked, Approval) else picked
    if chat.choose(f"{effect} {escape_invisible(rule)}", [MenuItem(False, "Keep it"), MenuItem(True, "Remove it")]):
        if isinstance(picked, Approval):
            chat.harness.approvals.remove(picked.id)
        else:
            chat.options[effect] = [other for other in chat.options[effect] if other != rule]
        chat.page.note(f"Removed: {effect} {rule}", "success")


def _add_rule(chat: Chat, effect: RuleEffect, rule: str) -> None:
    Rule.parse(rule)  # a mistake is told before the next question
    scopes = [MenuItem({"session_id": chat.session_id}, "This session")]
    if kinds := [name.removesuffix("_id") for name, id in chat.who.items() if id]:
        scopes.append(MenuItem(chat.who, f"This {' and '.join(kinds)}"))
    if (scope := chat.choose("Where does it hold?", [*scopes, MenuItem({}, "Everywhere")])) is not None:
        saved = chat.harness.approvals.add(rule, effect, **scope)
        chat.page.note(f"Saved: {effect} {saved.rule} ({_scope(saved)})", "success")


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


def _about(app: Any) -> str:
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


def _tool_mark(tool: Any) -> tuple[str, str]:
    return ("muted", "asks") if tool.needs_approval else ("success", "free")
