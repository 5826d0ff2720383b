"""What a server's complaint means. Services word the same few things in many ways.

A complaint may quote the prompt or the model's output, so only the service's own words are ever judged.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from hookspecs import ModelError

_MALFORMED = (
    r"tool_use_failed|output_parse_failed|malformed.function.call|(error parsing|failed to parse) (tool call|input at)"
    r"|tool call validation failed|invalid sequence as part of tooluse"
)
_OVERFLOW = (
    r"context[ _](length|window|size|limit)|(prompt|input|conversation|messages?) (is |are )?too (long|large)"
    r"|maximum (prompt|input|model) length|input token count|reduce the length|request_too_large|too large for model"
    r"|(model|input|prompt) token limit|token limit exceeded|too many (input |total text )?(tokens|bytes)"
    r"|(input|prompt|total) (tokens?|length)\b[^.]{0,40}\bexceeds?|current length is \d+ while limit"
    r"|tokens \+ .?max_new_tokens|range of input length|prompt exceeds max|longer than the (maximum|model)"
    r"|max_tokens must be at least 1, got -|model_max_prompt_tokens|payload size exceeds"
)
_NEVER_FITS = r"request too large for"
"""More tokens than the account may send in a minute. No wait will help."""
_NO_CREDIT = r"insufficient[ _](quota|balance|credits)|credit balance|billing_error|usage limits"
_LIMIT = r"rate[ _-]?limit|resource_exhausted|too[ _]many[ _]requests|throttl"
_NO_KEY = (
    r"(?m)^(authentication_error|api[ _]key[ _](not valid|invalid|expired)|(invalid|incorrect)[ _](x-)?api[ _-]key"
    r"|please pass a valid api key|the security token included in the request is)"
)
_LASTING = (
    r"invalid_(request|prompt)|(?m:^\w*image\w*$)|_policy|policy_|data_residency|not supported|must alternate"
    r"|unexpected role|validationexc"
)
_QUOTED = r"""(?s)(?<!\w)(['"`])(?=[^'"`]*\s).*?\1(?!\w)|(raw=|at pos \d+:|last read:|```).*"""
_WAIT = r"(?:(?:again|retry)\w* (?:in|after)|wait(?: for)?) ((?:[\d.]+ ?(?:ms|milli|s|m|h)[a-z]* ?)+)"
_MARKUP = r"(?is)<(style|script)\b.*?(</\1>|\Z)|<[^>]*>?"
_UNITS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_CREDIT_WAIT = 3600
_MAX_WORDS = 8000
"""Characters of a complaint that are read."""
_MAX_PAGE = 300


class MalformedCall(ModelError):
    """The service could not read a tool call that its model wrote."""


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """The error for an answer that is not a success."""
    if 300 <= status < 400:
        return ModelError(f"The server answered {status}, and redirects are not followed. Check the address.")
    text = body.decode(errors="replace").strip()
    detail = _words_of_page(text) if text[:15].lower().startswith(("<html", "<!doctype html")) else _parsed(text)
    error = _error(f"The server answered {status}", status, detail, _wait_in_headers(headers))
    # An outage stays one whatever this header says, since pools and fallbacks go by the kind.
    return broken(str(error)) if error.kind == "other" and headers.get("x-should-retry") == "true" else error


def in_stream(detail: Any) -> ModelError:
    """The error for a complaint that comes after the server has answered 200."""
    codes = (str(part.get(name)) for part in _layers(detail) for name in ("code", "status_code"))
    status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), 500)
    return _error("The server reported an error", status, detail, None)


def broken(why: str = "The reply broke off before it was finished.") -> ModelError:
    return ModelError(why, "unavailable")


def _error(opening: str, status: int, detail: Any, wait: float | None) -> ModelError:
    layers = list(_layers(detail))
    said = list(dict.fromkeys(filter(None, map(_said, layers))))
    message = ": ".join([opening, *(said or filter(None, [str(detail)]))])
    codes = [str(part[name]) for part in layers for name in ("code", "type", "status", "reason") if name in part]
    words = "\n".join([*codes, *(_own_words(text[:_MAX_WORDS]) for text in said)]).lower()
    wait = _wait_in_body(layers, words) if wait is None else wait
    if re.search(_MALFORMED, words):
        return MalformedCall(message)
    if status == 402 or re.search(_NO_CREDIT, words):
        return ModelError(message, "limit", wait or _CREDIT_WAIT)
    if status == 413 or re.search(_NEVER_FITS, words):
        return ModelError(message, "overflow")
    if status == 429 or re.search(_LIMIT, words):
        return ModelError(message, "limit", wait)
    if re.search(_OVERFLOW, words):
        return ModelError(message, "overflow")
    if status == 401 or re.search(_NO_KEY, words):
        return ModelError(message, "auth")
    if status in (408, 409) or status > 501 or (status == 500 and not re.search(_LASTING, words)):
        return ModelError(message, "unavailable", wait)
    return ModelError(message)


def _layers(detail: Any, depth: int = 8) -> Iterator[dict[str, Any]]:
    """Each object of a complaint that speaks for a service, from the outside in. A gateway wraps its upstream's."""
    if isinstance(detail, str):
        yield {"message": detail}
    elif isinstance(detail, list) and depth:
        for part in detail[:10]:
            yield from _layers(part, depth - 1)
    elif isinstance(detail, dict) and depth:
        yield detail
        for name in ("error", "message", "detail", "details", "metadata", "raw"):
            inner = detail.get(name)
            if name != "message" or not isinstance(inner, str):
                yield from _layers(_parsed(inner) if isinstance(inner, str) else inner, depth - 1)


def _said(layer: dict[str, Any]) -> str:
    match layer:
        case {"msg": str(text), "loc": list(place)}:  # from a validator, whose `input` repeats the request
            return f"{'.'.join(map(str, place))}: {text}"
        case {"message": str(text)} | {"Message": str(text)}:
            return text
    return ""


def _own_words(text: str) -> str:
    """A message on one line, without what it quotes. Some gateways paste in their upstream's error, which counts."""
    before, _, rest = text.partition("{")
    pasted = None if re.search(_QUOTED, before) else re.search(r"""message['"]: ?(['"])(.*?)(?<!\\)\1""", rest)
    return " ".join(re.sub(_QUOTED, "", f"{before} {pasted[2]}" if pasted else text).split())


def _words_of_page(html: str) -> str:
    """A gateway or a proxy complains with a whole web page, whose first words say what is wrong."""
    return " ".join(re.sub(_MARKUP, " ", html[:_MAX_WORDS]).split())[:_MAX_PAGE]


def _parsed(text: str) -> Any:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if isinstance(value := msgspec.json.decode(text), dict | list):
            return value
    return text


def _wait_in_body(layers: list[dict[str, Any]], words: str) -> float | None:
    for layer in layers:
        for name in ("retryDelay", "retry_after", "retry_after_seconds"):
            if re.fullmatch(r"\d+(\.\d+)?s?", given := str(layer.get(name))):
                return float(given.removesuffix("s"))
    found = re.search(_WAIT, words)
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)", found[1] if found else "")
    return sum(float(number) * _UNITS[unit] for number, unit in parts) if parts else None


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
