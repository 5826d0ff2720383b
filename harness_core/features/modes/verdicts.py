"""What `auto` and `plan` say of a tool call."""

from pathlib import Path

from harness_core.agent.request import Mode
from harness_core.agent.tools.gate import Permit
from harness_core.agent.tools.rules import ToolName
from harness_core.agent.tools.subjects import PathSubject, ShellCommand, Subject
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns
from harness_core.features.modes import deletions, history
from harness_core.features.modes.scripts import has_unknown_program
from harness_core.host.call_context import CallContext
from harness_core.host.features import FeatureHooks, ShellAccess
from harness_core.host.guarded_files import resolve
from harness_core.plugins.registry import PluginRegistry
from harness_core.sandbox.probe import Proof, proven
from harness_core.sandbox.protected import is_writable
from harness_core.storage.roots import Roots, inside
from hookspecs import Ask, ToolCall

_Outcome = tuple[Permit | Ask | None, ShellAccess | None]
"""A verdict and, for a command, the bounds that it rests on."""

_BASH, _EDITS = ToolName("bash"), (ToolName("write"), ToolName("edit"))
_LONGEST_SCRIPT = 1_000_000


class Verdicts:
    def __init__(self, roots: Roots, running: RunningTurns, registry: PluginRegistry, features: FeatureHooks) -> None:
        self._roots = roots
        self._running = running
        self._registry = registry
        self._features = features

    def on(self, mode: Mode, context: CallContext, tool: Tool, call: ToolCall, subject: Subject) -> _Outcome:
        """Only the harness's own tools are known to keep within the bounds."""
        if tool.name == _BASH and isinstance(subject, ShellCommand):
            if mode == "plan":
                return _if_bounded(proven(self._roots), subject.text), ShellAccess(read_only=True)
            return self._on_command(context, subject.text, _written(call))
        is_edit = mode == "auto" and tool.name in _EDITS and isinstance(subject, PathSubject)
        return Permit() if is_edit and self._is_ordinary_file(context, subject.text) else None, None

    def may_write(self, tool: Tool, call: ToolCall) -> bool:
        """Whether a call could change the working folder, though the shell's sandbox has that read-only."""
        if tool.name == _BASH:
            return bool(call.args.get("unconfined") or _written(call))
        plugin = tool.owner.plugin
        has_folder = plugin.third_party and self._registry.grants.effective(plugin).workspace == "write"
        return tool.info.effect in ("write", "execute") or has_folder

    def _on_command(self, context: CallContext, script: str, written: list[str]) -> _Outcome:
        if len(script) > _LONGEST_SCRIPT:
            return Ask("It is too long to be checked."), None
        folders, turn = context.folders, self._running.get(context.run_id)
        git_folders, proof = self._git_folders(context), proven(self._roots)

        def unheld(paths: list[str]) -> list[str]:
            answer: list[str] | None = self._features.unheld_paths(turn=turn, paths=paths)
            return paths if answer is None else answer

        reasons = [loss := deletions.loss_in(script, folders, unheld)]
        opens_git = bool(loss and ".git/" in loss)
        if git_folders and history.changes_repository(script, folders):
            risk = history.risk_in(script, folders, git_folders)
            if not (risk and proof.is_supervised and history.only_commits(script, folders, git_folders)):
                reasons.append(risk)
                opens_git = True
        if any(inside(resolve(path, Path(folders[0])), each) for path in written for each in git_folders):
            reasons.append("It would be able to change the repository's history.")
            opens_git = True
        if "git" in script and ("init" in script or "clone" in script):  # it may make a repository
            context.resources.keep("git folders", dict[object, tuple[str, ...]]).clear()
        verdict = Ask(" ".join(filter(None, reasons))) if any(reasons) else _if_bounded(proof, script)
        kept = ShellAccess(append_only=git_folders) if proof.is_supervised else ShellAccess(frozen=git_folders)
        return verdict, None if opens_git else kept

    def _git_folders(self, context: CallContext) -> tuple[str, ...]:
        """They are sought once in a turn."""
        found = context.resources.keep("git folders", dict[object, tuple[str, ...]])
        if (id := context.root.run_id) not in found:
            found.clear()
            found[id] = history.git_folders_in(context.folders)
        return found[id]

    def _is_ordinary_file(self, context: CallContext, path: str) -> bool:
        in_git = ".git" in Path(path.lower()).parts or any(inside(path, each) for each in self._git_folders(context))
        return is_writable(path, context.folders) and not in_git


def _if_bounded(proof: Proof, script: str) -> Permit | Ask:
    if not proof.holds:
        return Ask(f"The sandbox cannot hold every bound here; see: harness doctor. {' '.join(proof.gaps)}")
    return Permit(may_hide=has_unknown_program(script))


def _written(call: ToolCall) -> list[str]:
    """The paths that a command asks to write."""
    needs = (need.strip() for need in call.args.get("needs") or ())
    return [need[len("write(") : -1].removesuffix("*") for need in needs if need.startswith("write(")]
