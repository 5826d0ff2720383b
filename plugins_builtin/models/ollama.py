"""Ollama, which drops the start of a prompt that is too long for its window and does not say so."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec

from hookspecs import Account, AssistantMessage, Context, Host, ModelError, ModelInfo, ModelRequest
from plugins_builtin.models.endpoint import Endpoint

_DEFAULT_WINDOW = 4096
"""What it gives a machine with less than 24 GiB of video memory."""

_SMALL_WINDOW = 16_384
_REPLY = 256
"""Tokens that are kept free for the reply."""

_IMAGE = 768
"""The tokens that Ollama counts for one."""

_TOKEN = r"[A-Za-z]{1,8}|[!-/:-@\[-`{-~]{1,3}|\S"
_STEPS = (
    "To raise it, move the slider for the context length in the Ollama app's settings, or start the server with:\n"
    "  OLLAMA_CONTEXT_LENGTH=64000 ollama serve\n"
    "A model whose Modelfile sets num_ctx keeps that. `ollama ps` shows the window in use."
)


class _Loaded(msgspec.Struct):
    name: str = ""
    model: str = ""
    context_length: int | None = None


class _Running(msgspec.Struct):
    models: list[_Loaded] | None


class _Shown(msgspec.Struct):
    parameters: str = ""
    remote_host: str = ""
    capabilities: list[str] | None = None


class Ollama(Endpoint):
    """An Ollama server: its OpenAI-compatible paths for requests, and its own for a model's window."""

    def __init__(self, account: Account, host: Host) -> None:
        super().__init__(account, host)
        if not urlsplit(self.base).path:  # as Ollama's own clients take it
            self.base += "/v1"

    def route(self, path: str, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """At this path, Ollama puts 1 in place of the model's own values unless the request repeats them."""
        shown = self._shown(body["model"])
        own = re.findall(r"(?m)^(temperature|top_p) +(\d+(?:\.\d+)?) *$", shown.parameters if shown else "")
        return super().route(path, {name: float(value) for name, value in own} | body)

    def describe(self, model: str) -> ModelInfo:
        """It drops an image in silence if the model cannot see."""
        able = shown.capabilities if (shown := self._shown(model)) else None
        return ModelInfo(self.window(model), "vision" in able if able else None)

    def check_fit(self, request: ModelRequest, ctx: Context) -> None:
        if (window := self.window(request.model, load_within=ctx.settings["stall_timeout"])) is None:
            return
        about = f"Ollama gives {request.model} a context window of {window} tokens"
        if (size := _tokens_in(request)) + _REPLY > window:
            raise ModelError(f"{about}, and would cut this request of about {size}.\n{_STEPS}", "overflow")
        if window < _SMALL_WINDOW and self.host.memo.setdefault(about, request) is request:
            ctx.notify(f"{about}, so the conversation will be compacted often.\n{_STEPS}", "warning")

    def window(self, model: str, *, load_within: float | None = None) -> int | None:
        """Only loading a model settles its window. None for a cloud model, or for a server that is not Ollama."""
        try:
            window = self._running_window(model)
            if window or load_within is None:
                return window
        except ModelError:
            return None  # if something is wrong, the request itself will say what
        if (shown := self._shown(model)) is None or shown.remote_host:
            return None
        try:
            self.fetch(self._native("generate"), dict, {"model": model, "stream": False}, timeout=load_within)
        except ModelError as error:
            if error.kind != "other":
                raise
        chosen = re.search(r"(?m)^num_ctx\s+(\d+)", shown.parameters)
        return self._running_window(model) or (int(chosen[1]) if chosen else _DEFAULT_WINDOW)

    def _shown(self, model: str) -> _Shown | None:
        memo, key = self.host.memo, f"show {self.base} {model}"
        if key not in memo:
            with suppress(ModelError):
                memo[key] = self.fetch(self._native("show"), _Shown, {"model": model})
        return memo.get(key)

    def _running_window(self, model: str) -> int | None:
        names = model.lower(), f"{model.lower()}:latest"
        running = self.fetch(self._native("ps"), _Running).models or ()
        return next((one.context_length for one in running if (one.name or one.model).lower() in names), None)

    def _native(self, path: str) -> str:
        return f"{self.base.removesuffix('/v1')}/api/{path}"


def _tokens_in(request: ModelRequest) -> int:
    """An estimate that errs on the high side for figures, code and scripts other than Latin."""
    parts: list[str] = [request.system, msgspec.json.encode(request.tools).decode()]
    others = 0
    for message in request.messages:
        parts.append(message.text)
        if isinstance(message, AssistantMessage):
            parts += (msgspec.json.encode(call).decode() for call in message.calls)
        else:
            others += _IMAGE * len(message.images)
    text = "\n".join(parts)
    return max(len(text) // 4, len(re.findall(_TOKEN, text))) + others + 8 * len(request.messages)
