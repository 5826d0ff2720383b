"""What `harness doctor` looks at. A feature adds to it with a function `checks` in its `checks.py`."""

import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

from harness_core.agent.request import caller_in, working_folder
from harness_core.api.container import Container
from harness_core.api.discovery import in_features
from harness_core.api.methods.accounts import AccountsMethods
from harness_core.api.methods.models import ModelsMethods
from harness_core.api.methods.plugins import PluginsMethods
from harness_core.errors import HarnessError
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.policy import SYSTEM_POLICY
from harness_core.sandbox.gaps import plugin_gaps
from harness_core.sandbox.probe import probe
from harness_core.storage.roots import Roots
from harness_core.storage.settings import SettingsFile
from harness_core.worker.confine import landlock, seccomp
from hookspecs.frozen import Frozen


class Check(Frozen, frozen=True):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None


def run_checks(container: Container) -> Iterator[Check]:
    own = {function.__name__: function for function in (confinement, models, policy, plugins, storage)}
    for name, function in (
        own | {name: import_module(module).checks for name, module in in_features("checks").items()}
    ).items():
        try:
            yield from container.call(function)
        except HarnessError as error:
            yield Check(name, "failed", error.message, error.fix)


def confinement() -> Iterator[Check]:
    """How far this system confines plugins and the agent's shell."""
    linux = sys.platform == "linux"
    if gaps := plugin_gaps():
        fix = "Install the system package libseccomp2 (or libseccomp)." if linux and not seccomp.library() else None
        yield Check("plugin confinement", "warning", " ".join(gaps), fix)
    else:
        yield Check("plugin confinement", "ok", f"Landlock (ABI {landlock.abi()}) and seccomp confine each plugin.")
    if (proof := probe()).holds:
        yield Check("shell confinement", "ok", f"{proof.back_end} confines the agent's shell. Every bound was tried.")
    else:
        back_end = "no sandbox" if proof.back_end == "none" else proof.back_end
        detail = f"With {back_end}, not every bound holds, so auto mode is not offered. {' '.join(proof.gaps)}"
        yield Check("shell confinement", "warning", detail, " ".join(proof.steps) or None)


def models(models: ModelsMethods, accounts: AccountsMethods) -> Iterator[Check]:
    """Whether a turn would find a model and an account. No service is asked."""
    model = models.get_default()
    ready = {provider.name for provider in models.providers() if provider.ready}
    if model is None:
        yield Check("model", "warning", "No default model is chosen.", "Run: harness models default PROVIDER:NAME")
    elif (provider := model.partition(":")[0].lower()) in map(str.lower, ready):
        yield Check("model", "ok", model)
    else:
        yield Check("model", "failed", f"Nothing serves {model}.", f"Run: harness accounts add {provider}")
    for account in accounts.list():
        if account.error:
            yield Check(
                f"account {account.name}", "warning", account.error, f"Run: harness accounts check {account.id}"
            )


def policy(host: PluginHost) -> Iterator[Check]:
    """What each managed policy says, whether it is met, and where it is weaker than it looks."""
    for file in (current := host.registry.policies.read()).files:
        if file.damage:
            yield Check("policy", "failed", f"{file.path} is damaged, so no turn runs. {file.damage}", file.whom_to_ask)
            continue
        if said := file.summary():
            yield Check("policy", "ok", f"{file.path}: {'; '.join(said)}.")
        else:
            yield Check("policy", "warning", f"{file.path} says nothing.", file.whom_to_ask)
        for path in map(Path, filter(None, (str(file.path), file.lock))):
            if str(file.path) == SYSTEM_POLICY and not all(map(_is_roots_alone, (path, path.parent))):
                yield Check("policy", "warning", f"{path} can be changed without root.", file.whom_to_ask)
    found = host.registry.catalog.discover(working_folder(None)) if current.files else {}
    for file in current.files:
        for id in file.required:
            if id not in found:
                detail = f"It is not installed, and the policy {file.path} lets no turn start without it."
                yield Check(
                    f"plugin {id}", "failed", detail, f"Run: {file.fix_for(id, 'harness plugins install SOURCE')}"
                )
            elif found[id].third_party and file.sources is None and id not in file.locked:
                detail = f"{file.path} has no sources and no lock for {id}, so any plugin with that id would do."
                yield Check("policy", "warning", detail, file.whom_to_ask)


def _is_roots_alone(path: Path) -> bool:
    return (status := path.stat()).st_uid == 0 and not status.st_mode & 0o022


def plugins(plugins: PluginsMethods, host: PluginHost) -> Iterator[Check]:
    """Whether the plugins that are switched on here can run."""
    enabled = [plugin for plugin in plugins.list() if plugin.enabled]
    for plugin in enabled:
        name = f"plugin {plugin.id}"
        if plugin.obstacle:
            detail = f"It is {plugin.obstacle.reason}." + " No turn starts without this guard." * plugin.guard
            if is_required := plugin.required and plugin.policy:
                detail = f"It is {plugin.obstacle.reason}. The policy {plugin.policy} lets no turn start without it."
            yield Check(
                name, "failed" if plugin.guard or is_required else "warning", detail, f"Run: {plugin.obstacle.fix}"
            )
        elif plugin.problems:
            yield Check(name, "warning", plugin.problems[0], f"Run: harness plugins show {plugin.id}")
        elif plugin.refused:
            detail = f"It was not allowed to {plugin.refused[0]}"
            yield Check(name, "warning", detail, f"Run: harness plugins show {plugin.id}")
    found = host.registry.catalog.discover(cwd := working_folder(None))
    eligibility = host.registry.eligibility(caller_in(cwd, None, None), cwd=cwd)
    for id in (key.partition("@")[0] for key in eligibility.missing_guards({plugin.key for plugin in found.values()})):
        detail = "It is attached, but missing from this device. No turn starts without this guard."
        yield Check(f"plugin {id}", "failed", detail, f"Install it, or run: harness plugins detach {id}")
    active = sum(plugin.obstacle is None for plugin in enabled)
    yield Check(
        "plugins", "ok" if active == len(enabled) else "warning", f"{active} of {len(enabled)} that are on can run."
    )


def storage(roots: Roots, settings: SettingsFile) -> Iterator[Check]:
    """Whether the roots can be written and the settings read."""
    for name, root in zip(("data root", "state folder"), roots, strict=True):
        try:
            with TemporaryFile(dir=root, buffering=0) as file:
                file.write(b".")
            yield Check(name, "ok", str(root))
        except OSError as error:
            yield Check(name, "failed", f"Cannot write to {root}: {error.strerror}.")
    settings.read()
    yield Check("settings", "ok", str(settings.path))
