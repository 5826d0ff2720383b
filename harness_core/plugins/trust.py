"""What the person has trusted on this device, and which plugins are guards."""

import re
from pathlib import Path
from typing import Any, Literal

from harness_core.plugins.attachments import set_switch
from harness_core.plugins.plugin import Plugin
from harness_core.storage.document import Document, Versioned
from harness_core.storage.names import now
from hookspecs.frozen import Frozen
from hookspecs.specs import GUARD_HOOKS, REWRITING_HOOKS

TrustState = Literal["builtin", "no-code", "untrusted", "trusted", "changed"]


class Trusted(Frozen, frozen=True):
    hash: str
    at: str
    powers: tuple[str, ...] | None = None
    """What those bytes were given when the person saw them. None in format version 1."""


class Trust(Versioned, forbid_unknown_fields=True):
    """The content of the trust file. Each table is by `Plugin.key`."""

    trusted: dict[str, Trusted] = {}
    guards: dict[str, bool] = {}
    """Not by hash, so that a guard is still known as one when its code is changed, broken or gone."""
    unattended: dict[str, bool] = {}
    on_by_default: dict[str, bool] = {}
    """The guards that need no attachment: loose files and workspaces."""
    withheld: dict[str, bool] = {}
    """The loose files that were untrusted."""
    untrusts: dict[str, int] = {}
    """How often each was untrusted or removed, which also ends the trust of a run that named it."""
    removed: dict[str, bool] = {}
    """The guards that were removed from this device, and stay attached on those that share its data root."""
    scripts: dict[str, dict[str, str]] = {}
    """The hash of each script in a working folder that it may run, by path."""

    def state(self, plugin: Plugin) -> TrustState:
        if not plugin.third_party:
            return "no-code" if plugin.origin == "library" else "builtin"
        if plugin.managed.refusal:
            return "untrusted"
        record = self.trusted.get(plugin.key)
        if plugin.managed.trusted_by or (record and record.hash == plugin.hash and not self.new_powers(plugin)):
            return "trusted"
        if plugin.vouched and not plugin.error and not self._is_withdrawn(plugin):
            return "trusted"
        about = plugin.description
        if not (plugin.error or about.has_code or about.findings or about.dependencies or self.guards.get(plugin.key)):
            return "no-code"
        return "changed" if record else "untrusted"

    def new_powers(self, plugin: Plugin) -> list[str]:
        """What the very bytes that were trusted would be given now, and were not given then."""
        from harness_core.plugins.powers import powers_beyond

        record = self.trusted.get(plugin.key)
        return powers_beyond(record.powers, plugin.description) if record and record.hash == plugin.hash else []

    def entry_arguments(self, plugin: Plugin) -> dict[str, Any]:
        """Command hooks that run on a record of format version 1 get no more of the conversation than they did then."""
        arguments, record = plugin.description.entry_arguments, self.trusted.get(plugin.key)
        needs_no_record = plugin.vouched or plugin.managed.trusted_by
        is_old = plugin.locked_without_powers if needs_no_record else record and record.powers is None
        return arguments | {"short_transcript": True} if is_old and "handlers" in arguments else arguments

    def _is_withdrawn(self, plugin: Plugin) -> bool:
        if plugin.origin == "loose" and plugin.key in self.withheld:
            return True
        return plugin.untrusts not in (None, self.untrusts.get(plugin.key, 0))


class TrustFile(Document[Trust]):
    """`plugin-trust.json`: the hash and the powers that a person has trusted of each plugin, on this device."""

    def __init__(self, state_dir: Path) -> None:
        super().__init__(state_dir / "plugin-trust.json", Trust)

    def trust(self, plugin: Plugin, *, guard: bool, scripts: dict[str, str]) -> None:
        """Trust these bytes and no earlier ones. A guard stays one until its new code has loaded."""
        from harness_core.plugins.powers import powers_of

        assert plugin.hash
        with self.edit() as trust:
            trust.trusted[plugin.key] = Trusted(plugin.hash, now(), powers_of(plugin.description))
            trust.withheld.pop(plugin.key, None)
            if scripts:
                trust.scripts.setdefault(plugin.key, {}).update(scripts)
            _note(trust, plugin, guard or trust.guards.get(plugin.key, False))

    def untrust(self, plugin: Plugin) -> None:
        with self.edit() as trust:
            _withdraw(trust, plugin.key)
            if plugin.origin == "loose":
                trust.withheld[plugin.key] = True

    def note_guard(self, plugin: Plugin, guard: bool) -> None:
        """Record what loading the plugin showed, unless other bytes have been trusted since, or it is for one run."""
        if self.read().guards.get(plugin.key) != guard:
            with self.edit() as trust:
                if trust.state(plugin.replace(vouched=plugin.origin == "loose")) == "trusted":
                    _note(trust, plugin, guard)

    def set_unattended(self, key: str, on: bool | None) -> None:
        with self.edit() as trust:
            set_switch(trust.unattended, key, on)

    def forget(self, key: str) -> None:
        with self.edit() as trust:
            for table in (trust.guards, trust.unattended, trust.on_by_default, trust.withheld):
                table.pop(key, None)
            _withdraw(trust, key)

    def set_removed(self, key: str, removed: bool) -> None:
        if (key in self.read().removed) != removed:
            with self.edit() as trust:
                set_switch(trust.removed, key, removed or None)


def _withdraw(trust: Trust, key: str) -> None:
    trust.trusted.pop(key, None)
    trust.scripts.pop(key, None)
    trust.untrusts[key] = trust.untrusts.get(key, 0) + 1


def _note(trust: Trust, plugin: Plugin, guard: bool) -> None:
    trust.guards[plugin.key] = guard
    set_switch(trust.on_by_default, plugin.key, (guard and plugin.on_by_default) or None)


def looks_like_guard(folder: Path, files: tuple[str, ...], rewrites: bool = False) -> bool:
    """Whether the source seems to hold a guard hook, marked or not. It decides for a plugin that has never loaded."""
    names = GUARD_HOOKS + REWRITING_HOOKS if rewrites else GUARD_HOOKS
    hooks = "|".join(names)
    function = re.compile(rf"@(?:\w+\.)?hookimpl\b.{{0,500}}?\bdef\s+\w+|\bdef\s+(?:{hooks})\b", re.DOTALL)
    paths = (path for name in files if name.endswith(".py") and (path := folder / name).is_file())
    sources = (path.read_text(errors="replace") for path in paths)
    return any(
        re.search(rf"\b(?:{hooks})\b", head) and not re.search(r"on_error\s*=\s*.continue", head)
        for source in sources
        if any(name in source for name in names)
        for head in function.findall(source)
    )
