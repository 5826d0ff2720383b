"""The application's say in what tools may do."""

from collections.abc import Sequence
from typing import Protocol

from hookspecs import Ask, Deny, Session, ToolCall


class ToolPolicy(Protocol):
    """Asked after the plugins' gates and before the approvals. Only a clear yes permits.

    A method that raises, is `async`, or returns something other than its annotation says, refuses.

    Subclass it to get the default for each question that you leave out.
    """

    def authorize(self, session: Session, tool: str) -> bool:
        """May this tool still be used? Only `True` is a yes."""
        return True

    def scope(self, session: Session, call: ToolCall) -> Ask | Deny | None:
        """Is this call within bounds (None), in need of a one-time approval, or out of the question?"""
        return None

    def approval(self, session: Session, call: ToolCall) -> str | None:
        """What should the patterns of standing approvals be matched on? None leaves it to the tool."""
        return None

    def connections(self, session: Session, available: Sequence[str]) -> Sequence[str]:
        """Which of these connected apps may this session see?"""
        return available


class DefaultPolicy(ToolPolicy):
    """Adds nothing to the gate."""
