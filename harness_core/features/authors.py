"""Who makes a change, and whose memory someone may read."""

from typing import NamedTuple, Self

from harness_core.storage.names import file_name
from hookspecs import Caller
from hookspecs.frozen import Frozen


class Author(Frozen, frozen=True):
    """The person, or with a `run_id` the agent of that run."""

    caller: Caller = Caller()
    run_id: str | None = None
    accepted: bool = False
    """Whether the change went through the Inbox."""

    @classmethod
    def person(cls, agent_id: str | None = None) -> Self:
        return cls(Caller(agent_id=agent_id))

    @property
    def owner(self) -> str:
        """Whose memory they add to. Only the person adds to what is shared, whose owner is empty."""
        return owner_of(self.caller.agent_id) if self.run_id or self.caller.agent_id else ""

    def readable(self) -> str:
        """As the log and the Inbox name them. This is the one place where ids become names."""
        if self.run_id is None:
            return self.caller.actor or "the person"
        name = self.caller.agent_name or self.caller.agent_id
        return (f"agent {name}" if name else "the agent") + ", accepted by the person" * self.accepted


def owner_of(agent_id: str | None) -> str:
    """The folder name for what is private to an agent. Turns with no id are one more agent."""
    return file_name(agent_id) if agent_id else "_default"


class Viewer(NamedTuple):
    """Someone who reads. They see what is shared and what is `owner`'s, or with `sees_all` everything."""

    owner: str
    sees_all: bool = False

    @classmethod
    def agent(cls, agent_id: str | None) -> Self:
        return cls(owner_of(agent_id))

    @classmethod
    def person(cls, agent_id: str | None = None) -> Self:
        """The person sees everything, unless they ask to see what one agent does."""
        return cls(owner_of(agent_id), not agent_id)

    def sees_page(self, owner: str) -> bool:
        return self.sees_all or owner in ("", self.owner)

    def sees_run(self, agent_id: str | None) -> bool:
        return self.sees_all or owner_of(agent_id) == self.owner
