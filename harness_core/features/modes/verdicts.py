"""What `auto` and `plan` say of a tool call."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from harness_core.agent.request import Mode
from harness_core.agent.tools.gate import Permit
from harness_core.agent.tools.rules import WRITERS
from harness_core.agent.tools.subjects import PathSubject, ShellCommand, Subject
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns
from harness_core.features.modes import deletions, git_checkouts, git_history
from harness_core.features.modes.scripts import has_unknown_program
from harness_core.host.call_context import CallContext
from harness_core.host.features import FeatureHooks, ShellAccess
from harness_core.host.guarded_files import resolve
from harness_core.plugins.registry import PluginRegistry
from harness_core.sandbox.places import config_home, real
from harness_core.sandbox.probe import Proof, proven
from harness_core.sandbox.protected import is_protected, keys
from harness_core.sandbox.repositories import Survey, survey
from harness_core.storage.roots import Roots
from harness_core.worker.confine.bounds import within
from hookspecs import Ask, Deny, ToolCall

_Outcome = tuple[Permit | Ask | None, ShellAccess | None]
"""A verdict and, for a command, the bounds that it rests on."""

_LONGEST_SCRIPT = 1_000_000


class _TurnCache(msgspec.Struct):
    """What is looked up once in a turn."""

    run_id: str | None = None
    proof: Proof | None = None
    survey: Survey | None = None
    outputs: set[str] = set()
    """Files that commands made by redirection. Only logs stay for the next turn, as the person may edit the rest."""


class Verdicts:
    def __init__(self, roots: Roots, running: RunningTurns, registry: PluginRegistry, features: FeatureHooks) -> None:
        self._roots = roots
        self._running = running
        self._registry = registry
        self._features = features

    def on(self, mode: Mode, context: CallContext, tool: Tool, call: ToolCall, subject: Subject) -> _Outcome:
        """What a mode says of a call. It permits only the harness's own tools, which are known to keep in bounds."""
        if tool.name.is_own("bash") and isinstance(subject, ShellCommand):
            if mode == "plan":
                return _if_bounded(self._proof(context), subject.text), ShellAccess(read_only=True)
            return self._on_command(context, subject.text, _written(call))
        is_edit = mode == "auto" and tool.name.is_own(*WRITERS) and isinstance(subject, PathSubject)
        if not (is_edit and self._is_ordinary_file(context, subject.text)):
            return None, None
        if self._features.keep_file(turn=self._running.get(context.run_id), path=subject.text) is False:
            return Ask("No checkpoint can keep the file: it is too large, or the disk is full."), None
        return Permit(), None

    def may_write(self, tool: Tool, call: ToolCall) -> bool:
        """Whether a call could change the working folder, though the shell's sandbox has that read-only."""
        if tool.name.is_own("bash"):
            return bool(call.args.get("unconfined") or _written(call))
        plugin = tool.owner.plugin
        has_folder = plugin.third_party and self._registry.grants.effective(plugin).workspace == "write"
        return tool.info.effect in ("write", "execute") or has_folder

    def on_checkouts(self, context: CallContext, call: ToolCall) -> Deny | None:
        """Refuse what git would do only half of in the sandbox: make a branch with no worktree, or skip a file."""
        script, fix = str(call.args["command"])[:_LONGEST_SCRIPT], "To ask, run it again with `unconfined`."
        if call.args.get("unconfined"):
            return None
        changes = git_history.changes_in(script, context.folders)
        if any(name == "worktree" and args[:1] == ["add"] for _, name, args in changes):  # hooks would run its files
            return Deny(f"git cannot make a worktree in the sandbox. {fix}")
        if path := git_checkouts.protected_file_in(changes, context.folders):
            way = " A stash can name the other paths instead." if "stash" in script else ""
            return Deny(f"git would have to change {path}, which is protected in the sandbox. {fix}{way}")
        return None

    def _on_command(self, context: CallContext, script: str, written: list[str]) -> _Outcome:
        if len(script) > _LONGEST_SCRIPT:
            return Ask("It is too long to be checked."), None
        git_folders, proof = _git_folders(context), self._proof(context)
        outputs, unrecoverable = _turn_cache(context).outputs, partial(self._unrecoverable, context)
        needed = [resolve(path, context.folders[0]) for path in written]
        loss = deletions.loss_in(script, context.folders, unrecoverable, outputs)
        loss = loss or deletions.loss_among(needed, context.folders, unrecoverable)
        opens_git, risk = _use_of_git(script, context.folders, git_folders, proof)
        reasons = [reason for reason in (loss, risk) if reason]
        if any(within(path, git_folders) for path in needed):
            reasons.append("It would be able to change the repository's history.")
            opens_git = True
        if "git" in script and ("init" in script or "clone" in script):  # it may make a repository
            _turn_cache(context).survey = None
        verdict = Ask(" ".join(reasons)) if reasons else _if_bounded(proof, script)
        access = partial(ShellAccess, approval="loss" if loss else "none")
        if opens_git or (loss and ".git/" in loss):  # git must not read settings that a job leaves for it
            return verdict, access(variables={"XDG_CONFIG_HOME": config_home()})
        return verdict, access(append_only=git_folders) if proof.is_supervised else access(frozen=git_folders)

    def _unrecoverable(self, context: CallContext, paths: list[str]) -> list[str]:
        """The paths that no checkpoint could bring back, which is all of them if no feature keeps checkpoints."""
        turn = self._running.get(context.run_id)
        answer: list[str] | None = self._features.unrecoverable_paths(turn=turn, paths=paths)
        return paths if answer is None else answer

    def _proof(self, context: CallContext) -> Proof:
        cache = _turn_cache(context)
        cache.proof = cache.proof or proven(self._roots)
        return cache.proof

    def _is_ordinary_file(self, context: CallContext, path: str) -> bool:
        closed = (*_git_folders(context), *real(_survey(context).linked_settings))
        is_closed = ".git" in Path(path.lower()).parts or within(path, closed)
        is_open = within(path, context.folders) and not within(path, keys(context.folders))
        return is_open and not is_closed and not is_protected(path, context.folders)


