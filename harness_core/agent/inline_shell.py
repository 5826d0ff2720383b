"""Running the commands in a skill's or a prompt's text. Each is a `bash` call like any other, through the gate."""

import re
from collections.abc import Mapping

from harness_core.agent.tools.pipeline import ToolPipeline
from harness_core.errors import UsageError
from harness_core.storage.names import new_id
from harness_core.worker.adapters.command_hooks.tools import INLINE_CALL
from hookspecs import ToolCall

MAX_COMMANDS = 50


def with_outputs(text: str, commands: Mapping[str, str], pipeline: ToolPipeline) -> str:
    """Put each command's output in the place of its placeholder, in one pass, so that an output stays text.

    A placeholder that a hook has changed is not found, and its command does not run.
    """
    if len(commands) > MAX_COMMANDS:
        raise UsageError(f"A skill or a prompt may have at most {MAX_COMMANDS} inline commands.")
    outputs = {placeholder: _output(line, pipeline) for placeholder, line in commands.items() if placeholder in text}
    return re.sub("|".join(map(re.escape, outputs)), lambda found: outputs[found[0]], text) if outputs else text


def _output(command: str, pipeline: ToolPipeline) -> str:
    (result,) = pipeline.answer([ToolCall(INLINE_CALL + new_id(), "bash", {"command": command})])
    return f"[The command `{command}` did not succeed: {result.text}]" if result.is_error else result.text.rstrip()
