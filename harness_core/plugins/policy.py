"""The managed policy: what an organisation holds every harness on a device to. `policy_file.py` reads one file."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from harness_core.errors import Refused, Stopped
from harness_core.plugins.plugin import UNMANAGED, Plugin
from harness_core.storage.roots import SYSTEM_FOLDER, named_policy

if TYPE_CHECKING:
    from harness_core.plugins.policy_file import PolicyFile, PolicyReader

SYSTEM_POLICY = f"{SYSTEM_FOLDER}/policy.toml"

_ABOUT_HOSTS = r"(?i)network\b|web_?fetch\(\s*domain:|\*$"

_known_absent: ContextVar[bool] = ContextVar("known_absent", default=False)


class Policy:
    """The policy files at one moment, the system's first. Each must be satisfied, so none can loosen another."""

    def __init__(self, files: tuple[PolicyFile, ...] = ()) -> None:
        self.files = files

    def check(self) -> None:
        """Raise `Stopped` if a file is damaged."""
        for file in self.files:
            if file.damage:
                raise Stopped(f"The policy {file.path} is damaged, so no turn runs. {file.damage}", file.whom_to_ask)

    def applied(self, plugin: Plugin) -> Plugin:
        """The plugin with what the policy says of it."""
        if plugin.managed.files == self.files:
            return plugin
        plugin = plugin.replace(managed=UNMANAGED.replace(files=self.files))
        for file in reversed(self.files):  # so that the system's has the last word on a setting
            plugin = file.applied(plugin)
        return plugin

    def check_present(self, found: dict[str, Plugin]) -> None:
        """Raise `Stopped` if a required plugin is not on this device."""
        for file in self.files:
            for id in file.required:
                if id not in found:
                    raise lacking(id, file.path, "not installed", file.fix_for(id, "harness plugins install SOURCE"))

    def check_required(self, plugins: Iterable[Plugin]) -> None:
        """Raise `Stopped` if no turn could start with these plugins."""
        self.check()
        present = {plugin.id: self.applied(plugin) for plugin in plugins}
        self.check_present(present)
        for id, plugin in present.items():
            if plugin.managed.required_by and plugin.managed.refusal:
                raise lacking(id, plugin.managed.required_by, plugin.managed.refusal, plugin.managed.fix)

    def check_optional(self, id: str, what: str) -> None:
        """Raise `Refused` if the plugin is required. `what` is what then cannot be done."""
        for file in self.files:
            if id in file.required:
                raise Refused(f"The policy {file.path} requires {id}, so {what}.", file.whom_to_ask)

    def check_source(self, address: str) -> None:
        """Raise `Refused` unless code may come from there."""
        self.check()
        for file in self.files:
            file.check_source(address)

    def check_allowed(self, plugin: Plugin) -> None:
        """Raise `Refused` if the plugin is revoked, or from a source that is not allowed."""
        for file in self.files:
            if reason := file.ban(plugin):
                raise Refused(f"{plugin.id} is {reason}.", file.whom_to_ask)

    def forbids(self, what: Literal["ask", "auto", "plan", "unconfined"]) -> str | None:
        """If the policy forbids this, a sentence that says so."""
        name = "running outside the sandbox" if what == "unconfined" else f"the mode {what}"
        return next((f"The policy {file.path} forbids {name}." for file in self.files if what in file.forbid), None)

    def lock_of(self, id: str) -> Path | None:
        """The lock file that says which version of a plugin everyone has."""
        return next((Path(file.lock) for file in self.files if file.lock and id in file.locked), None)

    @property
    def closes_hosts(self) -> bool:
        """Whether it has a rule about hosts, so that even a plugin with all of the network goes through the proxy."""
        return any(re.match(_ABOUT_HOSTS, rule) for file in self.files for rule in file.deny)


NO_POLICY = Policy()


class Policies:
    """Finds the policy files and keeps them read. `check_rule` raises for a `deny` rule that is wrong."""

    def __init__(self, check_rule: Callable[[str], object]) -> None:
        self._check_rule = check_rule
        self._readers: dict[str, PolicyReader] = {}

    def read(self) -> Policy:
        paths = [] if _known_absent.get() and not self._readers else _paths()
        return Policy(tuple(self._reader(path).read() for path in paths)) if paths else NO_POLICY

    @contextmanager
    def for_turn(self) -> Iterator[None]:
        """A turn that starts with no policy does not look for one again, unless another thread has found one."""
        (policy := self.read()).check()
        with _known_absent.set(policy is NO_POLICY):
            yield

    def _reader(self, path: str) -> PolicyReader:
        from harness_core.plugins.policy_file import PolicyReader

        if path not in self._readers:
            self._readers[path] = PolicyReader(Path(path), self._check_rule)
        return self._readers[path]


def lacking(id: str, policy: str | Path, reason: str, fix: str) -> Stopped:
    return Stopped(f"The turn did not start: the policy {policy} requires {id}, which is {reason}", f"Run: {fix}")


def _paths() -> list[str]:
    named = named_policy()
    try:
        os.lstat(SYSTEM_POLICY)
    except FileNotFoundError:
        return named
    except OSError:  # one that cannot be looked at counts as damaged
        pass
    return list(dict.fromkeys([SYSTEM_POLICY, *named]))
