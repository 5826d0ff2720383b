"""A transcript as Markdown and as HTML. What a tool gave stays text in both, and in HTML so does all else."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import Literal, NamedTuple

import msgspec
from markdown_it import MarkdownIt

from harness_core.agent.catalog import SessionFile
from harness_core.ports.transcripts import Part

_BLOCKS_ONLY = MarkdownIt().disable("inline")
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { font-size: .8rem; text-transform: uppercase; opacity: .6; margin: 2rem 0 .5rem }
pre, .person { background: #8882; padding: .75rem; border-radius: .4rem; white-space: pre-wrap }
summary { font: .85rem monospace; cursor: pointer; margin: .4rem 0 }
td, th { border: 1px solid #8884; padding: .25rem .5rem } table { border-collapse: collapse }
"""


class _Block(NamedTuple):
    kind: Literal["heading", "person", "agent", "note", "call"]
    text: str
    details: tuple[str, ...] = ()
    """Of a call: its arguments and its result."""


def as_markdown(session: SessionFile, parts: Sequence[Part]) -> str:
    pieces = [f"# {_plain(session.title or session.id)}", _plain(_about(session))]
    for kind, text, details in _blocks(parts):
        match kind:
            case "heading":
                pieces.append(f"## {text}")
            case "person" | "agent":
                pieces.append(_fenced(text) if _leaves_block_open(text) else text)
            case _:
                pieces += [f"**{_plain(text)}**", *map(_fenced, details)]
    return "\n\n".join(pieces) + "\n"


def as_html(session: SessionFile, parts: Sequence[Part]) -> str:
    markdown = MarkdownIt("js-default").disable("image")  # it has no raw HTML, and refuses `javascript:` links
    title = escape(session.title or session.id)
    pieces = [
        '<!doctype html>\n<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>\n<p>{escape(_about(session))}</p>",
    ]
    for kind, text, details in _blocks(parts):
        match kind:
            case "heading":
                pieces.append(f"<h2>{text}</h2>")
            case "agent":
                pieces.append(markdown.render(text))
            case "call":
                inner = "".join(f"<pre>\n{escape(detail)}</pre>" for detail in details)
                pieces.append(f"<details><summary>{escape(text)}</summary>{inner}</details>")
            case _:
                pieces.append(f'<p class="{kind}">{escape(text)}</p>')
    return "\n".join(pieces) + "\n"


def _blocks(parts: Sequence[Part]) -> Iterator[_Block]:
    was_person = None
    for part in parts:
        if part.type in ("rewound", "artifact") or not (part.content or part.tool):
            continue
        is_person = part.role == "user"
        if is_person != was_person:
            yield _Block("heading", "You" if is_person else "Agent")
        was_person = is_person
        if part.tool:
            first = next(iter(part.payload.values()), "") if isinstance(part.payload, dict) else ""
            label = f"{part.tool} {' '.join(str(first).split())[:100]}".strip()
            label += "" if part.type == "tool" else " (failed)"
            arguments = msgspec.json.format(msgspec.json.encode(part.payload)).decode() if part.payload else ""
            yield _Block("call", label, tuple(filter(None, (arguments, part.content))))
        elif part.type == "attachment":
            yield _Block("note", f"Attached: {part.content}")
        else:
            yield _Block("person" if is_person else "agent", part.content)


def _about(session: SessionFile) -> str:
    return ", ".join(filter(None, (f"Session {session.id}", session.created_at[:10], session.model)))


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#|~]", r"\\\g<0>", text)


def _leaves_block_open(text: str) -> bool:
    """Whether a message ends inside a code fence or an HTML block, so that the fences after it would be misread."""
    return bool(re.search("```|~~~|<", text)) and _BLOCKS_ONLY.parse(f"{text}\n\n---")[-1].type != "hr"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.removesuffix('\n')}\n{fence}"
