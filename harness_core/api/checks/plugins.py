"""Whether the plugins that are switched on here can run."""

from collections.abc import Iterator

from harness_core.api.checks import Check
from harness_core.api.harness import Harness
from harness_core.plugins.standing import Standing
from harness_core.sessions.request import caller_in, working_folder


def checks(harness: Harness) -> Iterator[Check]:
    enabled = [plugin for plugin in harness.plugins.list() if plugin.enabled]
    for plugin in enabled:
        name = f"plugin {plugin.id}"
        if plugin.obstacle:
            detail = f"It is {plugin.obstacle.reason}." + " No turn starts without this guard." * plugin.guard
            yield Check(name, "failed" if plugin.guard else "warning", detail, f"Run: {plugin.obstacle.fix}")
        elif plugin.problems:
            yield Check(name, "warning", plugin.problems[0], f"Run: harness plugins show {plugin.id}")
    found = harness.core.host.shelf.catalog.discover(cwd := working_folder(None))
    standing = Standing(harness.core.host.shelf, caller_in(cwd, None, None), cwd=cwd)
    for id in (key.partition("@")[0] for key in standing.missing_guards({plugin.key for plugin in found.values()})):
        detail = "It is attached, but missing from this device. No turn starts without this guard."
        yield Check(f"plugin {id}", "failed", detail, f"Install it, or run: harness plugins detach {id}")
    active = sum(plugin.obstacle is None for plugin in enabled)
    yield Check(
        "plugins", "ok" if active == len(enabled) else "warning", f"{active} of {len(enabled)} that are on can run."
    )
