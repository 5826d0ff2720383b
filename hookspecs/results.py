"""What hooks may return, and what tools may raise."""

from hookspecs.frozen import Frozen


class AddContext(Frozen, frozen=True, tag="addContext"):
    """Add a text to the conversation for the model to read."""

    text: str


class Deny(Frozen, frozen=True, tag="deny"):
    """Refuse the prompt, the tool call or the reply. Nothing can overrule this."""

    reason: str


class Ask(Frozen, frozen=True, tag="ask"):
    """Put the tool call to the person, even if a rule allows it. With nobody to ask, it is refused."""

    reason: str


class Stop(Frozen, frozen=True, tag="stop"):
    """End the run as stopped, without sending the request."""

    reason: str


class Continue(Frozen, frozen=True, tag="continue"):
    """Send the model this message."""

    message: str


class Retry(Frozen, frozen=True, tag="retry"):
    """Send the failed request again, to `model` or else to the same one."""

    model: str | None = None


class ToolError(Exception):
    """Raise this in a tool to give the model the message as an error result."""
