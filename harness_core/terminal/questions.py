"""Approvals, and the questions of the agent and of plugins, as dialogs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from prompt_toolkit.application import get_app
from rich.console import Group, RenderableType

from harness_core.agent.questions import rules_for
from harness_core.display.safe import escape_invisible
from harness_core.errors import UsageError
from harness_core.terminal import calls
from harness_core.terminal.dialogs import Dialog, Field, Menu, MenuItem, Picked
from harness_core.terminal.painter import Hanging, quoted, text
from hookspecs import Question
from hookspecs.payloads import PendingCall

_CHOICES = {
    "once": MenuItem("once", "Yes, once", mark=("accent", "y"), words=("y", "ye", "yes", "o", "once", "1")),
    "session": MenuItem("session", "Yes, for this session", mark=("accent", "s"), words=("s", "session", "2")),
    "always": MenuItem("always", "Yes, always", mark=("accent", "a"), words=("a", "always", "3")),
    "no": MenuItem("no", "No", mark=("accent", "n"), words=("n", "no", "4")),
    "reason": MenuItem("reason", "No, with a reason", mark=("accent", "r"), words=("r", "reason")),
    "edit": MenuItem("edit", "Edit the rule", mark=("accent", "e"), words=("e", "edit")),
}
_LONGEST_OPTION = 60


def dialog_for(question: Question) -> Dialog:
    if question.call:
        return ApprovalDialog(question, question.call)
    title = f"Your answer to {_asker(question)}"
    if question.kind in ("input", "editor"):
        return Field(title, question.default or "", multiline=question.kind == "editor")
    if question.kind == "confirm":
        options = [MenuItem(one, one.title(), words=(one[0], one[:2], one)) for one in question.options]
        return Menu(title, options, at=None, strict=True, prompt="y or n, then enter", escape="dismisses")
    options = [MenuItem(one, f"{n}. {one}", words=(str(n), one.lower())) for n, one in enumerate(question.options, 1)]
    own_words = "Enter tells the agent this instead." if question.source == "ask-user" else ""
    prompt = "a number, or your own words" if own_words else "a number, or type to filter"
    return Menu(title, options, at=None, prompt=prompt, takes_text=own_words, escape="dismisses")


def _asker(question: Question) -> str:
    return "the agent" if question.source in ("ask-user", "modes") else question.source


def lead_for(question: Question) -> RenderableType:
    """What is asked goes to the scrollback, where no length of it is cut."""
    if call := question.call:
        head = text(("title", escape_invisible(call.tool)), " needs your approval")
        return Group(Hanging("warning", "? ", head), quoted(*_particulars(call), role="warning"))
    parts = [text(("muted", f"{_asker(question)} asks: "), ("title", question.title))]
    parts += [text(question.detail)] if question.detail else []
    if any(len(option) > _LONGEST_OPTION for option in question.options):
        parts += [text(f"{number}. {option}") for number, option in enumerate(question.options, 1)]
    return Hanging("warning", "? ", Group(*parts))


class Decision(NamedTuple):
    """The answer to an approval, as `questions.answer` takes it."""

    answer: str
    rule: str | None = None
    reason: str | None = None


class ApprovalDialog(Dialog):
    """A menu, from which a field opens to edit the rule or to say why not. Escape leads back from those."""

    def __init__(self, question: Question, call: PendingCall) -> None:
        super().__init__()
        self._question, self._call, self._rule = question, call, call.rule
        self._show(self._menu(), self._picked)

    @property
    def stray(self) -> str:
        return self._step.stray

    def close(self, answer: object) -> None:
        if answer is None:
            self._step_to(self._menu(), self._picked)
        else:
            super().close(answer)

    def _menu(self) -> Menu:
        call, rule = self._call, escape_invisible(self._rule or "")
        scope = (("agent", call.caller.agent_id), ("project", call.caller.project_id))
        where = " and ".join(f"this {kind}" for kind, id in scope if id) or "every agent and folder"
        details = {
            "session": "saves the rule for this session",
            "always": f"saves the rule for {where}",
            "reason": "tell the agent what to do instead",
            "edit": rule,
        }
        names = (*self._question.options, "reason", *(["edit"] if rule else []))
        options = [_CHOICES[name]._replace(detail=details.get(name, "")) for name in names]
        title = self._question.title
        if title == f"Run {call.tool}?":  # and not a host or a path that a command wants
            title += f" {calls.CallView(call.tool, call.args).subject}"
        return Menu(title, options, at=None, strict=True, prompt="a letter, then enter", escape="interrupts")

    def _picked(self, picked: Picked) -> None:
        if picked.value == "reason":
            self._step_to(Field("Why not? The agent reads this."), lambda why: self.close(Decision("no", reason=why)))
        elif picked.value == "edit":
            self._step_to(Field("The rule to save, in which * is any text", self._rule or ""), self._edited)
        else:
            self.close(Decision(picked.value, self._rule if picked.value in ("session", "always") else None))

    def _edited(self, rule: str) -> None:
        try:
            rules_for(self._question, rule)
        except UsageError as error:
            self._step_to(Field(error.message, rule), self._edited)
        else:
            self._rule = rule
            self._step_to(self._menu(), self._picked)

    def _show(self, step: Dialog, then: Callable[[Any], None]) -> None:
        self._step = step
        self.window, self.container, self.escape_interrupts = step.window, step.container, step.escape_interrupts
        step.answer.add_done_callback(lambda answered: then(answered.result()))

    def _step_to(self, step: Dialog, then: Callable[[Any], None]) -> None:
        self._show(step, then)
        get_app().layout.focus(self.window)


def _particulars(call: PendingCall) -> Iterator[RenderableType]:
    if call.reason:
        yield Hanging("muted", "why: ", text(("warning", call.reason)))
    yield from calls.arguments(call.tool, call.args, call.diff)
    if call.rule:
        yield Hanging("muted", "rule: ", text(("muted", escape_invisible(call.rule))))
    if call.covers:
        yield Hanging("muted", "      ", text(("warning", f"It covers {call.covers}.")))
