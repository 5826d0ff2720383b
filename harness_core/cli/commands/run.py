"""`harness run`."""

import os
import signal
import stat
import sys
import threading
from typing import Any

import click

from harness_core.cli.invocation import Invocation
from harness_core.cli.options import (
    json_option,
    run_arguments,
    turn_options,
)
from harness_core.cli.output import print_json, warn
from harness_core.cli.reporter import Reporter
from harness_core.errors import Stopped, UsageError
from hookspecs import Usage
from hookspecs.text import decoded

EXIT_STATUS = {"done": 0, "failed": 1, "stopped": 3, "interrupted": 130}
_MAX_INPUT = 16 << 20


@click.command("run")
@click.argument("prompt", required=False)
@turn_options
@json_option
@click.pass_obj
def command(invocation: Invocation, /, prompt: str | None, as_json: bool, **options: Any) -> int:
    """Run one turn. The answer goes to standard output, and all else to standard error.

    Piped input follows the prompt, or is the prompt if there is none.

    \b
      harness run "Summarise README.md" --model openai-chat:NAME
      harness run "What went wrong?" --attach ~/crash.log
      harness run "Stage the fix" --allow edit --allow 'bash(git add *)'
      git diff | harness run "Review this change"
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prompt, harness = prompt_from(prompt), invocation.harness
    reporter = Reporter(harness, stream=sys.stdout.isatty() and not as_json)
    interactive = os.isatty(0) and sys.stderr.isatty()
    arguments = run_arguments(invocation, **options)
    try:
        result = harness.sessions.run(prompt, interactive=interactive, on_event=reporter, **arguments)
    except Stopped as error:
        if as_json:  # a script reads the same fields after every status 3
            unstarted = {"runId": None, "sessionId": arguments.get("session_id"), "status": "stopped", "answer": ""}
            print_json(unstarted | {"usage": Usage(), "denied": [], "error": str(error)})
        raise
    if as_json:
        print_json(result)
    print_result("" if as_json or reporter.streams else result.answer, result.error)
    return EXIT_STATUS[result.status]


def prompt_from(given: str | None) -> str:
    """The argument, and then what is piped in."""
    prompt = "\n\n".join(filter(None, (None if given == "-" else given, _piped(asked_for=given == "-"))))
    if not prompt.strip():
        raise UsageError("The prompt is empty.", "Give a PROMPT, or pipe one in.")
    return prompt


def print_result(answer: str, error: str | None) -> None:
    if answer:
        sys.stdout.buffer.write(answer.removesuffix("\n").encode() + b"\n")
    if error:
        warn(error)


def _piped(*, asked_for: bool) -> str:
    """A slow producer is waited for, since a turn on half its input would be a wrong one."""
    if sys.stdin is None or (stat.S_ISCHR(os.fstat(0).st_mode) and not asked_for):
        return ""
    notice = threading.Timer(0.75, warn, ["Waiting for standard input to end. If none is meant, add: < /dev/null"])
    if not os.isatty(0):
        notice.start()
    try:
        data = sys.stdin.buffer.read(_MAX_INPUT + 1)
    finally:
        notice.cancel()
    if len(data) > _MAX_INPUT:
        raise UsageError(f"Standard input is larger than {_MAX_INPUT >> 20} MiB.", "Name the file in the prompt.")
    if b"\0" in data:
        raise UsageError("Standard input is not UTF-8 text.")
    return decoded(data, "replace").strip("\n")
