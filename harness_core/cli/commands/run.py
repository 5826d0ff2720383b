"""`harness run`: one turn, followed in plain text."""

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import click

from harness_core import run_events as events
from harness_core.cancel import CancelToken
from harness_core.command_kit.inputs import prompt_from
from harness_core.command_kit.invocation import Invocation, clean_up_on_signals
from harness_core.command_kit.options import (
    OUTPUT_SCHEMA,
    USER,
    json_option,
    plugin_options,
    run_arguments,
    turn_options,
)
from harness_core.command_kit.output import print_answer, print_json, print_json_line, show_progress, warn
from harness_core.display import run_text
from harness_core.display.safe import one_line, printable, revealed
from harness_core.errors import HarnessError, Stopped
from hookspecs import Usage

if TYPE_CHECKING:
    from harness_core.api.harness import Harness

EXIT_STATUS = {"done": 0, "failed": 1, "stopped": 3, "waiting": 4, "interrupted": 130}

type Form = Literal["text", "output", "json", "events"]
"""What standard output gets: the answer, the value that fits a schema, the whole result, or every event."""


@click.command("run")
@click.argument("prompt", required=False)
@turn_options
@plugin_options
@USER.on("user_id")
@OUTPUT_SCHEMA.on("output_schema")
@click.option("--events", "as_events", is_flag=True, help="Print a line of JSON for each event, the result last.")
@json_option
@click.pass_obj
def command(invocation: Invocation, /, prompt: str | None, as_json: bool, as_events: bool, **options: Any) -> int:
    """Send one prompt, and print the answer. It goes to standard output, and all else to standard error.

    Piped input follows the prompt, or is the prompt if there is none.

    \b
      harness run "Summarise README.md" --model openai-chat:NAME
      harness run "What went wrong?" --attach ~/crash.log
      harness run "Stage the fix" --allow edit --allow 'bash(git add *)'
      harness run "List the TODOs" --tools read,grep --max-requests 10 --output-schema todos.json
      git diff | harness run "Review this change"
    """
    clean_up_on_signals()
    whole, harness = prompt_from(prompt), invocation.harness
    piped = prompt not in (None, "", "-", whole)
    interactive = os.isatty(0) and sys.stderr.isatty()
    form: Form = (
        "events" if as_events else "json" if as_json else "text" if options["output_schema"] is None else "output"
    )
    reporter, arguments = Reporter(harness, form), run_arguments(invocation, **options)
    if options["plugins"]:
        harness.plugins.on_output(_show_output)
    harness.sessions.on_wake(lambda session_id: None)  # this command waits for no plugin's thread
    try:
        result = reporter.follow(
            partial(harness.sessions.run, whole, piped=piped, interactive=interactive, **arguments)
        )
    except Stopped as error:
        if form == "json":  # a script reads the same fields after every status 3
            unstarted = {"runId": None, "sessionId": arguments["session_id"], "status": "stopped", "answer": ""}
            rest = {"usage": Usage(), "denied": [], "error": str(error), "finishReason": None, "output": None}
            print_json(unstarted | rest)
        raise
    while result.status == "done" and (later := _plugins_turn(harness, result.session_id, reporter)):
        reporter.print_answer(result)
        usage, denied = result.usage + later.usage, result.denied + later.denied
        result = later.replace(usage=usage, denied=denied, output=result.output)
    reporter.finish(result)
    return EXIT_STATUS[result.status]


def _plugins_turn(harness: Harness, session_id: str, reporter: Reporter) -> events.RunResult | None:
    """One that cannot start must not cost the person the answer that they have."""
    try:
        return reporter.follow(partial(harness.sessions.wake, session_id))
    except HarnessError as error:
        warn(f"A plugin's message waits for the session's next turn. {error.message}")
        return None


def _show_output(plugin_id: str, text: str) -> None:
    warn("\n".join(f"{plugin_id} | {line}" for line in text.splitlines()))


class Reporter:
    """The listener of `harness run`. It tells what happens on standard error, and prints the result in its `form`."""

    def __init__(self, harness: Harness, form: Form) -> None:
        self._harness = harness
        self._form = form
        self._streams = form == "text" and sys.stdout.isatty()
        self._is_in_line = False
        self._shown_live: set[str] = set()
        self._cancel = CancelToken()
        self._result: events.RunResult | None = None
        self._failure: OSError | None = None
        """Why nothing more can be shown, as when the reader of a pipe has left. It cancels the turn."""

    def follow[T](self, turn: Callable[..., T]) -> T | events.RunResult:
        """Run a turn. One that Ctrl-C has ended still gives its result."""
        self._result = None
        try:
            return turn(on_event=self, cancel=self._cancel)
        except KeyboardInterrupt:
            if self._result is None:
                raise
            return self._result

    def print_answer(self, result: events.RunResult) -> None:
        if self._form == "text" and not self._streams:
            print_answer(result.answer)

    def finish(self, result: events.RunResult) -> None:
        if self._failure:
            raise self._failure
        self.print_answer(result)
        if self._form == "json":
            print_json(result)
        elif self._form == "output" and result.status == "done":  # only what has passed the schema is printed
            print_json_line(result.output)
        if result.error:
            warn(result.error)

    def __call__(self, event: events.RunEvent) -> None:
        if isinstance(event.body, events.RunEnded):
            self._result = event.body
        try:
            self._show(event)
        except OSError as error:
            if not self._failure:  # on a thread, since what it waits for may be waiting to report
                threading.Thread(target=self._cancel.cancel, daemon=True).start()
            self._failure = error

    def _show(self, event: events.RunEvent) -> None:
        if self._form == "events":
            print_json_line(event)
        body = event.body
        if isinstance(body, events.ToolOutput):
            click.echo(revealed(body.text.replace("\r", "\n")), nl=False, err=True)
            self._shown_live.add(body.call_id)
            self._is_in_line = not body.text.endswith(("\r", "\n"))
        elif self._is_in_line:
            click.echo(err=True)
            self._is_in_line = False
        match body:
            case events.TextDelta() if self._streams:
                click.echo(printable(body.text), nl=False)
            case events.AssistantSaid() if body.text and self._streams:
                click.echo()
            case events.AssistantSaid() if body.text and body.calls:
                warn(body.text)
            case events.ToolStarted():
                warn(run_text.call_line(body.name, body.args))
            case events.ToolFinished(is_error=True):
                unsaid = run_text.closing_notes(body.text) if body.call_id in self._shown_live else body.text
                warn(run_text.failure_line(body.name, unsaid))
            case events.ChildEvent(body=events.ToolStarted() as call):
                warn("  " + run_text.call_line(call.name, call.args))
            case events.PluginMessage():
                warn(f"{body.plugin_id}: {one_line(body.message)}")
            case events.PluginProgress(plugin_id="models"):
                show_progress(body.message, body.fraction)
            case events.ModelRetry(discard=True) if self._streams:
                warn(f"\nThe text above is dropped. {run_text.notice(body)}")
            case events.QuestionAsked():
                from harness_core.cli.questions import ask  # most runs ask nothing

                ask(self._harness, body)
            case _ if message := run_text.notice(body):
                warn(message)
