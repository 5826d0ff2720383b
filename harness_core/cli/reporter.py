"""Following a run in plain text, and putting its questions to the person."""

from typing import TYPE_CHECKING, Any

import click
import msgspec

from harness_core.cli.output import show_progress, warn
from harness_core.display import run_text
from harness_core.display.safe import one_line, printable
from harness_core.errors import NotFound
from hookspecs import Question

if TYPE_CHECKING:
    from harness_core.api.harness import Harness
    from harness_core.run_events import RunEvent


class Reporter:
    def __init__(self, harness: Harness, *, stream: bool) -> None:
        self._harness = harness
        self.streams = stream

    def __call__(self, event: RunEvent) -> None:
        data = event.data
        match event.type:
            case "message.delta" if self.streams:
                click.echo(printable(data["text"]), nl=False)
            case "message.assistant" if data["text"] and self.streams:
                click.echo()
            case "message.assistant" if data["text"] and data["calls"]:
                warn(data["text"])
            case "tool.started":
                warn(run_text.call_line(data["name"], data["args"]))
            case "tool.finished" if data["isError"]:
                warn(run_text.failure_line(data["name"], data["text"]))
            case "child.event" if data["type"] == "tool.started":
                warn("  " + run_text.call_line(data["data"]["name"], data["data"]["args"]))
            case "session.compacted":
                warn(
                    f"Compacted the conversation from about {data['tokensBefore']:,} to {data['tokensAfter']:,} tokens."
                )
            case notice if notice in run_text.NOTICES:
                warn(data["message"])
            case "extension.notice" if data["kind"] == "notify":
                warn(f"{data['pluginId']}: {one_line(data['message'])}")
            case "extension.notice" if data["kind"] == "progress" and data["pluginId"] == "models":
                show_progress(data["message"], data["fraction"])
            case "model.retry":
                dropped = "\nThe text above is dropped. " if data["discard"] and self.streams else ""
                warn(dropped + run_text.retry_line(data))
            case "question.asked":
                self._ask(data)

    def _ask(self, data: dict[str, Any]) -> None:
        from harness_core.cli.asking import Asking, Gone

        question, questions = msgspec.convert(data, Question), self._harness.questions
        try:
            questions.answer(
                question.id, Asking(question, lambda: question.id in [q.id for q in questions.list()]).answer()
            )
        except Gone, NotFound:
            warn("\nThe question is no longer waiting.")
        except click.ClickException as error:
            warn(error.message)
            questions.answer(question.id, None)
