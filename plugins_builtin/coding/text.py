"""A text file as the model sees it, and the way back to its bytes.

The model sees lines that end in `\\n`. What that hides is the byte order mark, the encoding, the real line endings and
the bytes that do not decode, and a `TextFile` keeps all four.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from hookspecs import ToolError
from hookspecs.diffs import differences, lines_of
from plugins_builtin.coding.encoding import encoding_of

_MAX_UNMATCHED = 1000
"""Lines in a row that may be rewritten in a file whose lines each hide something of their own."""
_UNDECODED = "[\ud800-\udfff]"


class Change(NamedTuple):
    """`new` takes the place of `plain[start:end]`."""

    start: int
    end: int
    new: str


def plain_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


class TextFile:
    """A file's text. `plain` is what `read` shows of it, and all that a change does not touch keeps its bytes."""

    def __init__(self, path: str, data: bytes) -> None:
        self._path = path
        self._mark, self._encoding = encoding_of(data)
        self._errors = "surrogateescape" if self._encoding == "utf-8" else "surrogatepass"
        try:
            self._exact = data[len(self._mark) :].decode(self._encoding, self._errors)
        except UnicodeDecodeError as error:
            raise ToolError(f"{path} is damaged {self._encoding}. Change it with a command.") from error
        shown, self._undecoded = re.subn(_UNDECODED, "\ufffd", self._exact)
        self.plain = plain_lines(shown)

    @property
    def hidden(self) -> list[str]:
        """What it has that `read` does not show, in words."""
        return [
            *([f"{self._encoding.upper()} byte order mark"] if self._mark else []),
            *(["line endings"] if "\r" in self._exact else []),
            *(["bytes that are not UTF-8"] if self._undecoded else []),
        ]

    def changed(self, changes: Sequence[Change]) -> bytes:
        """The file's bytes after these changes, which are in order and do not overlap."""
        if not self._is_uniform:
            changes = [part for change in changes for part in self._by_line(change)]
        self._check_encodable("".join(change.new for change in changes))
        pieces, kept = [], 0
        for start, end, new in changes:
            start, end = self._exact_position(start), self._exact_position(end)
            pieces += [self._exact[kept:start], self._with_endings(new, start, end)]
            kept = end
        return self._encoded("".join([*pieces, self._exact[kept:]]))

    def rewritten(self, content: str) -> bytes:
        """The bytes for a whole new text. One that spells out `\\r` chooses its own line endings."""
        content = content.removeprefix("\ufeff") if self._mark else content
        if not self._undecoded and "\r" in content:
            return self._encoded(content)
        return self.changed([Change(0, len(self.plain), plain_lines(content))])

    def _by_line(self, change: Change) -> Iterator[Change]:
        """The parts of a change that differ, so that the lines between them keep what they hide."""
        if "\n" not in change.new and not self._undecoded:
            yield change
            return
        before, after = lines_of(self.plain[change.start : change.end]), lines_of(change.new)
        starts = [*accumulate(map(len, before), initial=change.start)]
        for start, end, new_start, new_end in differences(before, after):
            if min(end - start, new_end - new_start) > _MAX_UNMATCHED:
                hidden = " and ".join(self.hidden)
                raise ToolError(f"{self._path} has {hidden} that so large a change would lose. Use edit, in parts.")
            yield Change(starts[start], starts[end], "".join(after[new_start:new_end]))

    def _with_endings(self, new: str, start: int, end: int) -> str:
        """Each line ends as the one that it replaces did, and any further ones as most of the file's do.

        A return alone may be a character in a line, so it stays only if the lines correspond one to one.
        """
        if self._is_uniform or "\n" not in new:
            return new.replace("\n", self._line_end)
        old = re.findall("\r\n?|\n", self._exact[start:end])
        endings = (ending for ending in old if ending != "\r" or len(old) == new.count("\n"))
        return re.sub("\n", lambda _: next(endings, self._line_end), new)

    def _encoded(self, text: str) -> bytes:
        return self._mark + text.encode(self._encoding, self._errors)

    def _check_encodable(self, new: str) -> None:
        if self._undecoded and not new.isascii():
            raise ToolError(
                f"{self._path} is not UTF-8, so only ASCII can be put in it without mixing two encodings. Each \ufffd "
                "stands for a byte that would be lost: use edit on the text around it, or convert the file with iconv."
            )

    def _exact_position(self, position: int) -> int:
        return position + bisect_left(self._crlfs, position)

    @cached_property
    def _crlfs(self) -> list[int]:
        """Where in `plain` a line ending is one character shorter than in the file."""
        return [match.start() - before for before, match in enumerate(re.finditer("\r\n", self._exact))]

    @cached_property
    def _is_uniform(self) -> bool:
        """Whether all that its lines hide is one kind of ending."""
        return not self._undecoded and self._exact == self.plain.replace("\n", self._line_end)

    @cached_property
    def _line_end(self) -> str:
        if "\r" in self._exact and "\n" not in self._exact:
            return "\r"
        return "\r\n" if self._exact.count("\r\n") * 2 > self._exact.count("\n") else "\n"
