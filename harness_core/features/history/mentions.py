"""Finding the stored files that still hold some words."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness_core.search.terms import key_terms, terms, words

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
        self._keys = [keys for phrase in texts | lines if (keys := set(key_terms(phrase) or terms(phrase)))]
        self._keys += [{key} for keys in self._keys for key in keys if _CODE.fullmatch(key)]
        self._quotations = [_spaced(text) for text in texts if len(words(text)) >= _DISTINCT]
        self._names = [name.encode() for name in names]

    def are_quoted_in(self, content: bytes) -> bool:
        """Whether one of the names is there, or one of the longer texts word for word."""
        if any(name in content for name in self._names):
            return True
        spaced = _spaced(_ESCAPE.sub(" ", content.decode(errors="replace")))
        return any(quotation in spaced for quotation in self._quotations)

    def are_in(self, file: Path) -> bool:
        """Whether a line of the file says much the same, or a text is quoted in it."""
        with suppress(OSError):
            if not (file.is_file() and (content := file.read_bytes())):
                return False
            if any(name in content for name in self._names):
                return True
            text = content.decode(errors="replace")
            return self._are_among(text) and (
                any(map(self._are_among, _LINE_END.split(text))) or self.are_quoted_in(content)
            )
        return False

    def _are_among(self, text: str) -> bool:
        found = set(terms(_ESCAPE.sub(" ", text)))
        return any(len(keys & found) >= math.ceil(len(keys) * _SHARE) for keys in self._keys)


def _spaced(text: str) -> str:
    return f" {' '.join(words(text))} "
