"""A turn's request for its next reply: gather context, compact if need be, send, and store what comes back."""

from functools import partial
from itertools import count

from harness_core.agent import compaction
from harness_core.agent.turn import Turn
from harness_core.host.features import FeatureHooks
from harness_core.models.model import ModelReply
from harness_core.run_events import AssistantSaid, CompactionFailed, TextDelta, ThinkingDelta
from hookspecs import ModelError, Request, Thinking

MAX_OVERFLOWS = 3
"""For one request."""


def ask_model(turn: Turn, features: FeatureHooks) -> ModelReply:
    overflows = count(1)

    def draft() -> Request:
        system, messages, tools = turn.system_prompt.system, turn.conversation.messages, turn.pipeline.schemas
        request = turn.requests.draft("child" if turn.parent else "turn", system, messages, tools)
        request = request.replace(reasoning=turn.request.reasoning)
        return features.adjust_request(turn=turn, request=request) or request

    def shorten() -> Request | None:
        return draft() if next(overflows) <= MAX_OVERFLOWS and _make_room(turn, "overflow") else None

    turn.requests.announce(draft(), turn.say)
    features.before_request(turn=turn)
    _keep_within_window(turn)
    schema = turn.context.redactor.json(turn.request.output.schema) if turn.request.output else None
    request, reply = turn.requests.send(
        draft(), show=partial(_show, turn), say=turn.say, shorten=shorten, output_schema=schema
    )
    turn.pipeline.keep_to(request.tools)
    if turn.deferral:
        turn.deferral.expect(reply.message.calls, turn.pipeline.hidden)
    turn.conversation.add(reply.message)
    turn.context_usage.note(reply.usage.total_tokens)
    turn.context.emit(AssistantSaid(reply.message.text, list(reply.message.calls), reply.usage))
    return reply


def _keep_within_window(turn: Turn) -> None:
    if turn.context_usage.is_nearly_full(turn.system_prompt.system, turn.pipeline.schemas):
        try:
            _make_room(turn, "window")
        except ModelError as error:  # the request may fit as it is
            turn.context_usage.restart()
            turn.context.emit(CompactionFailed(f"The conversation could not be compacted. {error}"))


def _make_room(turn: Turn, reason: compaction.Reason) -> bool:
    summary = compaction.compact(turn, reason)
    turn.update_system_prompt()
    return summary is not None


def _show(turn: Turn, piece: str | Thinking) -> None:
    turn.context.emit(TextDelta(piece) if isinstance(piece, str) else ThinkingDelta(piece.text))
