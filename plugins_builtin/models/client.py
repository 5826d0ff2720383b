"""One request to a model: written in its dialect, sent, and sent again in a plainer one if the service objects."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from hookspecs import AssistantMessage, Chunk, Context, Finish, Host, ModelError, ModelRequest, ToolCall
from plugins_builtin.models.endpoint import endpoint_for
from plugins_builtin.models.failures import MalformedCall
from plugins_builtin.models.lessons import Lessons, first_unrefused, is_about_past_reasoning, note_refused, remedy
from plugins_builtin.models.reasoning import parse_setting, reasoning_in
from plugins_builtin.models.transport import HttpExchange
from plugins_builtin.models.writer import RequestWriter, cache_key

_MAX_REMEDIES = 8


def stream(request: ModelRequest, ctx: Context, host: Host) -> Iterator[Chunk]:
    try:
        yield from _Client(request, ctx, host).stream()
    except MalformedCall as error:
        yield Finish("malformed", detail=str(error))


class _Client:
    def __init__(self, request: ModelRequest, ctx: Context, host: Host) -> None:
        level = parse_setting(ctx.settings["reasoning"] if request.reasoning is None else request.reasoning)
        self._request = request.replace(reasoning=level)
        self._limit = min(filter(None, (request.max_output_tokens, ctx.settings["max_output_tokens"])), default=0)
        self._ctx = ctx
        self._memo = host.memo
        self._endpoint = endpoint_for(request.account, host)
        self._lessons = Lessons(request)
        if level is not None or self._lessons.dialect.format == "anthropic":  # which needs to be told a limit
            self._lessons.consult_list(self._endpoint)
        self._has_learnt = False
        self._reasoning_is_refused = False

    def stream(self) -> Iterator[Chunk]:
        self._endpoint.check_fit(self._request, self._ctx)
        for remedies_left in range(_MAX_REMEDIES, -1, -1):
            writer = self._writer()
            body = writer.write(self._request, self._limit)
            has_begun = False
            try:
                with self._send(writer, body) as reply:
                    self._memo["writer"], reader = writer, writer.reader()
                    for chunk in reader.follow(reply, self._endpoint.events):
                        has_begun = has_begun or not isinstance(chunk, Finish)
                        if isinstance(chunk, ToolCall):
                            chunk = writer.restore(chunk)
                        yield self._with_lessons(chunk, body) if isinstance(chunk, Finish) and reader.reason else chunk
                return
            except ModelError as error:
                may_help = error.kind == "other" and not isinstance(error, MalformedCall) and not has_begun
                if not (may_help and remedies_left and self._adapt(body, str(error))):
                    raise

    def _writer(self) -> RequestWriter:
        """The session's writer if this request carries on from its last one, or else a new one."""
        request, dialect = self._request, self._lessons.dialect
        writer: RequestWriter | None = self._memo.pop("writer", None)  # taken, since child turns share the memo
        is_same = writer and (writer.dialect, writer.provider) == (dialect, request.account.provider)
        if writer and is_same and not self._reasoning_is_refused and writer.leads_to(request):
            return writer
        messages = request.messages[request.known :]
        reasons_from = len(messages) if self._reasoning_is_refused else first_unrefused(messages, self._ctx)
        kind: type[RequestWriter] = import_module(f"{__package__}.{dialect.format}").Writer
        return kind(dialect, request.account.provider, reasons_from)

    def _send(self, writer: RequestWriter, body: dict[str, Any]) -> AbstractContextManager[HttpExchange]:
        url, body = self._endpoint.route(writer.path, body)
        timeout = max(self._ctx.settings["stall_timeout"], 0.1)
        headers = cache_key(self._request, writer.dialect.cache_key_header)
        return self._endpoint.send(url, writer.encoded(body), timeout, headers=headers)

    def _adapt(self, body: dict[str, Any], complaint: str) -> bool:
        """Do without what the service objects to. The result says whether there was such a thing."""
        if self._request.handle:
            self._request = self._request.replace(handle=None, known=0)
        elif dialect := remedy(self._lessons.dialect, body, complaint):
            self._lessons.dialect, self._has_learnt = dialect, True
        elif self._carries_reasoning() and is_about_past_reasoning(complaint):
            self._reasoning_is_refused = True
        else:
            return False
        return True

    def _carries_reasoning(self) -> bool:
        """Whether the request holds earlier reasoning that it could do without."""
        if self._reasoning_is_refused or self._lessons.dialect.past_reasoning != "as_given":
            return False
        messages, provider = self._request.messages, self._request.account.provider
        replies = (one for one in messages[first_unrefused(messages, self._ctx) :] if isinstance(one, AssistantMessage))
        return any(block.provider == provider for reply in replies for block in reply.reasoning)

    def _with_lessons(self, finish: Finish, body: dict[str, Any]) -> Finish:
        """Keep what was changed, now that the service has shown that it was right."""
        if self._has_learnt and self._request.reasoning not in (None, "none") and reasoning_in(body) == (None, None):
            self._ctx.notify(f"{self._request.model} takes no reasoning setting, so it is asked without one.")
        if self._reasoning_is_refused:
            note_refused(self._request.messages, self._ctx)
        return finish.replace(notes=self._lessons.notes())
