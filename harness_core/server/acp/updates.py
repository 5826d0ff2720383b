"""A run's events, as the updates that an editor shows."""

import os
import re
from collections.abc import Iterable, Iterator

from harness_core import run_events as events
from harness_core.agent.slash_commands import CommandView
from harness_core.display import run_text
from harness_core.display.run_text import call_id
from harness_core.ports.transcripts import Part
from harness_core.server.acp.connection import Json
from harness_core.server.acp.content import fenced

_KINDS = {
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
    "network": "fetch",
}
_SUBJECTS = ("host", "pattern", "path", "command", "url", "query")
_LIVE_OUTPUT = 4000


class Updates:
    """Turns a run's events, or the parts of a stored transcript, into session updates."""

    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._open: dict[str, list[Json]] = {}
        """The calls that are shown and not finished, each with the diff that it keeps."""
        self._output: dict[str, str] = {}
        self._asked: dict[str, Json] = {}
        """The arguments of the model's unanswered calls, since no later event has those of one that is refused."""
        self._permits: dict[str, str] = {}
        """By question, what is shown as a call but is over once it is answered, such as a request for a host."""

    def of_stored(self, part: Part) -> Iterator[Json]:
        if part.type == "text" and part.content:
            yield _chunk("user_message_chunk" if part.role == "user" else "agent_message_chunk", part.content)
        elif part.type in ("tool", "tool-error"):
            fields = self.fields(part.tool or "", part.payload or {}, None, is_past=True)
            yield call_started(part.id, status="in_progress", **fields)
            yield _finished(part.id, fields["content"], part.content, failed=part.type == "tool-error")

    def of(self, event: events.RunEvent) -> Iterator[Json]:
        yield from self._of_calls(event.run_id, body := event.body)
        match body:
            case events.TextDelta():
                yield _chunk("agent_message_chunk", body.text)
            case events.ThinkingDelta():
                yield _chunk("agent_thought_chunk", body.text)
            case events.ChildEvent():
                yield from self._of_calls(body.child_id, body.body)
            case events.QuestionAsked(call=call) if call:
                if (id := call_id(body.run_id, call.id)) not in self._asked:
                    self._permits[body.id] = id
                yield from self._show(id, call.tool, call.args, "pending", call.diff)
            case events.QuestionClosed() if body.id in self._permits:
                self._open.pop(id := self._permits.pop(body.id), None)
                yield call_changed(id, status="failed" if body.choice in (None, "no") else "completed")
            case events.ModeChanged():
                yield {"sessionUpdate": "current_mode_update", "currentModeId": body.mode}
            case events.RunEnded():
                yield from (call_changed(id, status="failed") for id in self._open)
                self._open = {}
                if body.error and body.status == "stopped":
                    yield aside(body.error)
            case events.ModelRetry(discard=True):
                yield aside(f"The reply above is dropped. {run_text.notice(body)}")
            case _ if message := run_text.notice(body):
                yield aside(message)

    def _show(self, id: str, name: str, args: Json, status: str, hunks: str | None = None) -> Iterator[Json]:
        if id in self._open:
            yield call_changed(id, status=status)
        else:
            fields = self.fields(name, args, hunks)
            self._open[id] = fields["content"]
            yield call_started(id, status=status, **fields)

    def fields(self, name: str, args: Json, hunks: str | None, *, is_past: bool = False) -> Json:
        """What is shown of a call, both in the thread and in a request for permission."""
        known = args if name in _KINDS else {}
        subject = next((str(known[key]) for key in _SUBJECTS if key in known), "")
        path = os.path.join(self._cwd, os.path.expanduser(str(known["path"]))) if "path" in known else None
        return {
            "title": f"{name} {subject}".strip(),
            "kind": _KINDS.get(name, "other"),
            "rawInput": args,
            "locations": [{"path": path}] if path else [],
            "content": list(_edits(path, hunks) if hunks else self._diff(name, path, args, is_past)) if path else [],
        }

    def _diff(self, name: str, path: str, args: Json, is_past: bool) -> Iterator[Json]:
        if name == "edit" and isinstance(args.get("old"), str) and isinstance(args.get("new"), str):
            yield _change(path, args["old"], args["new"])
        elif name == "write" and isinstance(args.get("content"), str):
            if is_past or os.path.lexists(path):  # a diff with no old text would say that the file is new
                yield verbatim(args["content"])
            else:
                yield _change(path, None, args["content"])

    def _of_calls(self, run_id: str, body: events.EventBody | None) -> Iterator[Json]:
        """The tool calls of the turn, or of a child turn."""
        match body:
            case events.AssistantSaid():
                self._asked |= {call_id(run_id, call.id): call.args for call in body.calls}
            case events.ToolStarted():
                yield from self._show(call_id(run_id, body.call_id), body.name, body.args, "in_progress")
            case events.ToolOutput():
                id = call_id(run_id, body.call_id)
                yield self._show_output(id, self._output.get(id, "") + body.text)
            case events.ToolProgress():
                yield self._show_output(call_id(run_id, body.call_id), run_text.progress(body))
            case events.ToolFinished():
                yield from self._finish(call_id(run_id, body.call_id), body)

    def _show_output(self, id: str, so_far: str) -> Json:
        """An update replaces the content, so each has the end of all so far."""
        self._output[id] = so_far[-_LIVE_OUTPUT:]
        return call_changed(id, content=[verbatim(self._output[id])])

    def _finish(self, id: str, step: events.ToolFinished) -> Iterator[Json]:
        self._output.pop(id, None)
        args = self._asked.pop(id, {})
        if id not in self._open:
            yield from self._show(id, step.name, args, "in_progress")
        yield _finished(id, self._open.pop(id), step.text, failed=step.is_error)


def _finished(id: str, diff: list[Json], result: str, *, failed: bool) -> Json:
    content = [*([] if failed else diff), verbatim(result)]
    return call_changed(id, status="failed" if failed else "completed", content=content)


def _edits(path: str, hunks: str) -> Iterator[Json]:
    """Each hunk of a unified diff, as the text before and after."""
    for hunk in re.split(r"(?m)^@@.*\n", hunks)[1:]:
        lines = re.findall(r"(?m)^([ +-])(.*)(?:\n\\.*|(\n))", hunk)
        old, new = ("".join(text + end for sign, text, end in lines if sign != other) for other in "+-")
        yield _change(path, old or None, new)


def call_started(id: str, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call", "toolCallId": id, **fields}


def call_changed(id: str, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": id, **fields}


def commands_offered(commands: Iterable[CommandView]) -> Json:
    offered = [
        {"name": one.name, "description": one.description, "input": {"hint": one.argument_hint or "arguments"}}
        for one in commands
    ]
    return {"sessionUpdate": "available_commands_update", "availableCommands": offered}


def markdown(text: str) -> Json:
    return {"type": "content", "content": {"type": "text", "text": text}}


def verbatim(text: str) -> Json:
    return markdown(fenced(text))


def _change(path: str, old: str | None, new: str) -> Json:
    return {"type": "diff", "path": path, "oldText": old, "newText": new}


def aside(message: str) -> Json:
    """The harness's own words among the model's."""
    quoted = "".join(f"> {line}\n" for line in message.splitlines())
    return _chunk("agent_message_chunk", f"\n\n{quoted}\n")


def _chunk(kind: str, text: str) -> Json:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}
