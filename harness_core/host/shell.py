"""The agent's shell: what a session's commands are given, and what the model is told of what they were refused."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from blake3 import blake3

from harness_core.host.call_context import CallContext
from harness_core.host.command_output import PAUSE, LiveOutput
from harness_core.host.features import Approval, FeatureHooks, ShellAccess, refusal_of
from harness_core.host.long_results import folder_for
from harness_core.network import Destination
from harness_core.run_events import SandboxFailed
from harness_core.sandbox import places, probe, protected
from harness_core.sandbox.command import Command
from harness_core.sandbox.credentials import shareable_environment, without_secret_variables
from harness_core.sandbox.diagnosis import ACCESS_ERROR
from harness_core.sandbox.running import SandboxError
from harness_core.sandbox.shell import Access, Shell
from harness_core.storage.files import strict_glob
from harness_core.storage.names import file_name
from harness_core.storage.roots import READABLE_DATA, READABLE_STATE, Roots
from harness_core.worker.confine.bounds import remove_folder, within
from harness_core.worker.confine.record import Refusal
from hookspecs import ToolError

_WITHHELD = "The person's {} is not given to commands, since it may be a credential or lead to one."
_IRREVERSIBLE = (
    "A change to {0} was refused, since no rewind could undo it: it is too large to keep, or the disk is full."
    ' To ask, run it again with needs=["write({0})"].'
)
_ALWAYS_TOLD = "network", "protected", "irreversible"
_MOST_TOLD = 5
_TAIL = 20_000
_DAYS_A_CACHE_IS_KEPT = 30


class SessionShell:
    """Runs a session's commands in its sandbox, which starts with the first of them."""

    def __init__(self, roots: Roots, features: FeatureHooks, context: CallContext) -> None:
        self._roots = roots
        self._features = features
        self._context = context
        self._private = places.private(roots)
        readable = [*(roots.state / name for name in READABLE_STATE), *(roots.data / name for name in READABLE_DATA)]
        self._readable = places.real(readable)
        self._outputs: set[Path] = set()
        self._environment: tuple[object, dict[str, str]] = None, {}
        self._withheld: set[str] = set()
        self._shell = Shell(_cache_of(roots, context), self._decide, self._check_fallback)

    @classmethod
    def of(cls, roots: Roots, features: FeatureHooks, context: CallContext) -> SessionShell:
        return context.resources.keep(cls, partial(cls, roots, features, context), cls.close)

    def start(
        self, command: str, context: CallContext, keys: Collection[str], needs: Sequence[str], *, confined: bool
    ) -> ShellProcess:
        """`keys` names the variables that the harness has read credentials from."""
        self._context = context
        given = self._features.shell_access(context=context, command=command, needs=needs if confined else ())
        added = {name: value for each in reversed(given) for name, value in each.variables.items()}
        access = self._access(command, context, given)
        try:
            env = self._inherited(context, keys) if confined else shareable_environment(keys)
            follow = next((partial(each.follow, _approval(given)) for each in given if each.follow), None)
            has_secrets = any(each.has_secrets for each in given)
            started = self._shell.run(
                command, access, env, added=added, confined=confined, has_secrets=has_secrets, follow=follow
            )
        except (OSError, SandboxError) as error:
            raise ToolError(f"Cannot start the command: {error}") from error
        withheld = self._withheld - added.keys()
        return ShellProcess(started, context, partial(self._refusals, access, command, withheld) if confined else None)

    def has_jobs(self) -> bool:
        return self._shell.is_busy()

    def _refusals(self, access: Access, command: str, withheld: set[str], output: str, failed: bool) -> str:
        """Programs try much that they can do without, so a path is told of only if it may be what went wrong."""
        refusals = self._shell.refusals(access, output)
        if not re.search(r"index\.lock|write new.index", output):  # `git status` would refresh it, and does without
            refusals = [refusal for refusal in refusals if not re.search(r"/index(\.lock)?$", refusal.target)]
        named = [each for each in refusals if failed and os.path.basename(each.target) in output]
        if refusals and not (re.search(ACCESS_ERROR, output) or (failed and not output.strip())):
            refusals = [each for each in refusals if each in named or each.kind in _ALWAYS_TOLD]
        refusals.sort(key=lambda each: (each.kind != "network", os.path.basename(each.target) not in output))
        lines = list(dict.fromkeys(self._explain(refusal, access) for refusal in refusals))
        if any(each.kind == "protected" for each in refusals) and re.search("unable to (unlink old|create)", output):
            lines.insert(0, "git could not check out a protected file. Finish with `git restore PATH`, unconfined.")
        if withheld:
            words = re.findall(r"\$\{?(\w+)", command) + re.findall(r"\w+", output if failed else "")
            lines += (_WITHHELD.format(name) for name in sorted(withheld.intersection(words)))
        return "\n".join(f"[Sandbox: {line}]" for line in lines[:_MOST_TOLD])

    def close(self) -> None:
        self._shell.close()

    def _inherited(self, context: CallContext, keys: Collection[str]) -> dict[str, str]:
        """The environment without secrets. Filtering it costs as much as a quick command, so is done once a turn."""
        key = context.root.run_id or object(), frozenset(keys)
        if self._environment[0] != key:
            self._environment = key, without_secret_variables(shared := shareable_environment(keys))
            self._withheld = shared.keys() - self._environment[1].keys()
        return self._environment[1]

    def _access(self, command: str, context: CallContext, given: Sequence[ShellAccess]) -> Access:
        def joined(paths: Iterable[Sequence[str | Path]]) -> tuple[str, ...]:
            return tuple(str(path) for some in paths for path in some)

        folders, write = context.folders or (os.getcwd(),), joined(each.write for each in given)
        is_read_only = any(each.read_only for each in given)
        if is_read_only and write:
            raise ToolError("Nothing outside $TMPDIR can be written in this mode.")
        self._outputs.add(folder_for(self._roots, context))
        # Each turn has a folder of long outputs. If all commands saw it, each turn would need a new sandbox.
        outputs = places.real(self._outputs) if "/outputs" in command else ()
        return Access(
            folders[0],
            write=() if is_read_only else (*folders, *write),
            read=(*folders, *joined(each.read for each in given)),
            hidden=(*self._private, *joined(each.hidden for each in given)),
            frozen=joined(each.frozen for each in given),
            append_only=joined(each.append_only for each in given),
            shown=tuple(filter(os.path.exists, (*self._readable, *outputs))),
            sockets=joined(each.sockets for each in given),
            ports=tuple(port for each in given for port in each.ports),
        )

    def _decide(self, destination: Destination, command: str) -> str | None:
        return refusal_of(self._features, self._context, destination, {"command": command})

    def _check_fallback(self, error: SandboxError) -> None:
        """The gate and `doctor` go by the proof. If that was of bubblewrap, what takes its place must hold as much."""
        if (proof := probe.proven(self._roots)).back_end == "bubblewrap":
            if not {*probe.probe(mounts=False).failed} <= {*proof.failed}:
                raise error
            told = "bubblewrap failed, so Landlock confines these commands, and their /tmp is closed."
            self._context.root.emit(SandboxFailed(f"{told} {error}"))

    def _explain(self, refusal: Refusal, access: Access) -> str:
        kind, path = refusal
        if kind == "network":
            return self._shell.reasons.get(path) or f"The connection to {path or 'the network'} was refused."
        if kind == "exec":  # Landlock has a rule for each file beside a hidden one, made as the sandbox starts
            return f"If {path} is a new program, run it in a later command, once no job is left, or from $TMPDIR."
        if kind == "irreversible":
            return _IRREVERSIBLE.format(path)
        if within(path, self._private):
            return f"{path} is private to the harness."
        if within(path, protected.keys([places.home()])):
            return f"{path} is among the person's credentials, which commands do not get."
        denials = self._context.denials(None)
        if rule := denials.writing(path + "/" * os.path.isdir(path)):
            return f"The rule {rule} closes {path}."
        git = next((folder for folder in (*access.append_only, *access.frozen) if within(path, [folder])), None)
        if kind == "protected" and not git:  # a folder that was to be moved
            git = next((folder for folder in access.append_only if within(folder, [path])), None)
        if git and not protected.is_protected(path, access.write):
            return f'That change to {git} could lose history. To ask, run it again with needs=["write({git})"].'
        if kind == "protected":
            return f"{path} is protected, since it runs later outside the sandbox. Only `unconfined` changes it."
        if kind == "write" and not access.write:
            return f"{path} is read-only in this mode. $TMPDIR can be written."
        if kind == "write":
            there = next(each for each in (path, *map(str, Path(path).parents)) if os.path.exists(each))
            if within(places.home(), [there]) or there == "/tmp":  # too much to ask for
                return f"{path} cannot be written. Use $TMPDIR or the working folder."
            return f'{path} cannot be written. Use $TMPDIR, or run it again with needs=["write({there})"].'
        return f'{path} is out of sight. To ask for it, run it again with needs=["read({path})"], or "write(…)".'


