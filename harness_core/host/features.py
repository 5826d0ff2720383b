"""What the harness's own features mark their private hooks with. `harness_core.api.hookspecs` lists those hooks."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
import pluggy

from harness_core.host.call_context import CallContext
from harness_core.network import Destination

PROJECT = "harness_core"
"""Not the public hooks' project, so pluggy never finds a private hook on a plugin, nor a public one on a feature."""

core_hookspec = pluggy.HookspecMarker(PROJECT)
core_hookimpl = pluggy.HookimplMarker(PROJECT)

type Approval = Literal["none", "command", "loss", "loss by jobs"]
"""What the person has agreed to: nothing, that a command runs, or also that it changes what cannot be brought back.

Its jobs may do so too only if it names paths to write. That gives it a sandbox apart from other commands' jobs.
"""


class FeatureHooks:
    """Calls every feature that has a hook, as in `features.turn_finishing(turn=turn)`. The first call loads them."""

    def __init__(self, load: Callable[[], pluggy.HookRelay]) -> None:
        self._load = load

    def __getattr__(self, name: str) -> pluggy.HookCaller:
        hook: pluggy.HookCaller = getattr(self._load(), name)
        setattr(self, name, hook)
        return hook


class ShellAccess(msgspec.Struct, frozen=True):
    """What a feature gives one shell command, or takes from it. Paths are absolute and free of links.

    Commands that differ in more than `variables` run in different sandboxes, and do not see each other's processes.
    """

    variables: Mapping[str, str] = {}
    sockets: tuple[Path, ...] = ()
    """The harness's sockets that it may connect to."""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    """These can be read, but not changed, made or moved aside."""
    append_only: tuple[str, ...] = ()
    """Git folders that take new commits and lose none. Only a sandbox with a supervisor can keep them so."""
    ports: tuple[int, ...] = ()
    """This machine's ports that rules name."""
    has_secrets: bool = False
    """Whether some of its `variables` are secrets, which no process but the command's own may be given."""
    read_only: bool = False
    """Whether it writes nothing but the sandbox's own temporary and cache folders."""
    approval: Approval | None = None
    """What the person has agreed to, if a mode has judged it. Otherwise they or their rules have let it run."""
    follow: Callable[[Approval, Any], None] | None = None
    """Given, just before it starts, the way to subscribe to its writes, or None if the sandbox cannot tell of them."""


def refusal_of(
    features: FeatureHooks, context: CallContext, destination: Destination, asker: Mapping[str, str]
) -> str | None:
    """Why a connection may not be made, if it may not. With no feature to judge it, it may not."""
    verdict = features.judge_connection(context=context, destination=destination, asker=asker)
    return None if verdict is True else verdict.reason if verdict else f"No rule allows {destination}."
