"""A public page as text."""

import re
import subprocess
from pathlib import Path

import webencodings

from hookspecs import Host, ToolError
from hookspecs.programs import trusted_python

MAX_PIECE = 50_000
"""Characters that one call gives."""
MAX_BYTES = 5 << 20
SECONDS = 30
_SECONDS_TO_CONVERT = 10

_ACCEPT = {"Accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5"}
_TEXT = re.compile(r"text/.*|application/(x-|.*\+)?(json|ndjson|xml|javascript|yaml|toml|sh|sql)|")
_CHARSET = re.compile(r"""(?:charset|<\?xml[^>]*encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)


def piece_of(host: Host, url: str, offset: int) -> str:
    """Later pieces come from the copy that the first was cut from, so that they fit together."""
    last: tuple[str | None, str] = host.memo.get("page", (None, ""))
    last_url, text = last
    if not offset or url != last_url:
        host.memo["page"] = url, (text := _page(host, url))
    if offset and offset >= len(text):
        raise ToolError(f"The page has only {len(text)} characters.")
    end = offset + MAX_PIECE
    return text[offset:end] + (f"\n[There is more, {len(text)} in all. Go on with offset={end}]" * (end < len(text)))


def _page(host: Host, asked: str) -> str:
    page = host.download(asked, _ACCEPT, limit=MAX_BYTES, seconds=SECONDS, reach="rules")
    url, content_type = page.url, page.content_type or ""
    kind = content_type.partition(";")[0].strip().lower()
    if page.status >= 300:
        raise ToolError(f"{url} answered {page.status}.")
    if not _TEXT.fullmatch(kind) or (not kind and b"\0" in page.body):
        raise ToolError(f"{url} is {kind[:100] or 'binary'}, and only text can be fetched.")
    if (is_html := "html" in kind) or "xml" in kind:
        content_type += page.body[:2048].decode("ascii", "ignore")
    text = _decoded(page.body, content_type)
    text = (_as_markdown(host, text, url) if is_html else text).strip() or "[The page has no text]"
    moved = f"[Redirected to {url}]\n" if page.moved else ""
    return moved + text + ("" if page.is_whole else f"\n[Only the first {MAX_BYTES >> 20} MiB were fetched]")


def _decoded(body: bytes, declarations: str) -> str:
    """As a browser would, to which Latin-1 means Windows-1252."""
    label = charset[1] if (charset := _CHARSET.search(declarations)) else ""
    encoding = webencodings.lookup(label) or webencodings.lookup(label.replace("-", "")) or webencodings.UTF8
    return webencodings.decode(body, encoding)[0]


def _as_markdown(host: Host, html: str, url: str) -> str:
    """In a process that can be killed, because a page can be built to keep the converter busy."""
    command, env = trusted_python(str(Path(__file__).with_name("convert.py")), url)
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env) as process:
        try:
            with host.on_interrupt(process.kill):
                markdown, _ = process.communicate(html.encode(errors="replace"), _SECONDS_TO_CONVERT)
        except subprocess.TimeoutExpired as error:
            raise ToolError(f"{url} is too tangled to convert in {_SECONDS_TO_CONVERT} s.") from error
        finally:
            process.kill()
    if process.returncode:
        raise ToolError(f"{url} could not be converted to Markdown.")
    return markdown.decode(errors="replace")
