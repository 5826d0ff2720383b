"""Who makes a change, and whose memory someone may read."""

from fnmatch import fnmatchcase
from typing import Self

import msgspec

from harness_core.agent.request import check_user_id, limited_to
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
    def person(cls, agent_id: str | None = None, user_id: str | None = None) -> Self:
        return cls(limited_to(agent_id=agent_id).replace(user_id=user_id))

    @property
    def owner(self) -> str:
        """Whose memory they add to. Only the person adds to what is shared, whose owner is empty."""
        is_private = self.run_id or self.caller.agent_id or self.caller.user_id is not None
        return owner_of(self.caller) if is_private else ""

    def readable(self) -> str:
        """The author's name, as the log and the Inbox show it."""
        if self.run_id is None:
            return self.caller.actor or "the person"
        name = self.caller.agent_name or self.caller.agent_id
        agent = f"agent {name}" if name else "the agent"
        return f"{agent}, accepted by the person" if self.accepted else agent


def owner_of(caller: Caller) -> str:
    """The folder name for what is private to an agent, `AGENT`, or to it and a user, `AGENT@USER`.

    Turns with no agent's id are one more agent. No file name holds `@` or `*`, so two owners never meet.
    """
    return (file_name(caller.agent_id) if caller.agent_id else "_default") + user_suffix(caller.user_id)


def user_suffix(user_id: str | None) -> str:
    return "" if user_id is None else f"@{file_name(check_user_id(user_id))}"


class Viewer(msgspec.Struct, frozen=True):
    """Someone who reads. They see what is shared and what is `owner`'s, in which `*` stands for any text."""

    owner: str

    @classmethod
    def agent(cls, caller: Caller) -> Self:
        return cls(owner_of(caller))

    @classmethod
    def person(cls, agent_id: str | None = None, user_id: str | None = None) -> Self:
        """The person sees everything, unless they ask to see what one agent does, or one user with any agent."""
        if agent_id is None:
            return cls(f"*{user_suffix(user_id)}")
        return cls.agent(Author.person(agent_id, user_id).caller)

    def owns(self, owner: str) -> bool:
        return fnmatchcase(owner, self.owner) if self.owner[0] == "*" else owner == self.owner

    def sees_page(self, owner: str) -> bool:
        return not owner or self.owns(owner)

    def sees_run(self, caller: Caller) -> bool:
        return self.owns(owner_of(caller))
