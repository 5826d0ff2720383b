"""`ctx.messages`."""

from collections.abc import Callable, Mapping
from typing import Any

from harness_core.agent.conversation import Conversation
from harness_core.agent.turn import RunningTurns
from harness_core.errors import Refused
from harness_core.host.context import CallContext
from harness_core.host.features import core_hookimpl
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.ports.conversations import ConversationStore
from hookspecs import Message


class SessionControlHooks:
    def __init__(self, registry: PluginRegistry, running: RunningTurns, conversations: ConversationStore) -> None:
        self._registry = registry
        self._running = running
        self._conversations = conversations

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        return {"messages": self._messages}

    def _messages(self, context: CallContext, plugin: Plugin) -> list[Message]:
        if plugin.third_party and not self._registry.grants.effective(plugin).conversation:
            grant = f"harness plugins grant {plugin.id} conversation=read"
            fix = f'Its harness.toml needs [permissions] conversation = "read". Or run: {grant}'
            raise Refused(f"{plugin.id} may not read the conversation.", fix)
        if context.session_id is None:
            raise Refused("There is no session here.")
        turn = self._running.find(context.run_id)
        return (turn.conversation if turn else Conversation(self._conversations, context.session_id)).messages
