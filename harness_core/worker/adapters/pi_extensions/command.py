"""What `pi -p TASK` does when an extension starts it: a child turn, under this turn's gate, guards and budget."""

import json
import os
from argparse import ArgumentError, ArgumentParser
from pathlib import Path

from hookspecs import AssistantMessage, Context, ToolError

from .shapes import their_message

_WITH_A_VALUE = ("--mode", "--model", "--provider", "--thinking", "--tools", "--session", "--session-dir", "--skill")
_SYSTEM = ("--system-prompt", "--append-system-prompt")


def run(ctx: Context, words: list[str]) -> str:
    """What the command prints. The session's own model answers, and options for Pi's own files are passed over."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for option in (*_WITH_A_VALUE, "--extension", "-e"):
        parser.add_argument(option)
    parser.add_argument(*_SYSTEM, action="append", dest="system", default=[])
    parser.add_argument("-p", "--print", action="store_true")
    try:
        options, rest = parser.parse_known_args(words)
    except ArgumentError as error:
        raise ToolError(str(error)) from error
    if not (options.print or options.mode == "json"):
        raise ToolError("Of Pi's command, only `pi -p TASK` works here.")
    task = "\n\n".join(_text(word[1:]) if word[0] == "@" else word for word in rest if word and word[0] != "-")
    tools = options.tools and [name for name in options.tools.split(",") if name in ctx.session.tools]
    system = "\n\n".join(map(_text, options.system)) or None
    answer = ctx.run(task, system=system, tools=[] if "--no-tools" in rest else tools)
    if options.mode != "json":
        return answer
    message = their_message(AssistantMessage(answer), ctx.session.model)
    events = [{"type": "message_end", "message": message}, {"type": "agent_end", "messages": [message]}]
    return "\n".join(map(json.dumps, events))


def _text(given: str) -> str:
    """Pi takes a text, or the path of one."""
    return Path(given).read_text(errors="replace") if os.path.isfile(given) else given
