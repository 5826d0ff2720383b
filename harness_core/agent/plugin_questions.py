"""What `ctx.select`, `confirm`, `input` and `editor` ask of a turn."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from harness_core.agent.questions import Questions
from harness_core.agent.turn import RunningTurns
from harness_core.errors import UsageError
from harness_core.host.call_context import CallContext
from harness_core.host.ctx_services import Long, Short
from harness_core.host.features import core_hookimpl
from harness_core.plugins.plugin import Plugin
from hookspecs import Question


class PluginQuestions:
    def __init__(self, questions: Questions, running: RunningTurns) -> None:
        self._questions = questions
        self._running = running

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        return {"question": self._ask, "question.withdraw": self._withdraw}

    def _withdraw(self, context: CallContext, plugin: Plugin) -> None:
        for question in self._questions.waiting():
            if (question.session_id, question.source) == (context.session_id, plugin.id) and not question.call:
                self._questions.answer(question.id, None)

    def _ask(
        self,
        context: CallContext,
        plugin: Plugin,
        kind: Literal["select", "confirm", "input", "editor"],
        title: Short,
        detail: Long = "",
        options: Annotated[tuple[Short, ...], Meta(max_length=1000)] = (),
        default: Long | None = None,
        timeout: Annotated[float, Meta(gt=0)] | None = None,
    ) -> str | None:
        if kind == "select" and not options:
            raise UsageError("There are no options to select from.")
        if (turn := self._running.find(context.run_id)) is None:
            return None
        options = {"select": options, "confirm": ("yes", "no")}.get(kind, ())
        question = Question("", kind, title, detail, options, default, plugin.id)
        return self._questions.ask(context, turn.plugins.hooks, question, timeout)
