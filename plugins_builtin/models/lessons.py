"""What the table cannot know of a model, and is learnt from its service: from its list, and from its refusals."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from blake3 import blake3

from hookspecs import Context, Message, ModelRequest
from hookspecs.models import REASONING_LEVELS
from plugins_builtin.models.endpoint import Endpoint
from plugins_builtin.models.reasoning import reasoning_in
from plugins_builtin.models.services import MISTRAL, Dialect, dialect_of

_MAX_MARKS = 20

_REMEDIES: tuple[tuple[str, dict[str, Any]], ...] = (
    (r"stream_options", {"stream_options": False}),
    (r"prompt_cache_key", {"cache_key_field": None}),
    (r"(use|instead of) .?max_completion_tokens", {"limit_field": "max_completion_tokens"}),
    (
        r"max_completion_tokens.*(unsupported|not permitted)|(unknown|unrecognized).*max_compl",
        {"limit_field": "max_tokens"},
    ),
    (r"unexpected role .user. after role .tool|length of 9|ids should be alphanumeric", MISTRAL),
    (r"must alternate|successive user", {"alternates": True}),
    (r"either content or tool_calls, but not both", {"text_with_calls": False}),
    (r"tool_use\.id.*should match pattern", {"call_id": r"[A-Za-z0-9_-]{1,40}"}),
    (r"reasoning_content.*(passed back|missing|required)|missing .?reasoning_content", {"past_reasoning": "always"}),
    (r"missing a thought_signature", {"signs_calls": True}),
    (r"messages.*\breasoning(_content|_details)?\b.*(unsupported|not permitted)", {"past_reasoning": "never"}),
    (r"reasoning\.summary|reasoning summaries", {"summarises": False}),
    (
        r"function_?declarations|(invalid|unsupported) (\w+ )?schema|schema (conversion|validation)",
        {"schemas": "openapi"},
    ),
    (r"exclusivem(in|ax)imum|tools\W+\d+\W+function\W+parameters", {"schemas": "openapi"}),
)
"""A complaint, and the change of dialect that answers it."""

_TOO_MANY_TOKENS = r"max\w*[_ ]tokens\b.*?(?:\d+ > |at most |or equal to .?|model limit of |range of \w+ is \[1, )(\d+)"
_STALE = r"signature|encrypted|messages\W+\d+.*thinking|thinking\W? block|reasoning\W? (item|detail)|type .reasoning"
_ABOUT_OUTPUT = r"response.?(format|mime|schema)|(text|output|output_config).format|json.(schema|mode)|structured.out"
_ABOUT_REASONING = r"reasoning|thinking|effort"
_CHOICES = r"(?:supported (?:values|levels)|valid (?:values|levels)|one of|must be|should be)\b(.*)"


class Lessons:
    """The dialect of one model on one account. What is learnt goes into the notes that the host keeps for it."""

    def __init__(self, request: ModelRequest) -> None:
        self._model = request.model
        self.dialect = self._known = dialect_of(request.account.provider, request.model)
        self._is_listed = bool(request.notes.get("listed"))
        if changes := request.notes.get("dialect"):
            with suppress(msgspec.ValidationError):  # another release wrote them, and they can be learnt again
                self.dialect = msgspec.convert(msgspec.structs.asdict(self._known) | changes, Dialect)

    def consult_list(self, endpoint: Endpoint) -> None:
        """Take what the service's list says of the model, unless that was done before."""
        if self._is_listed or not self.dialect.describes_models:
            return
        from plugins_builtin.models.listing import traits_of

        if (traits := traits_of(self._model, endpoint)) is not None:
            self.dialect, self._is_listed = self.dialect.replace(**traits), True

    def notes(self) -> dict[str, Any]:
        known, learnt = msgspec.structs.asdict(self._known), msgspec.structs.asdict(self.dialect)
        changes = {
            name: list(new) if isinstance(new, tuple) else new for name, new in learnt.items() if new != known[name]
        }
        return {"dialect": changes, "listed": self._is_listed} if changes or self._is_listed else {}


def remedy(dialect: Dialect, body: dict[str, Any], complaint: str) -> Dialect | None:
    """The dialect to try next, if the complaint about `body` shows how the service differs."""
    complaint = complaint.lower()
    if _has_output_schema(body) and re.search(_ABOUT_OUTPUT, complaint):
        is_the_tools = "tools" in body and re.search(r"tool|function", complaint)
        return dialect.replace(output_schemas="without_tools" if is_the_tools else "never")
    changes = [change for pattern, change in _REMEDIES if re.search(pattern, complaint)]
    if found := re.search(_TOO_MANY_TOKENS, complaint):
        changes.append({"max_output": int(found[1])})
    if not changes and re.search(_ABOUT_REASONING, complaint) and not re.search(_STALE, complaint):
        changes.append(_without_refused_reasoning(dialect, body, complaint))
    return next((changed for change in changes if (changed := dialect.replace(**change)) != dialect), None)


def _has_output_schema(body: dict[str, Any]) -> bool:
    return "response_format" in body or "text" in body or "format" in body.get("output_config", ())


def _without_refused_reasoning(dialect: Dialect, body: dict[str, Any], complaint: str) -> dict[str, Any]:
    thinking, effort = reasoning_in(body)
    if thinking and (not effort or ("thinking" in complaint and not re.search(rf"\b{effort}\b", complaint))):
        return {"thinking": tuple(type for type in dialect.thinking if type != thinking)}
    if not effort:
        return {}
    choices = re.search(_CHOICES, complaint)
    named = re.findall(r"\w+", choices[1]) if choices else []
    if efforts := tuple(level for level in (*REASONING_LEVELS, "default") if level in named and level != effort):
        return {"efforts": efforts}
    if effort == "none" or re.search(rf"\b{effort}\b", complaint):
        return {"efforts": tuple(level for level in dialect.efforts if level != effort)}
    return {"efforts": ()}


def is_about_past_reasoning(complaint: str) -> bool:
    """Signed reasoning is bound to its model, account and prefix, so a switch or a compaction can spoil it."""
    return bool(re.search(f"{_STALE}|{_ABOUT_REASONING}", complaint.lower()))


def first_unrefused(messages: Sequence[Message], ctx: Context) -> int:
    """Where the messages start whose reasoning the service has not refused in this session."""
    thinking = [at for at, message in enumerate(messages) if getattr(message, "reasoning", ())]
    marks = ctx.state.get("refused_reasoning") if thinking and ctx.session_id else None
    return next((at + 1 for at in reversed(thinking) if _mark(messages[at]) in marks), 0) if marks else 0


def note_refused(messages: Sequence[Message], ctx: Context) -> None:
    """Keep the reasoning of these messages out of the session's later requests, in any process."""
    last = next(message for message in reversed(messages) if getattr(message, "reasoning", ()))
    if ctx.session_id:
        ctx.state["refused_reasoning"] = [*ctx.state.get("refused_reasoning", ()), _mark(last)][-_MAX_MARKS:]


def _mark(message: Message) -> str:
    return blake3(msgspec.json.encode(message)).hexdigest()[:16]
