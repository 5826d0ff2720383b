"""Our tools and their arguments, under the names that command hooks know."""

import os
from typing import Any

from hookspecs import ToolCall

_FILE = {"path": "file_path"}
_TOOLS: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    "bash": (("Bash",), {"background": "run_in_background"}),
    "read": (("Read",), _FILE),
    "write": (("Write",), _FILE),
    "edit": (("Edit",), _FILE | {"old": "old_string", "new": "new_string"}),
    "find": (("Glob",), {}),
    "grep": (("Grep",), {"ignore_case": "-i", "context": "-C", "limit": "head_limit"}),
    "ls": (("LS",), {}),
    "web_fetch": (("WebFetch",), {}),
    "web_search": (("WebSearch",), {}),
    "run_agent": (("Agent", "Task"), {"agent": "subagent_type", "task": "prompt"}),
    "skill": (("Skill",), {"name": "skill"}),
    "ask_user": (("AskUserQuestion",), {}),
    "update_tasks": (("TodoWrite",), {"tasks": "todos", "text": "content"}),
}
INLINE_CALL = "inline_"
"""How the id of a call begins that a skill's inline shell makes."""
_OF_THE_FOLDER = "mcp__plugin_claude-workspace_"
"""The servers of a working folder's `.mcp.json`, which its hooks know by their bare names."""
_THEIRS_ALONE = {
    "Bash": "description",
    "Agent": "description",
    "Grep": "output_mode",
    "WebFetch": "prompt",
    "AskUserQuestion": "questions",
}


def names_of(tool: str) -> tuple[str, ...]:
    """What a matcher may call a tool. A hook is told the first."""
    if tool.startswith(_OF_THE_FOLDER):
        return "mcp__" + tool.removeprefix(_OF_THE_FOLDER), tool
    return (*_TOOLS[tool][0], tool) if tool in _TOOLS else (tool,)


def our_name(name: str) -> str:
    return next((tool for tool, (names, _) in _TOOLS.items() if name in names), name)


def their_input(call: ToolCall, cwd: str) -> dict[str, Any]:
    keys = _TOOLS[call.name][1] if call.name in _TOOLS else {}
    given: dict[str, Any] = _renamed(call.args, keys)
    if "path" in keys and isinstance(path := given.get("file_path"), str) and "\0" not in path:
        folder, name = os.path.split(os.path.join(cwd, os.path.expanduser(path)))
        given["file_path"] = os.path.normpath(os.path.join(os.path.realpath(folder), name))
    if call.name == "bash" and type(given.get("timeout")) in (int, float):
        given["timeout"] = round(given["timeout"] * 1000)
    if call.name == "ask_user":
        options = [{"label": option} for option in given.get("options") or ()]
        given["questions"] = [{"question": given.get("question"), "options": options, "multiSelect": False}]
    return given


def _renamed(args: Any, keys: dict[str, str]) -> Any:
    """A stray `file_path` of the model's must not stand in for the `path` that the tool would use."""
    if isinstance(args, dict):
        return {keys.get(key, key): _renamed(value, keys) for key, value in args.items() if key not in keys.values()}
    return [_renamed(item, keys) for item in args] if isinstance(args, list) else args


def their_call(call: ToolCall, cwd: str) -> dict[str, Any]:
    return {"tool_name": names_of(call.name)[0], "tool_input": their_input(call, cwd), "tool_use_id": call.id}


def our_args(call: ToolCall, updated: dict[str, Any], cwd: str) -> dict[str, Any]:
    """The arguments for an input that a hook has replaced. What it left alone keeps the form that the model gave."""
    if call.name not in _TOOLS:
        return updated
    (name, *_), keys = _TOOLS[call.name]
    ours, before = {theirs: key for key, theirs in keys.items()}, their_input(call, cwd)
    args = {}
    for key, value in updated.items():
        our_key = ours.get(key, key)
        if key == _THEIRS_ALONE.get(name) and key not in call.args:
            continue
        if key in before and before[key] == value:
            args[our_key] = call.args[our_key]
        elif (call.name, key) == ("bash", "timeout") and type(value) in (int, float):
            args[our_key] = value / 1000
        else:
            args[our_key] = _renamed(value, ours)
    return args
