"""Our tools' results, in the shapes that command hooks know."""

import os
import re
from contextlib import suppress
from typing import Any

import msgspec

from hookspecs import ToolCall, ToolResult
from hookspecs.diffs import unified

_MAX_FILE = 10 << 20
"""Claude Code gives no `originalFile` for a larger one either."""
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@\n((?:[^@].*\n)*)", re.MULTILINE)
_PLACE = re.compile(r"\n\[Lines (\d+)-\d+ of (\d+)?.*\]\Z")
_TEXT_KEYS = ("file", "content", "text", "result", "results", "filenames")


def their_response(name: str, given: dict[str, Any], text: str, original: str | None) -> object:
    """`given` is the call's input, in their form. `original` is the text that a changed file had before."""
    path, blocks = given.get("file_path", ""), [{"type": "text", "text": text}]
    match name:
        case "bash":
            return {"stdout": text, "stderr": "", "interrupted": False, "isImage": False}
        case "read":
            count, place = len(_PLACE.sub("", text).splitlines()), _PLACE.search(text)
            start, total = (int(place[1]), int(place[2] or 0)) if place else (1, count)
            lines = {"numLines": count, "startLine": start, "totalLines": total}
            return {"type": "text", "file": {"filePath": path, "content": text, **lines}}
        case "write":
            kind = "create" if original is None else "update"
            return _change(path, original) | {"type": kind, "content": given.get("content", "")}
        case "edit":
            strings = {"oldString": given.get("old_string"), "newString": given.get("new_string")}
            rest = {"replaceAll": given.get("replace_all", False), "content": text}
            return _change(path, original) | strings | rest
        case "find":
            names = [line for line in text.splitlines() if not re.fullmatch(r"No files\.|\[.*\]", line)]
            return {"filenames": names, "numFiles": len(names), "truncated": "\n[There are more than " in text}
        case "grep":
            names = list(dict.fromkeys(re.findall(r"(?m)^([^:\n]+):\d+:", text)))
            return {"mode": "content", "content": text, "filenames": names, "numFiles": len(names)}
        case "web_fetch":
            return {"url": given.get("url", ""), "result": text, "bytes": len(text.encode())}
        case "web_search":
            return {"query": given.get("query", ""), "results": [text]}
        case "run_agent":
            return {"status": "completed", "prompt": given.get("prompt"), "content": blocks}
        case "ask_user":
            return {"questions": given.get("questions", ""), "answers": {given.get("question", ""): text}}
    return blocks if name.startswith("mcp__") else {"content": text, "success": True}


def file_text(path: str) -> str | None:
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _MAX_FILE:
            with open(path, encoding="utf-8", errors="replace", newline="") as file:
                return file.read()
    return None


def _change(path: str, original: str | None) -> dict[str, Any]:
    hunks = _HUNK.findall(unified(original, file_text(path) or "")) if original else []
    patch = [
        {"oldStart": int(start), "oldLines": int(count or 1), "newStart": int(new), "newLines": int(new_count or 1)}
        | {"lines": lines.split("\n")[:-1]}
        for start, count, new, new_count, lines in hunks
    ]
    return {"filePath": path, "originalFile": original, "structuredPatch": patch, "success": True}


def their_error(call: ToolCall, result: ToolResult) -> str:
    """Hooks look for a command's exit code in the first line."""
    status = re.search(r"^\[Exit status (\d+)\]$", result.text, re.MULTILINE) if call.name == "bash" else None
    return f"Exit code {status[1]}\n{result.text[: status.start()]}".rstrip() if status else result.text


def our_text(output: object) -> str:
    """The text of a response that a hook has replaced."""
    if isinstance(output, list):
        return "\n".join(map(our_text, output))
    if isinstance(output, dict):
        keys = [key for key in ("stdout", "stderr") if key in output] or [k for k in _TEXT_KEYS if k in output][:1]
        if keys:
            return "\n".join(filter(None, (our_text(output[key]) for key in keys)))
    return output if isinstance(output, str) else msgspec.json.encode(output).decode()
