"""A run's events in words, the same in every face."""

from itertools import takewhile

import msgspec

from harness_core import run_events as events
from harness_core.display.safe import one_line


def call_id(run_id: str | None, id: str) -> str:
    """A call's id, made unique in its session. Some models number their calls afresh in each turn and child turn."""
    return f"{run_id}:{id}"


def call_line(tool: str, args: object) -> str:
    return one_line(f"> {tool} {msgspec.json.encode(args)[:200].decode(errors='ignore')}")


def failure_line(tool: str, result: str) -> str:
    return one_line(f"! {tool}: {result[-500:]}")


def closing_notes(result: str) -> str:
    """The lines in brackets that follow a command's output, such as its status and what the sandbox refused."""
    notes = takewhile(lambda line: line.startswith("["), reversed(result.split("\n")))
    return "\n".join(reversed(list(notes))) or result


def notice(body: events.EventBody | None) -> str:
    """What an event tells the person, in the harness's words or a plugin's. Most tell them nothing."""
    match body:
        case events.Notice():
            return body.message
        case events.PluginMessage():
            return f"{body.plugin_id}: {body.message}"
        case events.PluginSent():
            return one_line(f"{body.plugin_id} started this turn.")
        case events.ModelChanged():
            return one_line(f"{body.plugin_id} changed the model to {body.model}.")
        case events.ModelRetry():
            return f"Trying again in {body.seconds:g} s. {one_line(body.reason[:300])}"
        case events.SessionCompacted():
            return f"Compacted the conversation from about {body.tokens_before:,} to {body.tokens_after:,} tokens."
    return ""


def steered_notice(running: bool) -> str:
    return "It goes with the model's next request." if running else "No turn is running, so it waits for the next."


def progress(event: events.ToolProgress) -> str:
    return f"{event.size:,} bytes so far, which a guard reads first"
