"""When a turn's attachments are fetched. Every turn imports this, so the rest loads when there is one."""

from harness_core.agent.turn import Turn
from harness_core.api.container import Container
from harness_core.host.features import core_hookimpl
from hookspecs import UserMessage


class AttachmentsHooks:
    """Saves a turn's attachments, and tells the model where they are."""

    def __init__(self, container: Container) -> None:
        self._container = container

    @core_hookimpl
    def turn_context(self, turn: Turn) -> list[UserMessage]:
        """Nothing is fetched until the guards have accepted the prompt."""
        if not turn.request.attachments:
            return []
        from harness_core.features.attachments.delivery import AttachmentSaver

        return [self._container.call(AttachmentSaver, turn=turn).deliver()]

    @core_hookimpl
    def turn_resumed(self, turn: Turn) -> None:
        """The model has been told of them, but another machine may lack the files."""
        self.turn_context(turn)
