"""What a tool call may change. A call that only reads costs no checkpoint."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from harness_core.agent.tools.tool import Tool
from harness_core.host.dispatch import HookDispatcher

_READERS = (
    r"(?:ls|cat|head|tail|wc|pwd|cd|echo|grep|rg|stat|du|diff|which|sleep|true"
    r"|git (?:status|log|diff|show|blame|ls-files|rev-parse))(?: .*)?"
)

type Reach = Literal["nothing", "its path", "what its command writes", "anything"]


def reach(tool: Tool | None, args: Mapping[str, Any]) -> Reach:
    """Only the harness's own tools are taken at their word. A connected app's call comes with no `tool`."""
    if tool is None or tool.owner.plugin.third_party:
        return "anything"
    info = tool.info
    if info.effect in ("read", "network"):
        return "nothing"
    if tool.owner.plugin.origin != "builtin" or info.name == "bash_job":
        return "anything"
    if info.effect == "execute":
        return "nothing" if only_reads(args) else "what its command writes"
    return "its path" if info.effect == "write" else "nothing"


def has_writing_hook(hooks: HookDispatcher, tool: str) -> bool:
    """Whether a plugin that may change files, such as a formatter, is called before this tool's call is over."""
    allowed = (loaded.permissions for loaded, info in hooks.listeners("tool_result") if info.covers(tool))
    return any(one.workspace == "write" or one.write for one in allowed)


def only_reads(args: Mapping[str, Any]) -> bool:
    """Whether a `bash` call is plainly of programs that write no file."""
    from harness_core.agent.tools.shell_syntax import parts_of

    parts = parts_of(command := str(args.get("command", "")))
    if not parts or re.search("--(?:output|pre)", re.sub("['\"]", "", command)):
        return False
    return all(re.fullmatch(_READERS, part) for part in parts)
