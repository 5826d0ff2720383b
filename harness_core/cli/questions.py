"""A turn's questions, put to the person at a plain terminal."""

import os
import select
import sys
import termios
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import click

from harness_core.agent.questions import rules_for
from harness_core.api.harness import Harness
from harness_core.command_kit.output import warn
from harness_core.display.safe import one_line
from harness_core.errors import NotFound, UsageError
from hookspecs import Question
from hookspecs.programs import trusted_environment


def ask(harness: Harness, question: Question) -> None:
    questions = harness.questions
    prompt = _Prompt(question, lambda: any(one.id == question.id for one in questions.list()))
    try:
        questions.answer(question.id, prompt.answer(), rule=prompt.rule, reason=prompt.reason)
    except NotFound:
        warn("\nThe question is no longer waiting.")
    except click.ClickException as error:
        warn(error.message)
        questions.answer(question.id, None)


class _Prompt:
    """One question. To an approval the person may add a `rule` or a `reason`."""

    def __init__(self, question: Question, is_waiting: Callable[[], bool]) -> None:
        self._question = question
        self._is_waiting = is_waiting
        self.rule: str | None = None
        self.reason: str | None = None

    def answer(self) -> str | None:
        with suppress(termios.error):  # what was typed before the question was shown is no answer to it
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        question = self._question
        asker = "" if question.source in ("gate", "ask-user", "modes") else f"{question.source} asks: "
        warn(f"{asker}{question.title}\n{question.detail}".strip())
        confirm = partial(self._pick, "Your answer:", "yes")
        ways = {"approval": self._approval, "select": self._select, "input": self._input, "editor": self._editor}
        try:
            return ways.get(question.kind, confirm)()
        except EOFError:
            warn("")
            return None

    def _approval(self) -> str:
        call = self._question.call
        rule = call.rule if call else None
        while call and rule:
            scope = (("agent", call.caller.agent_id), ("project", call.caller.project_id))
            where = " and ".join(f"the {kind} {id}" for kind, id in scope if id) or "every agent and folder"
            warn(one_line(f"Session and always save the rule {rule} for {where}."))
            if (choice := self._pick("Allow it?", "once", "reason", "edit")) != "edit":
                break
            rule = self._edited(rule)
        else:
            choice = self._pick("Allow it?", "once", "reason")
        if choice == "reason":
            self.reason = self._line("Why not? The agent reads this: ")
            return "no"
        self.rule = rule if choice in ("session", "always") else None
        return choice

    def _edited(self, rule: str) -> str:
        typed = self._line("The rule to save, in which * is any text: ") or rule
        try:
            rules_for(self._question, typed)
        except UsageError as error:
            warn(error.message)
            return rule
        return typed

    def _select(self) -> str | None:
        options = self._question.options
        warn("\n".join(f"  {number}. {one_line(option)}" for number, option in enumerate(options, 1)))
        choices = {option.lower(): option for option in options} | {str(n): one for n, one in enumerate(options, 1)}
        return self._choose(f"Choose 1 to {len(options)}, or Enter for none: ", choices | {"": ""}) or None

    def _input(self) -> str | None:
        default = self._question.default
        return self._line(f"[{one_line(default)}] > " if default else "> ") or default

    def _editor(self) -> str | None:
        text = self._question.default or ""
        warn(text)
        match self._line("[e]dit it, [k]eep it, or Enter to dismiss: ").lower()[:1]:
            case "e":
                return click.edit(text, env=trusted_environment(), require_save=False)
            case "k":
                return text
        return None

    def _pick(self, prompt: str, yes: str, *more: str) -> str:
        options = (*self._question.options, *more)
        choices = {name: option for option in options for name in (option, option[0])}
        menu = ", ".join(f"[{option[0]}]{option[1:]}" for option in options)
        return self._choose(f"{prompt} {menu} (default no): ", choices | {"": "no", "y": yes, "yes": yes})

    def _choose(self, prompt: str, choices: dict[str, str]) -> str:
        while (typed := self._line(prompt).lower()) not in choices:
            pass
        return choices[typed]

    def _line(self, prompt: str) -> str:
        """Unlike `input`, this gives up when the question does."""
        click.echo(prompt, nl=False, err=True)
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            if not self._is_waiting():
                raise NotFound("The question expired, or was answered elsewhere.")
        if not (line := os.read(sys.stdin.fileno(), 1 << 16)):
            raise EOFError
        return line.decode(errors="replace").strip()
