"""The host's side of `ctx.messages`, `ctx.send` and the other calls about a plugin's session."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import msgspec

from harness_core.agent.catalog import SessionCatalog, checked_title
from harness_core.agent.conversation import Conversation
from harness_core.agent.request import Mode
from harness_core.agent.sessions import Sessions
from harness_core.agent.steering import checked_message
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.agent.waking import Wakeups
from harness_core.api.container import Container
from harness_core.errors import NotFound, Refused
from harness_core.features.modes.state import Modes
from harness_core.features.session_control import state_of
from harness_core.host.call_context import CallContext
from harness_core.host.ctx_services import Long, Short
from harness_core.host.features import FeatureHooks
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.ports.conversations import ConversationStore
from harness_core.run_events import EventBody, ModelChanged, QuitRequested, SessionRenamed
from hookspecs import Image, Message, SessionInfo, UserMessage
from hookspecs.context import Delivery


class Controls:
    """The services behind `ctx`. A plugin may call them from its own thread, and so between turns."""

    def __init__(
        self,
        registry: PluginRegistry,
        running: RunningTurns,
        sessions: Sessions,
        catalog: SessionCatalog,
        conversations: ConversationStore,
        wakeups: Wakeups,
        features: FeatureHooks,
        container: Container,
    ) -> None:
        self._registry = registry
        self._running = running
        self._sessions = sessions
        self._catalog = catalog
        self._conversations = conversations
        self._wakeups = wakeups
        self._features = features
        self._container = container

    @property
    def services(self) -> dict[str, Callable[..., Any]]:
        setters = self.set_tools, self.set_model, self.set_mode, self.set_title
        others = self.messages, self.session, self.send, self.compact, self.fork, self.end_turn, self.quit
        return {service.__name__: service for service in (*setters, *others)}

    def messages(self, context: CallContext, plugin: Plugin) -> list[Message]:
        self._registry.grants.require(plugin, "conversation", '"read"', "read the conversation")
        if context.session_id is None:
            raise Refused("There is no session here.")
        turn = self._running.find(context.run_id)
        return (turn.conversation if turn else Conversation(self._conversations, context.session_id)).messages

    def session(self, context: CallContext, plugin: Plugin) -> SessionInfo:
        turn, state = self._turn(context, plugin), state_of(context.resources)
        stored, tools = self._catalog.stored(turn.session.id), [tool.name for tool in turn.pipeline.schemas]
        return SessionInfo(
            stored.title,
            turn.requests.default,
            self._container.get(Modes).of(turn.session.id),
            tuple(tools),
            tuple(tool for tool in tools if state.allows(turn, tool)),
            tuple(turn.plugins.commands),
            turn.context_usage.counted,
            turn.context_usage.window,
            turn.id in self._running,
        )

    def send(self, context: CallContext, plugin: Plugin, text: Long, images: list[Image], deliver: Delivery) -> None:
        self._wakeups.send(self._turn(context, plugin).session.id, checked_message(text, images, plugin.id), deliver)

    def set_tools(self, context: CallContext, plugin: Plugin, names: list[Short] | None) -> None:
        turn, kept = self._turn(context, plugin), state_of(context.resources).tools
        for name in names or ():
            if name not in turn.pipeline.tools:
                raise NotFound.among("tool", name, turn.pipeline.tools, "It can only choose among the turn's.")
        if names is None:
            kept.pop(plugin.id, None)
        else:
            kept[plugin.id] = frozenset(names)

    def set_model(self, context: CallContext, plugin: Plugin, model: Short) -> None:
        turn = self._turn(context, plugin)
        loaded = next(each for each in turn.plugins.plugins if each.plugin.id == plugin.id)
        name = turn.requests.model_for(loaded, model).name
        self._change(turn, ModelChanged(name, plugin.id), model=name)
        turn.requests.default = name
        self._wakeups.amend(turn.session.id, model=name, account_id=None)

    def set_mode(self, context: CallContext, plugin: Plugin, mode: Mode) -> None:
        self._container.get(Modes).tighten(self._turn(context, plugin).session.id, mode)

    def set_title(self, context: CallContext, plugin: Plugin, title: Short) -> None:
        turn, title = self._turn(context, plugin), checked_title(title)
        self._change(turn, SessionRenamed(title, plugin.id), title=title)

    def compact(self, context: CallContext, plugin: Plugin, instructions: Short) -> None:
        self._turn(context, plugin)
        state_of(context.resources).compact = instructions

    def fork(self, context: CallContext, plugin: Plugin, run_id: Short | None, title: Short | None, text: Long) -> str:
        from harness_core.features.forks.forking import Forker

        turn, forker = self._turn(context, plugin), self._container.get(Forker)
        self._features.session_changing(session_id=turn.session.id)
        self._wakeups.count(turn.session.id)
        id = turn.session.id
        held = nullcontext(self._catalog.stored(id)) if turn.id in self._running else self._sessions.held(id)
        with held as parent:  # a running turn holds its session already
            fork = forker.fork(parent, run_id, parent.title if title is None else checked_title(title))
        if text:
            Conversation(self._conversations, fork.id).add(UserMessage(text, source=plugin.id))
        return fork.id

    def end_turn(self, context: CallContext, plugin: Plugin, answer: Long) -> None:
        self._turn(context, plugin)
        state_of(context.resources).answers[self._running.get(context.run_id).id] = answer

    def quit(self, context: CallContext, plugin: Plugin) -> None:
        self._running.get(self._turn(context, plugin).id).context.emit(QuitRequested(plugin.id))

    def _turn(self, context: CallContext, plugin: Plugin) -> Turn:
        """The session's latest turn, if the plugin may control the session."""
        self._registry.grants.require(plugin, "session", "true", "control the session")
        turn = state_of(context.resources).turn
        if turn is None:
            raise Refused("There is no open session here.")
        is_present = any(loaded.plugin.id == plugin.id for loaded in turn.plugins.plugins)
        if not (is_present and (turn.id in self._running or self._is_still_on(turn, plugin))):
            raise Refused(f"{plugin.id} is no longer attached.")
        return turn

    def _is_still_on(self, turn: Turn, plugin: Plugin) -> bool:
        context = turn.context
        eligibility = self._registry.eligibility(context.caller, unattended=context.unattended, cwd=context.cwd)
        return plugin.vouched or eligibility.is_wanted(plugin)

    def _change(self, turn: Turn, event: EventBody, **fields: str) -> None:
        """Change the session: by an event while a turn runs, since that saves it, and otherwise in its file."""
        if turn.id in self._running:
            turn.context.emit(event)
        else:
            with self._sessions.held(turn.session.id) as session:
                self._catalog.save(msgspec.structs.replace(session, **fields))
