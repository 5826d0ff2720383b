"""What a plugin may see of its session and do to it, each behind a permission."""

from typing import TYPE_CHECKING

import msgspec

from harness_core.agent.turn import Turn
from harness_core.host.call_context import SessionResources

if TYPE_CHECKING:
    from harness_core.features.session_control.subscriber import Subscriber


class ControlState(msgspec.Struct):
    """What plugins have asked of a session while it is open here. `controls.py` notes it, and `hooks.py` acts."""

    turn: Turn | None = None
    """The latest turn, if one of its plugins has the permission."""
    tools: dict[str, frozenset[str]] = {}
    """By plugin, the tools that it leaves on."""
    compact: str | None = None
    """The instructions for a compaction that a plugin has asked for."""
    answers: dict[str | None, str] = {}
    """By run, the answer with which a plugin has ended it."""
    subscribers: dict[str, Subscriber] = {}

    def allows(self, turn: Turn, tool: str) -> bool:
        present = (loaded.plugin.id for loaded in turn.plugins.plugins)
        return all(tool in self.tools[id] for id in present if id in self.tools)


def state_of(resources: SessionResources) -> ControlState:
    return resources.keep(ControlState, ControlState)
