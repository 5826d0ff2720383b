"""The one way to ask a model, for a turn, a child turn, compaction or consolidation.

    `model_request` hooks → the model → `model_response` hooks
             ↑                  ↓
             └─── Retry ── `model_failed` hooks

`rewrites.py` checks what the hooks return.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from harness_core.agent import rewrites
from harness_core.errors import HarnessError, Interrupted, PluginError, Stopped
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext
from harness_core.host.dispatch import Listener, call_hook
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.models.model import Model, ModelReply, OnPiece
from harness_core.models.models import Models, split_name
from harness_core.run_events import ModelRetry, ReplyRefused
from hookspecs import (
    AddContext,
    Deny,
    Failure,
    Message,
    ModelError,
    Request,
    Response,
    Retry,
    Stop,
    Thinking,
    ToolSchema,
    UserMessage,
)
from hookspecs.payloads import Purpose

MAX_RETRIES = 4
"""That `model_failed` hooks may ask for, for one request."""


class ModelRequests:
    """Sends requests to `model`, or to whichever one a hook names, and counts what they consume."""

    def __init__(self, model: Model, models: Models, plugins: ActivePlugins, context: CallContext) -> None:
        self._model = model
        self._models = models
        self.default = model.name
        """What is asked from the next request. A plugin may change it."""
        self._opened = {model.name: model}
        self._plugins = plugins
        self._context = context
        listeners = plugins.hooks.listeners("model_request")
        self._before = [(loaded, info) for loaded, info in listeners if not _reads(loaded)]
        self._reading = [(loaded, info) for loaded, info in listeners if _reads(loaded)]
        self._responding = plugins.hooks.listeners("model_response")
        self._holds_replies = any(info.guards(loaded.rewrites) for loaded, info in self._responding)
        self.rewrites = any(loaded.rewrites for loaded, _ in self._reading)

    def draft(
        self, purpose: Purpose, system: str, messages: Sequence[Message], tools: Sequence[ToolSchema] = ()
    ) -> Request:
        usage = self._context.root.usage
        return Request(self.default, usage, len(messages), system, messages, tools, purpose=purpose)

    def announce(self, request: Request, say: Callable[[UserMessage], None]) -> None:
        """Call the `model_request` hooks that cannot read the conversation, which hear only of a turn's requests."""
        for listener in self._before:
            if isinstance(result := self._call(listener, request), AddContext):
                say(UserMessage(result.text, source=listener[0].plugin.id))

    def send(
        self,
        draft: Request,
        *,
        show: OnPiece | None = None,
        say: Callable[[UserMessage], None] = lambda message: None,
        shorten: Callable[[], Request | None] = lambda: None,
        output_schema: dict[str, Any] | None = None,
    ) -> tuple[Request, ModelReply]:
        """The request as it was sent and its whole reply, or `ModelError`. A hook's refusal raises `Stopped`.

        `show` gets the reply's pieces, and `say` the context that hooks add. If the model finds the request too
        long, `shorten` may give another.
        """
        self._context.root.meter.admit_request()
        self._check_guards()
        fallback, failures = None, 0
        while True:
            draft, request = self._past_request_hooks(draft, fallback, say)
            stream = _Stream(self._context, None if self._holds_replies else show)
            try:
                return request, self._complete(draft, request, stream, show, output_schema)
            except ModelError as error:
                if error.kind == "overflow" and (shorter := shorten()):
                    draft = shorter
                elif not (fallback := self._fallback(request, error, failures := failures + 1, stream)):
                    raise

    def model_for(self, loaded: LoadedPlugin, name: str) -> Model:
        """A model that a plugin names. Without reading the conversation, it may not send that to a stranger."""
        if name not in self._opened:
            provider, _ = self._plugins.providers[split_name(name, list(self._plugins.providers))[0]]
            if provider.plugin.third_party and loaded.plugin.third_party and not loaded.permissions.conversation:
                raise rewrites.lacks_permission(loaded, "read")
        return self._open(name)

    def _check_guards(self) -> None:
        """A redactor that may no longer read would find nothing to take out, and so let everything through."""
        for loaded, info in (*self._reading, *self._responding):
            if info.guards(loaded.rewrites) and loaded.permissions.conversation != "write":
                id = loaded.plugin.id
                fix = f"Run: harness plugins grant {id} conversation=write\nOr: harness plugins detach {id}"
                raise Stopped(f'The guard {id} has lost the permission conversation = "write".', fix)

    def _open(self, name: str) -> Model:
        if name not in self._opened:
            self._opened[name] = self._models.open(name, self._plugins, self._context)
        return self._opened[name]

    def _past_request_hooks(
        self, draft: Request, fallback: str | None, say: Callable[[UserMessage], None]
    ) -> tuple[Request, Request]:
        """The draft with the context that hooks have added, and what is to be sent.

        Once context is added, the hooks that had already had their chance to rewrite start again, and so miss nothing.
        A `fallback` holds against them all, or a router would undo each retry.
        """
        request, waiting, passed = draft, deque(self._reading), list[Listener]()
        while True:
            request = request.replace(model=fallback) if fallback else request
            if not waiting:
                return draft, request
            loaded, _ = listener = waiting.popleft()
            result = self._call(listener, request)
            if not isinstance(result, AddContext):
                request = result or request
                passed += [listener] if loaded.rewrites else []
            elif not _ends_with(draft, added := self._context_from(loaded, result)):
                request = draft = draft.replace(
                    messages=[*draft.messages, added], message_count=draft.message_count + 1
                )
                say(added)
                waiting.extendleft(reversed(passed))
                passed.clear()

    def _context_from(self, loaded: LoadedPlugin, added: AddContext) -> UserMessage:
        return UserMessage(self._context.redactor.text(added.text), source=loaded.plugin.id)

    def _call(self, listener: Listener, request: Request) -> Request | AddContext | None:
        loaded, info = listener

        def check(result: object) -> object:
            if not isinstance(result, Request):
                return result
            rewritten = rewrites.checked_request(loaded, request, result)
            return rewritten.replace(model=self._named(loaded, rewritten.model))

        seen = request if _may_read(loaded) else request.replace(system="", messages=(), tools=())
        result: Request | AddContext | Stop | Deny | None = call_hook(loaded, info, check, request=seen)
        if isinstance(result, Stop | Deny):
            raise Stopped(f"{loaded.plugin.id} stopped the run: {result.reason}")
        return result

    def _named(self, loaded: LoadedPlugin, model: str) -> str:
        try:
            return self.model_for(loaded, model).name
        except PluginError, Interrupted:
            raise
        except HarnessError as error:
            raise PluginError(f"named a model that cannot be used: {error.message.rstrip('.')}") from error

    def _complete(
        self, draft: Request, request: Request, stream: _Stream, show: OnPiece | None, schema: dict[str, Any] | None
    ) -> ModelReply:
        started = time.perf_counter()
        is_the_log = request.purpose == "turn" and request.messages is draft.messages
        with self._context.tracer.request(request, is_typed=schema is not None) as traced:
            reply = self._open(request.model).complete(
                request.system,
                request.messages,
                request.tools,
                stream.add,
                reasoning=request.reasoning,
                output_schema=schema,
                resume=is_the_log and request.model == self._model.name,
            )
            traced(reply.usage, reply.finish, None if self._holds_replies else reply.message)
        self._context.meter.spend(reply.usage)
        if not self._responding:
            return reply
        message, seconds = reply.message, time.perf_counter() - started
        thinking = "".join(block.text for block in message.reasoning) or stream.thinking
        response = Response(request.model, reply.usage, seconds, message.text, thinking, message.calls, request.purpose)
        if (text := self._past_response_hooks(response)) != message.text:
            if stream.has_shown:
                self._context.emit(ModelRetry(0, 0, "A plugin has rewritten the reply.", discard=True))
            reply = reply.replace(message=message.replace(text=text, reasoning=()))  # it may hold what was taken out
        elif not self._holds_replies:
            return reply
        elif show and thinking:
            show(Thinking(thinking))
        if show and text:
            show(text)
        return reply

    def _past_response_hooks(self, response: Response) -> str:
        for loaded, info in self._responding:
            seen = response if _may_read(loaded) else response.replace(text="", thinking="", calls=())
            match call_hook(loaded, info, partial(rewrites.checked_response, loaded, response), response=seen):
                case Deny(reason):
                    self._context.emit(ReplyRefused(loaded.plugin.id, response.usage))
                    raise Stopped(f"{loaded.plugin.id} refused the reply: {reason}")
                case Response(text=text) if text != response.text:
                    response = response.replace(text=text, thinking="")
        return response.text

    def _fallback(self, request: Request, error: ModelError, attempt: int, stream: _Stream) -> str | None:
        """The model that a `model_failed` hook wants tried next."""

        def model_of(loaded: LoadedPlugin, retry: Retry) -> str:
            return self._named(loaded, retry.model or request.model)

        for loaded, info in self._plugins.hooks.listeners("model_failed"):
            message = str(error) if _may_read(loaded) else ""
            failure = Failure(request.model, error.kind, attempt, message, request.purpose)
            model: str | None = call_hook(loaded, info, partial(model_of, loaded), failure=failure)
            if model and attempt <= MAX_RETRIES:
                reason = f"{loaded.plugin.id} asks {model}, since {request.model} failed: {error}"
                self._context.emit(ModelRetry(attempt, 0, reason, stream.has_shown))
                return model
        return None


class _Stream:
    """The pieces of one attempt's reply. With no `show` they are held back."""

    def __init__(self, context: CallContext, show: OnPiece | None) -> None:
        self.has_shown = False
        self._context = context
        self._show = show
        self._thoughts: list[str] = []

    @property
    def thinking(self) -> str:
        return "".join(self._thoughts)

    def add(self, piece: str | Thinking) -> None:
        self._context.cancel.check()
        if isinstance(piece, Thinking):
            self._thoughts.append(piece.text)
        if self._show:
            self.has_shown = True
            self._show(piece)


def _reads(loaded: LoadedPlugin) -> bool:
    """Whether it is meant to, so that a guard whose permission was revoked still holds up every request."""
    return _may_read(loaded) or loaded.rewrites


def _may_read(loaded: LoadedPlugin) -> bool:
    return loaded.permissions.conversation is not None


def _ends_with(request: Request, added: UserMessage) -> bool:
    """Whether an earlier attempt at this request has added it."""
    return added in takewhile(lambda message: isinstance(message, UserMessage), reversed(request.messages))