class ShellProcess:
    """One command, as a tool sees it. `explain` is given its output and whether it failed, unless it is unconfined."""

    def __init__(self, command: Command, context: CallContext, explain: Callable[[str, bool], str] | None) -> None:
        self._command = command
        self._clock = context.clock
        self._explain = explain
        self._redactor = context.redactor
        self._live = LiveOutput(context.redactor)
        self._tail = self._held = ""

    def wait(self, timeout: float) -> int | None:
        """The time in which the person is being asked, as about a host, does not count."""
        deadline = self._clock.now() + timeout
        while True:
            status = self._command.wait(min(max(deadline - self._clock.now(), 0), PAUSE))
            self._clock.note_progress()
            if self._live.is_due(has_ended=status is not None):
                self._live.show(*self._command.peek(), has_ended=status is not None)
            if status is not None or self._clock.now() >= deadline:
                return status

    def read(self) -> str:
        """While it runs, what may be the start of a secret waits for the next `read`."""
        is_running = self._command.wait(0) is None
        output = self._held + self._command.read()
        output, self._held = self._redactor.so_far(output) if is_running else (output, "")
        self._tail = (self._tail + output[-_TAIL:])[-_TAIL:]
        return output

    def refusals(self) -> str:
        tail, self._tail = self._tail, ""
        return self._explain(tail, bool(self._command.wait(0))) if self._explain else ""

    def kill(self) -> None:
        self._command.kill()


def _approval(given: Sequence[ShellAccess]) -> Approval:
    """Unless a mode says otherwise, a command has been approved as it stands, with the paths that it needs to write."""
    judged: Approval = next((each.approval for each in given if each.approval), "command")
    return "loss by jobs" if judged != "none" and any(each.write for each in given) else judged


def caches_of(roots: Roots, is_user: Callable[[str], bool]) -> list[Path]:
    """The shell's cache folders of some users, who are known by the `file_name` of their ids."""
    return [cache for cache in strict_glob(roots.state / "cache/shell", "*.*") if is_user(cache.suffix[1:])]


def _cache_of(roots: Roots, context: CallContext) -> Path:
    """Each project, actor and user has its own, since a command can put in a cache what a later one will run."""
    owner = repr((context.caller.project_id or str(context.cwd), context.caller.actor))
    user = f".{file_name(context.caller.user_id)}" if context.caller.user_id else ""
    folder = roots.state / "cache/shell" / f"{blake3(owner.encode()).hexdigest(8)}{user}"
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        os.utime(folder)
        for other in folder.parent.iterdir():
            if other.stat().st_mtime < time.time() - _DAYS_A_CACHE_IS_KEPT * 86_400:
                remove_folder(str(other))
    return folder
