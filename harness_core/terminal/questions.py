"""Approvals, and the questions of the agent and of plugins, as dialogs."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from harness_core.display.safe import escape_invisible
from harness_core.terminal import calls
from harness_core.terminal.dialogs import Dialog, Field, Menu, Option
from harness_core.terminal.painter import Hanging, text
from hookspecs import Question
from hookspecs.payloads import PendingCall

_CHOICES = {
    "once": Option("once", "Yes, once", mark=("accent", "y"), words=("y", "ye", "yes", "o", "once", "1")),
    "session": Option("session", "Yes, for this session", mark=("accent", "s"), words=("s", "session", "2")),
    "always": Option("always", "Yes, always", mark=("accent", "a"), words=("a", "always", "3")),
    "no": Option("no", "No", mark=("accent", "n"), words=("n", "no", "4")),
}
_LONGEST_OPTION = 60


def dialog_for(question: Question) -> Dialog:
    if question.call:
        return _approval(question, question.call)
    title = f"Your answer to {asker(question)}"
    if question.kind in ("input", "editor"):
        return Field(title, question.default or "", multiline=question.kind == "editor")
    if question.kind == "confirm":
        options = [Option(one, one.title(), words=(one[0], one[:2], one)) for one in question.options]
        return Menu(title, options, at=None, strict=True, prompt="y or n, then enter", escape="dismisses")
    options = [Option(one, f"{n}. {one}", words=(str(n), one.lower())) for n, one in enumerate(question.options, 1)]
    return Menu(title, options, at=None, prompt="a number, or type to filter", escape="dismisses")


def asker(question: Question) -> str:
    return "the agent" if question.source == "ask-user" else question.source


def lead_for(question: Question) -> RenderableType:
    """What is asked goes to the scrollback, where no length of it is cut."""
    if call := question.call:
        body = Group(*_reasons(call), *calls.arguments(call.tool, call.args, call.diff), *_rule(call))
        head = text(("title", escape_invisible(call.tool)), " needs your approval")
        return Group(Hanging("warning", "? ", head), Hanging("warning", "  │ ", body, "  │ "))
    parts = [text(("muted", f"{asker(question)} asks: "), ("title", question.title))]
    parts += [text(question.detail)] if question.detail else []
    if any(len(option) > _LONGEST_OPTION for option in question.options):
        parts += [text(f"{number}. {option}") for number, option in enumerate(question.options, 1)]
    return Hanging("warning", "? ", Group(*parts))


def _approval(question: Question, call: PendingCall) -> Dialog:
    scope = (("agent", call.caller.agent_id), ("project", call.caller.project_id))
    where = " and ".join(f"this {kind}" for kind, id in scope if id) or "every agent and folder"
    details = {"session": "saves the rule for this session", "always": f"saves the rule for {where}"}
    options = [_CHOICES[name]._replace(detail=details.get(name, "")) for name in question.options]
    is_call = question.title == f"Run {call.tool}?"  # and not a host or a path that a command wants
    title = f"{question.title} {calls.CallView(call.tool, call.args).subject * is_call}".rstrip()
    return Menu(title, options, at=None, strict=True, prompt="a letter, then enter", escape="interrupts")


def _reasons(call: PendingCall) -> Iterator[RenderableType]:
    if call.reason:
        yield Hanging("muted", "why: ", text(("warning", call.reason)))


def _rule(call: PendingCall) -> Iterator[RenderableType]:
    if call.rule:
        yield Hanging("muted", "rule: ", text(("muted", escape_invisible(call.rule))))
