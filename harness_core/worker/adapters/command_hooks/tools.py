"""Our tools and their arguments, under the names that command hooks know."""

import os
import re
from typing import Any

import msgspec

from hookspecs import ToolCall, ToolResult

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
}
INLINE_CALL = "inline_"
"""How the id of a call begins that a skill's inline shell makes."""
_OF_THE_FOLDER = "mcp__plugin_claude-workspace_"
"""The servers of a working folder's `.mcp.json`, which its hooks know by their bare names."""
_THEIRS_ALONE = {"Bash": "description", "Agent": "description", "Grep": "output_mode", "WebFetch": "prompt"}


def names_of(tool: str) -> tuple[str, ...]:
    """What a matcher may call a tool. A hook is told the first."""
    if tool.startswith(_OF_THE_FOLDER):
        return "mcp__" + tool.removeprefix(_OF_THE_FOLDER), tool
    return (*_TOOLS[tool][0], tool) if tool in _TOOLS else (tool,)


def our_name(name: str) -> str:
    return next((tool for tool, (names, _) in _TOOLS.items() if name in names), name)


def their_input(call: ToolCall, cwd: str) -> dict[str, Any]:
    keys = _TOOLS[call.name][1] if call.name in _TOOLS else {}
    given = _renamed(call.args, keys)
    if call.name == "edit" and isinstance(edits := given.get("edits"), list):
        given["edits"] = [_renamed(edit, keys) if isinstance(edit, dict) else edit for edit in edits]
    if "path" in keys and isinstance(path := given.get("file_path"), str) and "\0" not in path:
        folder, name = os.path.split(os.path.join(cwd, os.path.expanduser(path)))
        given["file_path"] = os.path.normpath(os.path.join(os.path.realpath(folder), name))
    if call.name == "bash" and type(given.get("timeout")) in (int, float):
        given["timeout"] = round(given["timeout"] * 1000)
    return given


def _renamed(args: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
    """A stray `file_path` of the model's must not stand in for the `path` that the tool would use."""
    return {keys.get(key, key): value for key, value in args.items() if key not in keys.values()}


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
        if key in before and before[key] == value:
            value = call.args[ours.get(key, key)]
        elif key == _THEIRS_ALONE.get(name):
            continue
        elif (call.name, key) == ("bash", "timeout") and type(value) in (int, float):
            value /= 1000
        elif (call.name, key) == ("edit", "edits") and isinstance(value, list):
            value = [_renamed(edit, ours) if isinstance(edit, dict) else edit for edit in value]
        args[ours.get(key, key)] = value
    return args


def their_response(call: ToolCall, result: ToolResult, cwd: str) -> dict[str, Any]:
    if call.name == "bash":
        return {"stdout": result.text, "stderr": "", "interrupted": False}
    path = their_input(call, cwd).get("file_path")
    return {"content": result.text, "success": True} | ({"filePath": path} if path else {})


def their_error(call: ToolCall, result: ToolResult) -> str:
    """Hooks look for a command's exit code in the first line."""
    status = re.search(r"^\[Exit status (\d+)\]$", result.text, re.MULTILINE) if call.name == "bash" else None
    return f"Exit code {status[1]}\n{result.text[: status.start()]}".rstrip() if status else result.text


def our_text(output: object) -> str:
    """The text of a response that a hook has replaced."""
    if isinstance(output, list):
        return "\n".join(map(our_text, output))
    if isinstance(output, dict) and (keys := [key for key in ("stdout", "stderr", "content", "text") if key in output]):
        return "\n".join(filter(None, (our_text(output[key]) for key in keys)))
    return output if isinstance(output, str) else msgspec.json.encode(output).decode()
