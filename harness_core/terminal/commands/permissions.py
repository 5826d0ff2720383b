"""`/permissions`."""

from harness_core.agent.tools.approvals import Approval, RuleEffect
from harness_core.agent.tools.rules import Rule
from harness_core.display.safe import escape_invisible
from harness_core.errors import UsageError
from harness_core.terminal.chat import Chat
from harness_core.terminal.dialogs import MenuItem
from hookspecs import Session

_EFFECTS: dict[str, RuleEffect] = {"allow": "allow", "deny": "deny"}
_MARKS = {"allow": ("success", "allow"), "deny": ("error", "deny ")}


def manage(chat: Chat, args: str) -> None:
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
