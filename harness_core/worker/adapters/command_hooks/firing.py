"""Which of a bundle's hooks hear an event, and what their answers leave behind."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from hookspecs import AddContext, Context, Deny
from hookspecs.frozen import Frozen

from .answer import HookAnswer
from .handler import Handler
from .runner import CommandRunner


class RunningAgent(Frozen, frozen=True):
    """An agent at work. `scope` is that of the hooks in its own file, if they are this bundle's."""

    names: tuple[str, ...]
    scope: str | None


class HookEvents:
    """Fires an event at the hooks that match it and are switched on.

    The session's state keeps the files whose hooks are on, as `used`, and the `once` hooks that are `spent`.
    """

    def __init__(self, handlers: Sequence[Handler], runner: CommandRunner) -> None:
        self.handlers = handlers
        self.runner = runner
        self.agents: dict[str | None, RunningAgent] = {}
        """By the id of the child turn."""
        self.halt: str | None = None
        """Why a hook wants the run to stop."""
        self._prompt_id: str | None = None

    def fire(self, event: str, ctx: Context, subjects: Collection[str] = (), /, **fields: Any) -> list[HookAnswer]:
        return list(self.answers(self.matching([event], subjects, ctx), ctx, **fields).values())

    def matching(self, events: Collection[str], subjects: Collection[str], ctx: Context) -> list[Handler]:
        handlers = (handler for handler in self.handlers if handler.event in events)
        return [handler for handler in handlers if handler.matches(subjects) and self._is_on(handler, ctx)]

    def answers(self, handlers: list[Handler], ctx: Context, /, **fields: Any) -> dict[Handler, HookAnswer]:
        if agent := self.agents.get(ctx.run_id):
            fields |= {"agent_id": ctx.run_id, "agent_type": agent.names[0]}
        else:
            self._prompt_id = ctx.run_id
        answers = self.runner.answers(handlers, ctx, prompt_id=self._prompt_id, **fields)
        self.halt = self.halt or joined(answer.halt for answer in answers.values())
        for handler, answer in answers.items():
            if handler.once and not (answer.block or answer.failed):
                ctx.state.setdefault("spent", []).append(handler.key)
        return answers

    def scope_of(self, kind: str, name: str, ctx: Context) -> str | None:
        """The scope of the hooks in the front matter of the file that goes by this name, if it has any."""
        scopes = {handler.scope for handler in self.handlers if handler.scope}
        scope: str | None = ctx._ask("library.scope", {"kind": kind, "name": name}) if scopes else None
        return scope if scope in scopes else None

    def use(self, kind: str, name: str, ctx: Context) -> None:
        """Switch on the hooks of a skill or a command, for the rest of the session."""
        if (scope := self.scope_of(kind, name, ctx)) and scope not in ctx.state.setdefault("used", []):
            ctx.state["used"].append(scope)

    def _is_on(self, handler: Handler, ctx: Context) -> bool:
        if handler.scope is None:
            return True
        if (agent := self.agents.get(ctx.run_id)) and agent.scope == handler.scope:
            return True
        state = ctx.state if ctx.session_id else {}
        return handler.scope in state.get("used", ()) and handler.key not in state.get("spent", ())


def joined(texts: Iterable[str | None]) -> str | None:
    return "\n".join(dict.fromkeys(filter(None, texts))) or None


def context_in(answers: Iterable[HookAnswer]) -> AddContext | None:
    text = joined(answer.context for answer in answers)
    return AddContext(text) if text else None


def refusal_in(answers: Iterable[HookAnswer]) -> Deny | None:
    reason = joined(answer.block or answer.halt for answer in answers)
    return Deny(reason) if reason else None