def _survey(context: CallContext) -> Survey:
    cache = _turn_cache(context)
    cache.survey = cache.survey or survey(context.folders)
    return cache.survey


def _git_folders(context: CallContext) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(each.git_folder) for each in _survey(context).repositories))


def _turn_cache(context: CallContext) -> _TurnCache:
    cache = context.resources.keep(_TurnCache, _TurnCache)
    if cache.run_id != context.root.run_id:
        cache.run_id, cache.proof, cache.survey = context.root.run_id, None, None
        cache.outputs = {path for path in cache.outputs if path.endswith((".log", ".out", ".pid"))}
    return cache


def _use_of_git(
    script: str, folders: Sequence[str], git_folders: Sequence[str], proof: Proof
) -> tuple[bool, str | None]:
    """Whether git's folders must be wholly open to a script, and why that should ask, if it should."""
    if not (git_folders and (changes := git_history.changes_in(script, folders))):
        return False, None
    risk = git_history.risk_in(script, folders, git_folders)
    if risk and proof.is_supervised and git_history.only_append(changes, git_folders):
        return False, None
    return True, risk


def _if_bounded(proof: Proof, script: str) -> Permit | Ask:
    if not proof.holds:
        return Ask(f"The sandbox cannot hold every bound here; see: harness doctor. {' '.join(proof.gaps)}")
    return Permit(may_hide=has_unknown_program(script))


def _written(call: ToolCall) -> list[str]:
    """The paths that a command asks to write."""
    needs = (need.strip() for need in call.args.get("needs") or ())
    return [need[len("write(") : -1].removesuffix("*") for need in needs if need.startswith("write(")]
