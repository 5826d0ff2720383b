"""Notes where a turn's tools have worked, and before the next request adds the instructions that it lacks for there."""

import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from weakref import WeakKeyDictionary

from harness_core.agent.prompt.instructions import BUDGET, InstructionFiles, files_in
from harness_core.agent.prompt.sections import fit
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.host.call_context import CallContext
from harness_core.host.features import core_hookimpl
from harness_core.run_events import ContextNotice
from harness_core.storage.files import is_settled, stamp
from harness_core.storage.roots import Roots
from hookspecs import ToolCall, UserMessage

_ID = "nested-instructions"
_MAX_WORDS = 100
"""Of a command, that are tried as paths."""
_OTHER_PEOPLES = {".git", "node_modules", "site-packages"}


class NestedInstructionsHooks:
    """Nested instructions, listed as a plugin so that they can be switched off. Private hooks cost a step less."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._worked_on: WeakKeyDictionary[CallContext, list[str]] = WeakKeyDictionary()
        self._texts: WeakKeyDictionary[CallContext, dict[object, list[str]]] = WeakKeyDictionary()
        """By turn and by the stamps of some files, their texts. This only saves reading what the model already has."""

    @core_hookimpl
    def tool_succeeded(self, context: CallContext, tool: Tool, call: ToolCall) -> None:
        subject = str(call.args.get(tool.info.subject or "", ""))
        if tool.info.effect == "execute":
            self._worked_on.setdefault(context, []).extend(re.findall(r"[\w./@+-]+", subject)[:_MAX_WORDS])
        elif tool.info.effect in ("read", "write"):
            self._worked_on.setdefault(context, []).append(subject)

    @core_hookimpl(trylast=True)  # after any compaction that a plugin has asked for
    def before_request(self, turn: Turn) -> None:
        worked_in = dict.fromkeys(_folder_of(path, turn.session.cwd) for path in self._worked_on.pop(turn.context, ()))
        if worked_in.keys() <= {turn.session.cwd} or not _is_wanted(turn):
            return
        files = InstructionFiles(self._roots, turn.plugins.hooks, turn.context)
        covered = list(map(str, files.folders))
        folders = list(dict.fromkeys(folder for real in worked_in for folder in _folders_to(real, covered)))
        missing = self._missing(turn, files, folders)
        _give_notices(turn, files, folders)
        if missing:
            turn.say(UserMessage("\n\n".join(missing), source=_ID))

    def _missing(self, turn: Turn, files: InstructionFiles, folders: list[str]) -> list[str]:
        """The folders' instructions that the conversation lacks: they are new, have changed, or were compacted away."""
        stamps, known = _stamps_in(folders), self._texts.setdefault(turn.context, {})
        history = (one.text for one in turn.conversation.messages if isinstance(one, UserMessage) and one.source)
        said = "".join(history) if stamps else ""
        if stamps in known and all(text in said for text in known[stamps]):
            return []
        texts = [
            f"[Instructions for your work in {folder}]\n{fit(text, BUDGET)}"
            for folder in folders
            if (text := files.joined(files.of_folder(folder)))
        ]
        if not (files.notices or any("@" in text for text in files.read.values())):  # an import has no stamp here
            known[stamps] = texts
        return [text for text in texts if text not in said]


def _give_notices(turn: Turn, files: InstructionFiles, folders: list[str]) -> None:
    """Tell the person of the files that are left out, once in a session."""
    visited = turn.context.resources.keep("instructions' folders", set[str])
    told = turn.context.resources.keep("instructions' notices", set[str])
    for folder in set(folders) - visited:
        files.note_others(folder)
    for notice in sorted(set(files.notices) - told):
        turn.root.context.emit(ContextNotice(notice))
    visited.update(folders)
    told.update(files.notices)


def _is_wanted(turn: Turn) -> bool:
    is_on = any(loaded.plugin.id == _ID for loaded in turn.plugins.plugins)
    return is_on and not turn.request.bare and bool(turn.root.system_prompt.sections("instructions"))


def _stamps_in(folders: Iterable[str]) -> object:
    """Equal to an earlier result only if the folders' instructions are the same files, unchanged."""
    with suppress(OSError):
        now, stamps = time.time_ns(), {path: stamp(path) for folder in folders for path in files_in(folder)}
        if all(one and is_settled(one[-1], now) for one in stamps.values()):
            return tuple(stamps.items())
    return object()


def _folder_of(given: str, cwd: str) -> str:
    """The resolved folder that a path is, or is in. A word that names nothing counts as the working folder."""
    path = os.path.join(cwd, os.path.expanduser(given))
    try:
        is_plain = stat.S_ISREG(os.lstat(path).st_mode)
    except OSError, ValueError:
        return cwd
    if (is_plain and os.path.dirname(path) == cwd) or not os.path.exists(path):
        return cwd
    real = os.path.realpath(path)
    return real if os.path.isdir(real) else os.path.dirname(real)


def _folders_to(real: str, covered: list[str]) -> list[str]:
    """The project's folders that lead to one, outermost first, but for those that the system prompt has `covered`."""
    top = covered[0].rstrip("/")
    if not real.startswith(f"{top}/") or _OTHER_PEOPLES.intersection(names := real[len(top) + 1 :].split("/")):
        return []
    return [folder for folder in accumulate(names, os.path.join, initial=covered[0]) if folder not in covered]
