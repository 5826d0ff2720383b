"""Finding where the words of a forgotten fact still are."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness_core.agent.catalog import SessionFile
from harness_core.agent.runs import Runs
from harness_core.errors import StorageError
from harness_core.features.wiki.paths import pages_in
from harness_core.features.wiki.store import PageStore
from harness_core.search.terms import key_terms, phrase, term_set, terms, words
from harness_core.storage.document import load
from harness_core.storage.roots import Roots

_SHARE = 0.75
"""Of a phrase's key words, which a line must hold to count. A fact is seldom in quite the words that were said."""
_DISTINCT = 3
"""Key words that make a part of a text worth looking for by itself."""
_CODE = re.compile(r"(?=.*\d).{6,}")
"""A word such as a password or an account's number, which counts by itself."""

_LINE_END = re.compile(r'\n|\\n|(?<!\\)"')
"""In Markdown or JSON, so that neither the keys nor the other values of a record count as a line's words."""
_ESCAPE = re.compile(r"\\[nrt]")


class Mentions:
    """Looks for the texts, their lines and the file names in Markdown or JSON, without regard to case or accents."""

    def __init__(self, texts: Iterable[str], names: Iterable[str] = ()) -> None:
        texts = set(texts)
        lines = {line for text in texts for line in text.splitlines() if len(key_terms(line)) >= _DISTINCT}
        self._keys = [keys for text in texts | lines if (keys := set(key_terms(text) or terms(text)))]
        self._keys += [{key} for keys in self._keys for key in keys if _CODE.fullmatch(key)]
        self._quotations = [phrase(text) for text in texts if len(words(text)) >= _DISTINCT]
        self._names = [name.encode() for name in names]

    def are_quoted_in(self, content: bytes) -> bool:
        """Whether one of the names is there, or one of the longer texts word for word."""
        if any(name in content for name in self._names):
            return True
        spaced = phrase(_ESCAPE.sub(" ", content.decode(errors="replace")))
        return any(quotation in spaced for quotation in self._quotations)

    def are_in(self, file: Path) -> bool:
        with suppress(OSError):
            return file.is_file() and self.are_said_in(file.read_bytes())
        return False

    def are_said_in(self, content: bytes) -> bool:
        """Whether a line says much the same, or a text is quoted."""
        text = content.decode(errors="replace")
        return any(name in content for name in self._names) or (
            self._are_among(text) and (any(map(self._are_among, _LINE_END.split(text))) or self.are_quoted_in(content))
        )

    def _are_among(self, text: str) -> bool:
        found = term_set(_ESCAPE.sub(" ", text))
        return any(len(keys & found) >= math.ceil(len(keys) * _SHARE) for keys in self._keys)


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
    texts = ((one.path, one.text or "") for one in store.revisions.all())
    past = {path for path, text in texts if mentions.are_said_in(text.encode(errors="replace"))}
    return sorted(past.union(path for path, _ in pages_in(str(store.root)) if mentions.are_in(store.root / path)))
