"""The files in which people instruct the agent: `SYSTEM.md`, `AGENTS.md` or `CLAUDE.md`, and what they import."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness_core.agent.prompt.reading import read_within, stays_in
from harness_core.errors import StorageError
from harness_core.hidden_text import removal_notice, visible
from harness_core.host.call_context import CallContext
from harness_core.host.dispatch import HookDispatcher
from harness_core.storage.frontmatter import read_text
from harness_core.storage.roots import Roots, StrPath
from harness_core.storage.walk import project_folders
from hookspecs import ToolCall, ToolResult

BUDGET = 20_000
"""Tokens."""
MAX_IMPORT_DEPTH = 5
MAX_FILES = 100

_OURS = ("AGENTS.md", ".harness/AGENTS.md")
_CLAUDES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_NOT_USED = (
    "AGENTS.override.md",
    "GEMINI.md",
    ".cursorrules",
    ".cursor/rules",
    ".windsurfrules",
    ".clinerules",
    ".github/copilot-instructions.md",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".claude/rules",
    ".claude/output-styles",
    ".mcp.json",
)
"""What other agents would read."""
_MISPLACED = {
    "agents.md": "AGENTS.md",
    "Agents.md": "AGENTS.md",
    "AGENT.md": "AGENTS.md",
    "Claude.md": "CLAUDE.md",
    "claude.md": "CLAUDE.md",
    ".harness/rules": "AGENTS.md",
    ".harness/skills": ".agents/skills",
    ".harness/prompts": ".claude/commands",
    ".harness/agents": ".claude/agents",
}
"""What people expect to be read, and where that belongs."""
_USED = r'"hooks"|"(deny|ask)"\s*:\s*\[\s*"'
_CODE = r"(?sm)^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`"
_IMPORT = r"(?<![^\s(*])@((?:\\ |[^\s\0])+)"

Texts = dict[Path, str]


class InstructionFiles:
    """Reads such files for one turn, each once. `notices` gathers what the person should know of those left out."""

    def __init__(self, roots: Roots, hooks: HookDispatcher, context: CallContext) -> None:
        self._roots = roots
        self._hooks = hooks
        self._context = context
        self.folders = project_folders(context.project) if context.project else []
        """From the project's top down to the working folder."""
        self.read: dict[str, str] = {}
        """Each text, by its resolved path."""
        self.notices: list[str] = []

    def system(self) -> Texts:
        """Each `SYSTEM.md`, widest first."""
        places = [folder / name for folder in self.folders for name in ("SYSTEM.md", ".harness/SYSTEM.md")]
        own = self._texts([self._roots.data / "config/SYSTEM.md"], None, imports=0)
        return own | self._texts(places, self.folders[0], imports=0) if places else own

    def opening(self) -> Texts:
        """The person's instructions, then the project's from its top down to the working folder."""
        texts = self._texts([self._roots.data / "config/AGENTS.md"], None, imports=MAX_IMPORT_DEPTH)
        for folder in self.folders:
            texts |= self.of_folder(folder)
            self.note_others(folder)
            self._note_misplaced(folder)
        return texts

    def of_folder(self, folder: StrPath) -> Texts:
        """A folder's `AGENTS.md` or, if it has none, its `CLAUDE.md`."""
        ours, claudes = _present(folder, _OURS), _present(folder, _CLAUDES)
        texts = self._texts(ours or claudes, self.folders[0], imports=MAX_IMPORT_DEPTH)
        if unused := [path for path in claudes if ours and self._says_more(path)]:
            self.notices.append(
                f"Not used, since AGENTS.md is there: {_listed(unused)}. To use a file, import it with @."
            )
        return texts

    def note_others(self, folder: StrPath) -> None:
        """Add a notice of the files in a folder that are for other agents, but for those that have been imported."""
        others = [path for path in _present(folder, _NOT_USED) if not (folder in self.folders and _is_used(path))]
        if others := [path for path in others if os.path.realpath(path) not in self.read]:
            self.notices.append(f"Not used, being for other agents: {_listed(others)}.")

    def _note_misplaced(self, folder: Path) -> None:
        for path in _present(folder, _MISPLACED):
            place = _MISPLACED[path.relative_to(folder).as_posix()]
            if path.is_dir() or not _present(folder, [place]):  # as on a file system that ignores letter case
                self.notices.append(f"{path} is not read. What it holds belongs in {place}.")

    def joined(self, texts: Texts) -> str:
        return "\n\n".join(text if self._context.bare else f"## From {path}\n{text}" for path, text in texts.items())

    def _texts(self, paths: Iterable[Path], boundary: Path | None, *, imports: int) -> Texts:
        """The files that say anything new, each followed by those that it imports, to a depth of `imports`."""
        texts: Texts = {}
        for path in paths:
            if not os.path.lexists(path) or os.path.realpath(path) in self.read:
                continue
            if len(self.read) == MAX_FILES:
                self.notices.append(f"Only {MAX_FILES} files of instructions are read.")
                break
            text = self._text(path, boundary)
            is_new = text not in self.read.values()
            self.read[os.path.realpath(path)] = text
            if text and is_new and (passed := self._past_hooks(path, text)):
                texts[path] = passed
            imported = list(self._imports(path, text, boundary)) if path.name != "SYSTEM.md" else []
            if imports:
                texts |= self._texts(imported, boundary, imports=imports - 1)
            elif imported:
                self.notices.append(f"What {path} imports is not read: imports nest at most {MAX_IMPORT_DEPTH} deep.")
        return texts

    def _imports(self, path: Path, text: str, boundary: Path | None) -> Iterator[Path]:
        """The files that a text names with `@`, outside code. A word such as `@someone` names none."""
        for word in dict.fromkeys(re.findall(_IMPORT, re.sub(_CODE, "", text))[: 10 * MAX_FILES]):
            name = word.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*")
            target = os.path.realpath(Path(os.path.realpath(path)).parent / os.path.expanduser(name))
            if not stays_in(target, boundary):
                self.notices.append(f"The import @{name} in {path} is not read: it leaves the files of {boundary}.")
            elif os.path.isfile(target):
                yield Path(target)
            elif re.match(r"[.~]|.*\.(md|txt)$", name):
                self.notices.append(f"The import @{name} in {path} is not read: there is no such file.")

    def _text(self, path: Path, boundary: Path | None) -> str:
        denials = self._context.denials(None)
        if rule := denials.reading(str(path)) or denials.reading(os.path.realpath(path)):
            self.notices.append(f"{path} is left out: the rule {rule} denies it.")
            return ""
        try:
            written = read_within(path, boundary, self._roots)
        except StorageError as error:
            self.notices.append(str(error))
            return ""
        if (text := visible(written)) != written:
            self.notices.append(removal_notice(path, written))
        return text.strip()

    def _says_more(self, path: Path) -> bool:
        """Whether a file is more than a link to, a copy of or an import of what has been read."""
        text = "" if os.path.realpath(path) in self.read else self._text(path, self.folders[0])
        return text not in ("", "@AGENTS.md", *self.read.values())

    def _past_hooks(self, path: Path, text: str) -> str:
        """A redacting plugin sees each file as the result of a `read`, as it would if the model had asked for it."""
        if self._context.run_id is None:  # a preview calls no hooks
            return text
        call, given = ToolCall(path.name, "read", {"path": str(path)}), ToolResult(self._context.redactor.text(text))
        if (result := self._hooks.tool_result(call, given, trim=False)).is_error:
            self.notices.append(f"{path} is left out. {result.text}")
            return ""
        return result.text


def files_in(folder: str) -> list[Path]:
    """All that `of_folder` looks at, unless one of them imports another."""
    return _present(folder, (*_OURS, *_CLAUDES))


def _present(folder: StrPath, names: Iterable[str]) -> list[Path]:
    """It is asked at every step, and `lexists` is slow to say no."""
    return [Path(folder, name) for name in names if os.access(f"{folder}/{name}", os.F_OK, follow_symlinks=False)]


def _is_used(path: Path) -> bool:
    """Whether a file in the working folder gives rules, or is part of the plugin `claude-workspace`."""
    with suppress(StorageError):
        return path.name == ".mcp.json" or (path.suffix == ".json" and bool(re.search(_USED, read_text(path))))
    return False


def _listed(paths: Iterable[Path]) -> str:
    return ", ".join(map(str, paths))
