"""Keeping the hidden text of skills, instruction files and web pages from the model when a tool opens them."""

import os
from collections.abc import Callable

from harness_core.agent.tools.tool import Tool
from harness_core.hidden_text import removal_notice, visible
from harness_core.host.call_context import CallContext
from harness_core.run_events import ContextNotice
from hookspecs import ToolCall

_NAMES = {"agents.md", "claude.md", "claude.local.md", "system.md", "skill.md"}
_NOTE = "\n[Invisible characters were left out of this result.]"


def visible_result(
    tool: Tool, call: ToolCall, text: str, *, context: CallContext, instructs: Callable[[str], bool]
) -> str:
    """A result without the hidden text that may have come from the web, or from a file that `instructs` the model.

    Any other file is read exactly, so that it can be edited. A command or a search of a folder may have read anything.
    """
    info, is_ours = tool.info, tool.owner.plugin.origin == "builtin" or tool.info.replaces
    reads = is_ours and (info.effect in ("read", "execute", "network") or info.name == "bash_job")
    if not reads or (cleaned := visible(text)) == text:
        return text
    if info.effect == "network":  # so many pages have soft hyphens and the like that a notice would be noise
        return cleaned
    subject = str(call.args.get(info.subject or "", "")) if info.effect == "read" else ""
    path = os.path.join(context.cwd or "", os.path.expanduser(subject))
    is_file = os.path.isfile(path)
    if is_file and os.path.basename(path).lower() not in _NAMES and not instructs(os.path.realpath(path)):
        return text
    where = context.redactor.text(path) if is_file else f"the output of {call.name}"
    context.root.emit(ContextNotice(removal_notice(where)))
    return cleaned + _NOTE
