"""A run's events, as the updates that an editor shows."""

import os
from collections.abc import Iterator
from typing import Any

from acp import schema

from harness_core.display import run_text
from harness_core.run_events import RunEvent
from harness_core.server.acp.content import fenced

_KINDS: dict[str, schema.ToolKind] = {
    "read": "read",
    "ls": "read",
    "write": "edit",
    "edit": "edit",
    "grep": "search",
    "find": "search",
    "bash": "execute",
    "bash_job": "execute",
    "web_fetch": "fetch",
    "web_search": "fetch",
}
_SUBJECTS = ("command", "pattern", "path", "url", "query")


class Updates:
    """A `replay` shows a stored session: with the person's prompts, and each reply in one piece."""

    def __init__(self, cwd: str, *, replay: bool = False) -> None:
        self._cwd = cwd
        self._replay = replay
        self._open: dict[str, list[Any]] = {}
        """The calls that are shown and not finished, each with the diff that it keeps."""
        self._asked: dict[str, dict[str, Any]] = {}
        """The arguments of the latest calls, since no later event has those of one that is refused."""

    def of(self, event: RunEvent) -> Iterator[Any]:
        data, run_id = event.data, event.run_id
        match event.type:
            case "message.user" if self._replay and not data["source"]:
                yield schema.UserMessageChunk(content=_block(data["text"]))
            case "message.delta" if not self._replay:
                yield schema.AgentMessageChunk(content=_block(data["text"]))
            case "thinking.delta" if not self._replay:
                yield schema.AgentThoughtChunk(content=_block(data["text"]))
            case "message.assistant":
                self._asked = {call_id(run_id, call["id"]): call["args"] for call in data["calls"]}
                if self._replay and data["text"]:
                    yield schema.AgentMessageChunk(content=_block(data["text"]))
            case "tool.started" | "tool.finished":
                yield from self._tool(event.type, run_id, data)
            case "child.event" if data["type"] in ("tool.started", "tool.finished"):
                yield from self._tool(data["type"], data["childId"], data["data"])
            case "question.asked" if call := data.get("call"):
                yield from self._show(call_id(data["runId"], call["id"]), call["tool"], call["args"], "pending")
            case "run.ended":
                yield from (schema.ToolCallProgress(tool_call_id=id, status="failed") for id in self._open)
                self._open = {}
                if data["status"] == "stopped" or (self._replay and data["error"]):
                    yield _aside(data["error"])
            case _ if not self._replay and (message := _notice(event)):
                yield _aside(message)

    def _show(self, id: str, name: str, args: dict[str, Any], status: schema.ToolCallStatus) -> Iterator[Any]:
        if id in self._open:
            yield schema.ToolCallProgress(tool_call_id=id, status=status)
        else:
            fields = self.fields(name, args)
            self._open[id] = fields["content"]
            yield schema.ToolCallStart(tool_call_id=id, status=status, **fields)

    def fields(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        """What is shown of a call, both in the thread and in a request for permission."""
        known = args if name in _KINDS else {}
        subject = next((str(known[key]) for key in _SUBJECTS if key in known), "")
        path = os.path.join(self._cwd, os.path.expanduser(str(known["path"]))) if "path" in known else None
        return {
            "title": f"{name} {subject}".strip(),
            "kind": _KINDS.get(name, "other"),
            "raw_input": args,
            "locations": [schema.ToolCallLocation(path=path)] if path else [],
            "content": list(self._diff(name, path, args)) if path else [],
        }

    def _diff(self, name: str, path: str, args: dict[str, Any]) -> Iterator[Any]:
        if name == "edit" and isinstance(args.get("old"), str) and isinstance(args.get("new"), str):
            yield schema.FileEditToolCallContent(path=path, old_text=args["old"], new_text=args["new"])
        elif name == "write" and isinstance(args.get("content"), str):
            if self._replay or os.path.lexists(path):  # a diff with no old text would say that the file is new
                yield verbatim(args["content"])
            else:
                yield schema.FileEditToolCallContent(path=path, new_text=args["content"])

    def _tool(self, type: str, run_id: str, data: dict[str, Any]) -> Iterator[Any]:
        id = call_id(run_id, data["callId"])
        if type == "tool.started" or id not in self._open:
            yield from self._show(id, data["name"], data.get("args", self._asked.get(id, {})), "in_progress")
        if type == "tool.finished":
            kept, failed = self._open.pop(id), data["isError"]
            content = [*([] if failed else kept), verbatim(data["text"])]
            yield schema.ToolCallProgress(tool_call_id=id, status="failed" if failed else "completed", content=content)


def call_id(run_id: str, id: str) -> str:
    """Some models number their calls afresh in each turn, and an editor needs them unique in the session."""
    return f"{run_id}:{id}"


def verbatim(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=_block(fenced(text)))


def _aside(message: str) -> schema.AgentMessageChunk:
    """The harness's own words among the model's."""
    quoted = "".join(f"> {line}\n" for line in message.splitlines())
    return schema.AgentMessageChunk(content=_block(f"\n\n{quoted}\n"))


def _block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def _notice(event: RunEvent) -> str | None:
    data = event.data
    match event.type:
        case "extension.notice" if data["kind"] == "notify":
            return f"{data['pluginId']}: {data['message']}"
        case "model.retry":
            dropped = "The reply above is dropped. " if data["discard"] else ""
            return dropped + run_text.retry_line(data)
        case "session.compacted":
            return f"Compacted the conversation to about {data['tokensAfter']:,} tokens."
    return data["message"] if event.type in run_text.NOTICES else None
