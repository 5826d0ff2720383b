"""Putting a run's questions to the person at a plain terminal."""

import os
import select
import sys
from collections.abc import Callable

import click

from harness_core.cli.output import warn
from harness_core.display.safe import one_line
from hookspecs import Question


class Gone(Exception):
    """The question expired, or was answered elsewhere."""


class Asking:
    def __init__(self, question: Question, is_waiting: Callable[[], bool]) -> None:
        self._question = question
        self._is_waiting = is_waiting

    def answer(self) -> str | None:
        question = self._question
        asker = "" if question.source in ("gate", "ask-user") else f"{question.source} asks: "
        warn(f"{asker}{question.title}\n{question.detail}".strip())
        try:
            return getattr(self, f"_{question.kind}")()  # type: ignore[no-any-return]
        except EOFError:
            warn("")
            return None

    def _approval(self) -> str:
        if (call := self._question.call) and call.rule:
            scope = (("agent", call.caller.agent_id), ("project", call.caller.project_id))
            where = " and ".join(f"the {kind} {id}" for kind, id in scope if id) or "every agent and folder"
            warn(one_line(f"Session and always save the rule {call.rule} for {where}."))
        return self._pick("Allow it?", yes="once")

    def _confirm(self) -> str:
        return self._pick("Your answer:", yes="yes")

    def _select(self) -> str | None:
        options = self._question.options
        warn("\n".join(f"  {number}. {one_line(option)}" for number, option in enumerate(options, 1)))
        choices = {option.lower(): option for option in options} | {str(n): one for n, one in enumerate(options, 1)}
        while (
            typed := self._line(f"Choose 1 to {len(options)}, or Enter for none: ").lower()
        ) and typed not in choices:
            pass
        return choices[typed] if typed else None

    def _input(self) -> str | None:
        default = self._question.default
        return self._line(f"[{one_line(default)}] > " if default else "> ") or default

    def _editor(self) -> str | None:
        text = self._question.default or ""
        warn(text)
        match self._line("[e]dit it, [k]eep it, or Enter to dismiss: ").lower()[:1]:
            case "e":
                return click.edit(text, require_save=False)
            case "k":
                return text
        return None

    def _pick(self, prompt: str, yes: str) -> str:
        options = self._question.options
        choices = {name: option for option in options for name in (option, option[0])} | {
            "": "no",
            "y": yes,
            "yes": yes,
        }
        menu = ", ".join(f"[{option[0]}]{option[1:]}" for option in options)
        while (typed := self._line(f"{prompt} {menu} (default no): ").lower()) not in choices:
            pass
        return choices[typed]

    def _line(self, prompt: str) -> str:
        """Unlike `input`, this gives up when the question does."""
        click.echo(prompt, nl=False, err=True)
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            if not self._is_waiting():
                raise Gone
        if not (line := os.read(sys.stdin.fileno(), 1 << 16)):
            raise EOFError
        return line.decode(errors="replace").strip()
