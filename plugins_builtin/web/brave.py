"""The Brave Search API."""

import html
import os
import re
from urllib.parse import urlencode

import msgspec

from hookspecs import Host, ToolError
from hookspecs.host import Download
from plugins_builtin.web.pages import MAX_BYTES, SECONDS

_SET_KEY = "The person can set one with: harness plugins configure web api_key=KEY"


class _Result(msgspec.Struct):
    url: str
    title: str = ""
    description: str | None = None
    age: str | None = None


class _Web(msgspec.Struct):
    results: list[_Result] = []


class _Answer(msgspec.Struct):
    web: _Web | None = None


def search(host: Host, key: str | None, query: str, count: int, within: str) -> str:
    if not key or not re.fullmatch(r"[!-~]+", key := key.strip()):
        raise ToolError(f"Searching needs a key for the Brave Search API. {_SET_KEY}")
    fields = {"q": query, "count": count, "text_decorations": "false"}
    if within != "any":
        fields["freshness"] = f"p{within[0]}"
    # The address is no setting, because settings may be synced and the key goes wherever it points.
    base = os.environ.get("BRAVE_BASE_URL") or "https://api.search.brave.com"
    url = f"{base.rstrip('/')}/res/v1/web/search?{urlencode(fields)}"
    headers = {"Accept": "application/json", "X-Subscription-Token": key}
    answer = host.download(url, headers, limit=MAX_BYTES, seconds=SECONDS, reach="exact")
    if answer.status != 200:
        raise ToolError(_failure(host, answer))
    try:
        web = msgspec.json.decode(answer.body, type=_Answer).web or _Web()
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ToolError(f"Brave's answer cannot be read: {error}") from error
    return "\n\n".join(map(_shown, web.results[:count])) or "No results."


def _failure(host: Host, answer: Download) -> str:
    if answer.status in (401, 403) or b"SUBSCRIPTION_TOKEN_INVALID" in answer.body:
        return f"Brave refused the key. {_SET_KEY}"
    if answer.status == 429:
        return "Brave's limit on searches for this key is reached. Wait, then try again."
    return f"Brave answered {answer.status}: {host.redact(answer.body.decode(errors='replace'))[:500]}"


def _shown(result: _Result) -> str:
    title = f"{result.title} ({result.age})" if result.age else result.title
    return "\n".join(filter(None, (_plain(title), "".join(result.url.split()), _plain(result.description or ""))))


def _plain(text: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?strong>", "", text)).split())
