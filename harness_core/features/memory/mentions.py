"""Finding where the words of a forgotten fact still are."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path

from blake3 import blake3

from harness_core.agent.catalog import SessionFile
from harness_core.agent.runs import Runs
from harness_core.errors import StorageError
from harness_core.features.wiki.paths import pages_in
from harness_core.features.wiki.store import PageStore
from harness_core.search.terms import key_terms, phrase, terms, words
from harness_core.storage.document import load
from harness_core.storage.roots import Roots

_SHARE = 0.75
"""Of a phrase's key words, which a line must hold to count. A fact is seldom in quite the words that were said."""
_DISTINCT = 3
"""Key words that make a part of a text worth looking for by itself."""
_CODE = re.compile(r"(?=.*\d).{6,}")
"""A word such as a password or an account's number, which counts by itself."""

_LINE_END = re.compile(rb'\n|\\n|"(?<!\\")')
"""In Markdown or JSON, so that neither the keys nor the other values of a record count as a line's words."""
_ESCAPE = re.compile(rb"\\[nrt]")
_SPACED = bytes(byte if byte > 127 or chr(byte).isalnum() or byte in b"+#" else 32 for byte in range(256))
"""Makes a space of each byte that no word has."""


class Mentions:
    """Looks for the texts, their lines and the file names in Markdown or JSON, without regard to case or accents."""

    def __init__(self, texts: Iterable[str], names: Iterable[str] = ()) -> None:
        texts = set(texts)
        lines = {line for text in texts for line in text.splitlines() if len(key_terms(line)) >= _DISTINCT}
        self._keys = [keys for text in texts | lines if (keys := set(key_terms(text) or terms(text)))]
        self._keys += [{key} for keys in self._keys for key in keys if _CODE.fullmatch(key)]
        wanted = frozenset[str]().union(*self._keys)
        # Stemming is slow, and all the files together have few distinct words.
        self._keys_in = lru_cache(1 << 16)(lambda word: wanted.intersection(terms(word.decode(errors="replace"))))
        self._quotations = [phrase(text) for text in texts if len(words(text)) >= _DISTINCT]
        self._names = [name.encode() for name in names]

    def are_quoted_in(self, content: bytes) -> bool:
        """Whether one of the names is there, or one of the longer texts word for word."""
        if any(name in content for name in self._names):
            return True
        spaced = phrase(_ESCAPE.sub(b" ", content).decode(errors="replace"))
        return any(quotation in spaced for quotation in self._quotations)

    def are_in(self, file: Path) -> bool:
        return self.are_said_in(_content(file))

    def are_said_in(self, content: bytes) -> bool:
        """Whether a line says much the same, or a text is quoted."""
        return any(name in content for name in self._names) or (
            self._are_among(content)
            and (any(map(self._are_among, set(_LINE_END.split(content)))) or self.are_quoted_in(content))
        )

    def _are_among(self, content: bytes) -> bool:
        found = set[str]().union(*map(self._keys_in, set(_ESCAPE.sub(b" ", content).translate(_SPACED).split())))
        return bool(found) and any(len(keys & found) >= math.ceil(len(keys) * _SHARE) for keys in self._keys)


def sessions_with(roots: Roots, mentions: Mentions, sources: set[str]) -> list[str]:
    """The sessions that mention a fact, and those of `sources`, the runs that it quoted."""
    runs, found = Runs(roots.data), set()
    for name in runs.names():
        session_id = runs.session_of(name) or name
        if session_id not in found and (name in sources or any(map(mentions.are_in, (runs.folder / name).rglob("*")))):
            found.add(session_id)
    for folder in roots.sessions.glob("*/"):
        session_id = folder.name
        with suppress(StorageError):
            session_id = load(folder / "session.json", SessionFile).id
        if session_id not in found and any(map(mentions.are_in, folder.glob("*"))):
            found.add(session_id)
    return sorted(found)


def pages_with(store: PageStore, mentions: Mentions) -> list[str]:
    found, seen = set(), set()
    past = ((one.path, (one.text or "").encode(errors="replace")) for one in store.revisions.all())
    present = ((path, _content(store.root / path)) for path, _ in pages_in(str(store.root)))
    for path, content in chain(past, present):
        version = path, blake3(content).digest()  # a page is mostly the same as its last revision
        if path not in found and version not in seen and mentions.are_said_in(content):
            found.add(path)
        seen.add(version)
    return sorted(found)


def _content(file: Path) -> bytes:
    with suppress(OSError):
        return file.read_bytes() if file.is_file() else b""
    return b""
