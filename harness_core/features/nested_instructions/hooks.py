"""Notes where a turn's tools have worked, and before the next request adds the instructions that it lacks for there."""

import os
import re
import stat
from pathlib import Path
from weakref import WeakKeyDictionary

from harness_core.agent.prompt.instructions import BUDGET, InstructionFiles
from harness_core.agent.prompt.sections import fit
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.host.call_context import CallContext
from harness_core.host.features import core_hookimpl
from harness_core.run_events import ContextNotice
from harness_core.storage.roots import Roots
from harness_core.storage.walk import project_folders
from hookspecs import ToolCall, UserMessage

_ID = "nested-instructions"
_MAX_WORDS = 100
"""Of a command, that are tried as paths."""
_OTHER_PEOPLES = {".git", "node_modules", "site-packages"}


class NestedInstructionsHooks:
    """It is listed as a plugin so that it can be switched off. Its hooks are private, which costs a step less."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._worked_on: WeakKeyDictionary[CallContext, list[str]] = WeakKeyDictionary()

    @core_hookimpl
    def tool_succeeded(self, context: CallContext, tool: Tool, call: ToolCall) -> None:
        subject = str(call.args.get(tool.info.subject or "", ""))
        if tool.info.effect == "execute":
            self._worked_on.setdefault(context, []).extend(re.findall(r"[\w./@+-]+", subject)[:_MAX_WORDS])
        elif tool.info.effect in ("read", "write"):
            self._worked_on.setdefault(context, []).append(subject)

    @core_hookimpl(trylast=True)  # after any compaction that a plugin has asked for
    def before_request(self, turn: Turn) -> None:
        """What the model has is read from the history, so a file is sent again once it has changed or was compacted."""
        paths = self._worked_on.pop(turn.context, ())
        folders = dict.fromkeys(folder for path in paths for folder in _folders_to(path, turn.session.cwd))
        if not (folders and _is_wanted(turn)):
            return
        files = InstructionFiles(self._roots, turn.plugins.hooks, turn.context)
        texts = [
            f"[Instructions for your work in {folder}]\n{fit(text, BUDGET)}"
            for folder in folders
            if (text := files.joined(files.of_folder(folder)))
        ]
        named = turn.context.resources.keep("named instructions", set[str])
        for notice in sorted(set(files.notices) - named):
            named.add(notice)
            turn.context.emit(ContextNotice(notice))
        history = (one.text for one in turn.conversation.messages if isinstance(one, UserMessage) and one.source)
        said = "".join(history) if texts else ""
        if new := [text for text in texts if text not in said]:
            turn.say(UserMessage("\n\n".join(new), source=_ID))


def _is_wanted(turn: Turn) -> bool:
    is_on = any(loaded.plugin.id == _ID for loaded in turn.plugins.plugins)
    return is_on and not turn.request.bare and bool(turn.root.system_prompt.sections("instructions"))


def _folders_to(given: str, cwd: str) -> list[Path]:
    """The project's folders that lead to a path, outermost first, but for those that the system prompt covers."""
    path = os.path.join(cwd, os.path.expanduser(given))
    try:
        mode = os.lstat(path).st_mode
    except OSError, ValueError:
        return []
    if (stat.S_ISREG(mode) and os.path.dirname(path) == cwd) or not os.path.exists(path):
        return []
    real = os.path.realpath(path)
    folder, covered = Path(real if os.path.isdir(real) else os.path.dirname(real)), project_folders(Path(cwd))
    if not folder.is_relative_to(covered[0]) or _OTHER_PEOPLES.intersection(folder.relative_to(covered[0]).parts):
        return []
    leading = (*reversed(folder.parents), folder)
    return [one for one in leading if one.is_relative_to(covered[0]) and one not in covered]
