"""What `pi -p TASK` does when an extension starts it: a child turn, under this turn's gate, guards and budget."""

import json
import os
from argparse import ArgumentError, ArgumentParser
from pathlib import Path

from hookspecs import AssistantMessage, Context, ToolError

from .shapes import their_message, their_name

_UNUSED = (
    *("--model", "--models", "--provider", "--api-key", "--thinking", "--name", "-n", "--extension", "-e", "--skill"),
    *("--session", "--session-id", "--session-dir", "--fork", "--prompt-template", "--theme"),
)
"""The options with a value that are passed over."""
_SYSTEM = ("--system-prompt", "--append-system-prompt")


def run(ctx: Context, words: list[str], piped: str) -> str:
    """What the command prints. The session's own model answers, and options for Pi's own files are passed over."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for names in (_UNUSED, ["--mode"], ["--tools", "-t"], ["--exclude-tools", "-xt"]):
        parser.add_argument(*names)
    parser.add_argument("--no-tools", "-nt", action="store_true")
    parser.add_argument("-ne", "-ns", "-np", "-nc", "-na", "-nbt", action="store_true")  # not -n with a value
    parser.add_argument(*_SYSTEM, action="append", dest="system", default=[])
    parser.add_argument("-p", "--print", action="store_true")
    end = words.index("--") if "--" in words else len(words)
    try:
        options, rest = parser.parse_known_args(words[:end])
    except ArgumentError as error:
        raise ToolError(str(error)) from error
    if not (options.print or options.mode == "json"):
        raise ToolError("Of Pi's command, only `pi -p TASK` works here.")
    said = [*(word for word in rest if not word.startswith("-")), *words[end + 1 :]]
    task = "\n\n".join(filter(None, [piped, *(_text(word[1:]) if word[:1] == "@" else word for word in said)]))
    wanted = options.tools.split(",") if options.tools else [] if options.no_tools else None
    unwanted = (options.exclude_tools or "").split(",")
    tools = [name for name in ctx.session.tools if their_name(name) not in unwanted]
    tools = [name for name in tools if wanted is None or their_name(name) in wanted]
    system = "\n\n".join(map(_text, options.system)) or None
    answer = ctx.run(task, system=system, tools=tools)
    if options.mode != "json":
        return answer
    message = their_message(AssistantMessage(answer), ctx.session.model)
    events = [{"type": "message_end", "message": message}, {"type": "agent_end", "messages": [message]}]
    return "\n".join(map(json.dumps, events))


def _text(given: str) -> str:
    """Pi takes a text, or the path of one."""
    return Path(given).read_text(errors="replace") if os.path.isfile(given) else given
