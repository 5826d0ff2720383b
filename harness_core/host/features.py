"""What the harness's own features mark their private hooks with. `harness_core.api.hookspecs` lists those hooks."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pluggy

PROJECT = "harness_core"
"""Not the public hooks' project, so pluggy never finds a private hook on a plugin, nor a public one on a feature."""

core_hookspec = pluggy.HookspecMarker(PROJECT)
core_hookimpl = pluggy.HookimplMarker(PROJECT)

FeatureHooks = pluggy.HookRelay
"""Calls every feature that has a hook, as in `features.turn_finishing(turn=turn)`."""


class ShellAccess(NamedTuple):
    """What a feature gives one shell command: variables, and sockets of the harness that it may reach."""

    variables: Mapping[str, str]
    sockets: tuple[Path, ...] = ()
