"""Notes where a turn's tools have worked, and before the next request adds the instructions that it lacks for there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

from harness_core.agent.prompt.instructions import BUDGET, InstructionFiles
from harness_core.agent.prompt.sections import fit
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns
from harness_core.host.call_context import CallContext
from harness_core.host.features import core_hookimpl
from harness_core.run_events import ContextNotice
from harness_core.storage.roots import Roots
from harness_core.storage.walk import project_folders
from hookspecs import AddContext, Context, ToolCall, UserMessage, hookimpl

_MAX_WORDS = 100
"""Of a command, that are tried as paths."""
_OTHER_PEOPLES = {".git", "node_modules", "site-packages"}


class NestedInstructionsHooks:
    def __init__(self, roots: Roots, running: RunningTurns) -> None:
        self._roots = roots
        self._running = running
        self._worked_on: WeakKeyDictionary[CallContext, list[str]] = WeakKeyDictionary()

    @core_hookimpl
    def tool_succeeded(self, context: CallContext, tool: Tool, call: ToolCall) -> None:
        subject = str(call.args.get(tool.info.subject or "", ""))
        if tool.info.effect == "execute":
            self._worked_on.setdefault(context, []).extend(re.findall(r"[\w./@+-]+", subject)[:_MAX_WORDS])
        elif tool.info.effect in ("read", "write"):
            self._worked_on.setdefault(context, []).append(subject)

    @hookimpl
    def model_request(self, ctx: Context) -> AddContext | None:
        """What the model has is read from the history, so a file is sent again once it has changed or was compacted."""
        turn = self._running.get(ctx.run_id)
        paths = self._worked_on.pop(turn.context, [])
        folders = dict.fromkeys(folder for path in paths for folder in _folders_to(path, ctx.cwd))
        if not folders or turn.request.bare or not turn.root.system_prompt.sections("instructions"):
            return None
        files = InstructionFiles(self._roots, turn.plugins.hooks, turn.context)
        texts = [
            f"[Instructions for your work in {folder}]\n{fit(text, BUDGET)}"
            for folder in folders
            if (text := files.joined(files.of_folder(folder)))
        ]
        history = (one.text for one in turn.conversation.messages if isinstance(one, UserMessage) and one.source)
        said = "".join(history) if texts else ""
        named = turn.context.resources.keep("named instructions", set[str])
        for notice in sorted(set(files.notices) - named):
            named.add(notice)
            turn.context.emit(ContextNotice(notice))
        new = [text for text in texts if text not in said]
        return AddContext("\n\n".join(new)) if new else None


def _folders_to(path: str, cwd: Path) -> Iterator[Path]:
    """The project's folders that lead to a path, outermost first, but for those that the system prompt covers."""
    if not os.path.exists(path := os.path.join(cwd, os.path.expanduser(path))):
        return
    real = os.path.realpath(path)
    if (place := real if os.path.isdir(real) else os.path.dirname(real)) == str(cwd):
        return
    folder, covered = Path(place), project_folders(cwd)
    if folder.is_relative_to(covered[0]) and not _OTHER_PEOPLES.intersection(folder.relative_to(covered[0]).parts):
        leading = (*reversed(folder.parents), folder)
        yield from (one for one in leading if one.is_relative_to(covered[0]) and one not in covered)
