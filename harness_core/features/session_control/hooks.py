"""Offers `ctx.messages` and what `[permissions] session` allows, and carries out what plugins have asked for."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

from harness_core.agent import compaction
from harness_core.agent.turn import Turn
from harness_core.api.container import Container
from harness_core.errors import HarnessError
from harness_core.features.session_control import state_of
from harness_core.host.call_context import SessionResources
from harness_core.host.features import core_hookimpl
from harness_core.run_events import CompactionFailed, Listener, PluginSkipped, RunEvent
from hookspecs import ModelError, Request

_LAST_EVENTS = 5
"""Seconds that closing a session waits for plugins to hear the rest."""


class SessionControlHooks:
    """Carries out what plugins have asked of their session, and tells them its events."""

    def __init__(self, container: Container) -> None:
        self._container = container

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        from harness_core.features.session_control.controls import Controls

        return self._container.get(Controls).services

    @core_hookimpl
    def turn_listener(self, turn: Turn) -> Listener | None:
        state = state_of(turn.context.resources)
        state.turn = turn if any(loaded.permissions.session for loaded in turn.plugins.plugins) else None
        state.answers = {}
        if not turn.plugins.hooks.listeners("run_event"):
            return None
        from harness_core.features.session_control.subscriber import Subscriber

        posts = []
        for id, group in groupby(turn.plugins.hooks.listeners("run_event"), lambda listener: listener[0].plugin.id):
            listeners = list(group)
            loaded, _ = listeners[0]
            if not loaded.permissions.session:
                turn.context.emit(PluginSkipped(f"The run_event hook of {id} needs [permissions] session = true.", id))
                continue
            state.subscribers[id] = state.subscribers.get(id) or Subscriber()
            posts.append(partial(state.subscribers[id].post, listeners))

        def tell(event: RunEvent) -> None:
            for post in posts:
                post(event)

        return tell

    @core_hookimpl
    def before_request(self, turn: Turn) -> None:
        if not turn.parent and _compact_if_asked(turn, ModelError):
            turn.update_system_prompt()

    @core_hookimpl
    def adjust_request(self, turn: Turn, request: Request) -> Request | None:
        state = state_of(turn.context.resources)
        if not state.tools:
            return None
        return request.replace(tools=[tool for tool in request.tools if state.allows(turn, tool.name)])

    @core_hookimpl
    def early_answer(self, turn: Turn) -> str | None:
        return state_of(turn.context.resources).answers.pop(turn.id, None)

    @core_hookimpl
    def turn_finishing(self, turn: Turn, status: str) -> None:
        if status == "done":
            with turn.context.cancel.deferring_exit():
                _compact_if_asked(turn, ModelError, HarnessError)
        elif status == "waiting" and turn.deferral:
            state = state_of(turn.context.resources)
            compact, answer = turn.context.redactor.json([state.compact, state.answers.get(turn.id)])
            turn.deferral.keep(tools=dict(state.tools), compact=compact, answer=answer)

    @core_hookimpl
    def turn_resumed(self, turn: Turn) -> None:
        if turn.deferral:
            state, stored = state_of(turn.context.resources), turn.deferral.stored
            state.tools |= stored.tools
            if stored.unstarted:  # or else these two have been carried out
                state.compact = stored.compact
                state.answers = {} if stored.answer is None else {turn.id: stored.answer}

    @core_hookimpl
    def session_closing(self, resources: SessionResources) -> None:
        deadline = time.monotonic() + _LAST_EVENTS
        for subscriber in state_of(resources).subscribers.values():
            subscriber.close(max(deadline - time.monotonic(), 0))


def _compact_if_asked(turn: Turn, *tolerated: type[Exception]) -> bool:
    state = state_of(turn.context.resources)
    if state.compact is None:
        return False
    try:
        return compaction.compact(turn, "request", state.compact) is not None
    except tolerated as error:
        turn.context.emit(CompactionFailed(f"The conversation could not be compacted. {error}"))
        return False
    finally:
        state.compact = None
