"""Markdown with YAML front matter, read as people really write it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness_core.errors import StorageError
from harness_core.spelling import slip_for
from harness_core.storage.files import regular
from hookspecs.frozen import Frozen
from hookspecs.text import decoded, plain

MAX_SIZE = 1 << 20
MAX_HEAD = 1 << 16
_MAX_DEPTH = 20

_FENCED = r"(?sm)\s*+---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?"
_KEY = r"([\w-]++)[ \t]*+:"
_UNCLOSED = r"\s*+---[ \t]*+\n([\w-]++:.*+(?:\n.++)*+)"
_ENTRY = r"(?m)^([\w-]+):[ \t\xa0]+(\S.*(?:\n+(?![\w-]++[ \t]*+:)[ \t<A-Z].*)*)"
"""A key and its value. People let that run on in sentences and `<example>` tags, which they do not indent."""
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Markdown(Frozen, frozen=True):
    """Every scalar in `meta` is text, so `version: 1.10` and `name: no` stay as written."""

    meta: dict[str, Any]
    body: str
    problem: str | None = None
    """Why there is front matter and yet `meta` is empty."""
    keys: tuple[str, ...] = ()
    """As they are written, even twice or in front matter that cannot be read."""

    def get(self, key: str) -> Any:
        """A key may be typed in any case, and with `-`, `_` or neither between its words."""
        if key in self.meta:
            return self.meta[key]
        return next((value for typed, value in self.meta.items() if _letters(typed) == _letters(key)), None)

    def doubt(self, key: str) -> str | None:
        """Why `get` may not give what the writer meant to say with this key."""
        written = [typed for typed in self.keys if slip_for(_letters(typed), [_letters(key)], or_plural=True)]
        if self.problem or not written:
            return self.problem if written else None
        if len(written) > 1:
            return f"it has {key} twice"
        return None if _letters(written[0]) == _letters(key) else f"it has {written[0]} in place of {key}"

    def text(self, key: str) -> str:
        """A value on one line, or "". `[file]` is a list to YAML, but was meant as it stands."""
        value = self.get(key)
        if isinstance(value, list):
            value = f"[{', '.join(map(str, value))}]"
        return " ".join(value.split()) if isinstance(value, str) else ""

    def flag(self, key: str, default: bool = False) -> bool:
        return _FLAGS.get(self.text(key).lower(), default)

    def words(self, key: str) -> list[str]:
        """A YAML list, or a text that is split at commas and spaces outside parentheses."""
        if isinstance(value := self.get(key), list):
            return [item for item in value if isinstance(item, str)]
        return re.findall(r"(?:\([^()]*\)|[^\s,])+", self.text(key))


def read(path: str | Path) -> Markdown:
    return parse(read_text(path))


def read_text(path: str | Path, limit: int = MAX_SIZE) -> str:
    """A regular file of at most `limit` bytes, without its BOM and with plain newlines. Else `StorageError`."""
    try:
        with open(path, "rb", opener=regular) as file:
            if len(content := file.read(limit + 1)) > limit:
                raise ValueError(f"it is larger than {limit >> 10} KiB")
        return decoded(content)
    except UnicodeError as error:
        raise StorageError(f"Cannot read {path}: it is not UTF-8.") from error
    except (OSError, ValueError) as error:
        raise StorageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def parse(text: str) -> Markdown:
    """Never raises: hopeless front matter gives no `meta`, and a `problem`."""
    text = plain(text)
    if not (match := re.match(_FENCED, text)):
        unclosed = re.match(_UNCLOSED, text)
        return _unread(unclosed[1], text, "has no closing ---") if unclosed else Markdown({}, text)
    head, body = match[1], text[match.end() :]
    if len(head) > MAX_HEAD:
        return _unread(head, body, f"is longer than {MAX_HEAD} characters")
    keys = tuple(re.findall(rf"(?m)^{_KEY}", head))
    try:
        return Markdown(_mapping(head), body, keys=keys)
    except ValueError as error:
        try:
            return Markdown(_mapping(re.sub(_ENTRY, _quoted, head)), body, keys=keys)
        except ValueError:
            return _unread(head, body, f"is not valid YAML: {error}")


def _unread(head: str, body: str, fault: str) -> Markdown:
    return Markdown({}, body, f"its front matter {fault}", tuple(re.findall(rf"(?m)^[ \t]*+{_KEY}", head)))


def _letters(key: str) -> str:
    return key.lower().replace("-", "").replace("_", "")


def _quoted(entry: re.Match[str]) -> str:
    """An entry that YAML cannot read, such as one with an unquoted colon, with its value taken as it stands."""
    try:
        _mapping(entry[0])
    except ValueError:
        return "{}: '{}'".format(entry[1], " ".join(entry[2].split()).replace("'", "''"))
    return entry[0]


def _mapping(head: str) -> dict[str, Any]:
    """The value is built from the parser's events, so that no alias expands and no tag constructs anything."""
    import yaml

    def value(event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            return event.value
        if not isinstance(event, yaml.CollectionStartEvent) or depth > _MAX_DEPTH:
            raise ValueError("aliases and deep nesting are not read")
        items = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            items.append(value(inner, events, depth + 1))
        if isinstance(event, yaml.SequenceStartEvent):
            return items
        return dict(zip(map(str, items[::2]), items[1::2], strict=True))

    try:
        events = yaml.parse(head, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        documents = [value(event, events, 0) for event in events if isinstance(event, yaml.NodeEvent)]
    except yaml.YAMLError as error:
        raise ValueError(getattr(error, "problem", None) or "it holds a control character") from error
    if not all(isinstance(document, dict) for document in documents):
        raise ValueError("it is not of the form key: value")
    return documents[0] if documents else {}
