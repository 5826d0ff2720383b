"""A run's events in words, the same in every face."""

from itertools import takewhile

import msgspec

from harness_core.display.safe import one_line
from harness_core.run_events import ModelChanged, ModelRetry, PluginSent, ToolProgress


def call_line(tool: str, args: object) -> str:
    return one_line(f"> {tool} {msgspec.json.encode(args)[:200].decode(errors='ignore')}")


def failure_line(tool: str, result: str) -> str:
    return one_line(f"! {tool}: {result[-500:]}")


def closing_notes(result: str) -> str:
    """The lines in brackets that follow a command's output, such as its status and what the sandbox refused."""
    notes = takewhile(lambda line: line.startswith("["), reversed(result.split("\n")))
    return "\n".join(reversed(list(notes))) or result


def retry_notice(retry: ModelRetry) -> str:
    return f"Trying again in {retry.seconds:g} s. {one_line(retry.reason[:300])}"


def plugin_notice(done: PluginSent | ModelChanged) -> str:
    what = "started this turn." if isinstance(done, PluginSent) else f"changed the model to {done.model}."
    return one_line(f"{done.plugin_id} {what}")


def steered_notice(running: bool) -> str:
    return "It goes with the model's next request." if running else "No turn is running, so it waits for the next."


def progress(event: ToolProgress) -> str:
    return f"{event.size:,} bytes so far, which a guard reads first"
