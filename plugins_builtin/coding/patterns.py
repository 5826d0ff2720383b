"""Globs and regular expressions, read as a model means them."""

import fnmatch
import re
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from re import _parser  # type: ignore[attr-defined]
from typing import Any
from unicodedata import normalize

from hookspecs import ToolError

MAX_PATTERN = 20_000
_MAX_UNROLLED = 1_000_000
_MAX_ALTERNATIVES = 256
_MAX_PREFILTER = 20_000
_SELECTIVE_LENGTH = 4
"""Bytes of literal text that rule out most files."""

_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}|@?\(([^()]*\|[^()]*)\)")
_LIST_SEPARATOR = re.compile(r"\s*[,;|]\s*|\s+(?=!|\*)")
_LETTER = r"\\.|\[\^?\]?(?:\\.|[^\]])*+\]?|(\w[\u0300-\u036f\u1160-\u11ff\u3099\u309a]*)"
"""In an expression, a letter with its accents, or else an escape or a class, which must stay as it is."""
_GAP = ".*"
_CATEGORIES = {"CATEGORY_DIGIT": "0-9", "CATEGORY_WORD": "0-9A-Za-z_", "CATEGORY_SPACE": r"\x09-\x0d\x1c-\x20"}


class Glob:
    """Patterns for paths below a folder. One with no slash is for a name at any depth, and `!` leaves out."""

    def __init__(self, pattern: str, folders: Iterable[str] = (), *, loose: bool = False) -> None:
        """`folders` are ways to write that folder. A `loose` glob ignores case, and may start and end anywhere."""
        _check_length(pattern)
        pattern = pattern.strip()
        if loose and re.search(r"\\\.|\$$", pattern):  # a regular expression, such as .*\.py$
            pattern = pattern.strip("^$").replace(".*", "*")
        self._wanted: list[_Path] = []
        self._unwanted: list[_Path] = []
        listed = (piece for one in _expanded(pattern) for piece in _LIST_SEPARATOR.split(one) if piece)
        # Taken as it stands, it may be the name of a file, such as `[id].tsx` or `a, b.txt`.
        as_it_stands = [re.sub(r"[\[\\]", r"[\g<0>]", pattern)] if pattern and pattern[0] != "!" else []
        for one in dict.fromkeys(spelt for given in (*listed, *as_it_stands) for spelt in _spellings(given)):
            chosen = self._unwanted if one.startswith("!") else self._wanted
            for form in _forms(one.removeprefix("!"), folders, loose=loose and chosen is self._wanted):
                chosen.append(_Path(form, re.IGNORECASE if loose else re.NOFLAG))

    def select(self, paths: list[str]) -> list[str]:
        """Those that match, of paths from the folder."""
        if not (self._wanted or self._unwanted):
            return paths
        wanted = set[str]().union(*(one.select(paths) for one in self._wanted)) if self._wanted else set(paths)
        wanted.difference_update(*(one.select(paths) for one in self._unwanted))
        return [path for path in paths if path in wanted]

    def may_match_below(self, folder: str) -> bool:
        return not self._wanted or any(one.places(folder) for one in self._wanted)


class _Path:
    """One pattern, matched name by name, so that no number of stars makes it slow."""

    def __init__(self, pattern: str, flags: int) -> None:
        self._names: list[Callable[[str], object] | None] = [
            None if name == "**" else re.compile(fnmatch.translate(name), flags).match for name in pattern.split("/")
        ]
        self._places = {"": self._past_stars({0})}

    def select(self, paths: list[str]) -> list[str]:
        last, fits = len(self._names) - 1, self._names[-1] or bool
        named = (path for path in paths if fits(path.rpartition("/")[2]))
        return [path for path in named if last in self.places(path.rpartition("/")[0])]

    def places(self, folder: str) -> set[int]:
        """Which of the pattern's names could stand for an entry of this folder."""
        if folder not in self._places:
            places = self._places[""]
            for name in folder.split("/"):
                staying = {at for at in places if self._names[at] is None}
                moving = {at + 1 for at in places if (fits := self._names[at]) and fits(name)}
                places = self._past_stars((staying | moving) - {len(self._names)})
            self._places[folder] = places
        return self._places[folder]

    def _past_stars(self, places: set[int]) -> set[int]:
        for at in range(len(self._names) - 1):
            if at in places and self._names[at] is None:
                places.add(at + 1)
        return places


def _expanded(pattern: str) -> list[str]:
    done, pending = [], [pattern]
    while pending:
        if braces := _BRACES.search(one := pending.pop()):
            options = braces[1].split(",") if braces[1] else braces[2].split("|")
            pending += (one[: braces.start()] + option.strip() + one[braces.end() :] for option in options)
        else:
            done.append(re.sub(r"\{(\w+)\}", r"\1", one))
        if len(done) + len(pending) > _MAX_ALTERNATIVES:
            raise ToolError(f"The pattern has more than {_MAX_ALTERNATIVES} alternatives.")
    return done


def _forms(pattern: str, folders: Iterable[str], *, loose: bool) -> set[str]:
    """All that a pattern may mean, as whole paths from the folder."""
    pattern = re.sub(r"\\(.)", lambda escape: f"[{escape[1]}]" if escape[1] in "*?[" else escape[1], pattern)
    pattern = re.sub(r"(?<![^/])\*\*(?=[^/*])", "**/*", pattern.replace("[^", "[!"))
    is_anchored = "/" in pattern.rstrip("/")
    pattern = pattern.removeprefix("./")
    forms = {pattern.removeprefix(f"{folder}/") for folder in folders} | {pattern}
    forms = {form.strip("/") or "**" for form in forms}
    if loose or not is_anchored:
        forms = {f"**/{form}" for form in forms}
    if loose and not re.search(r"[*?/]", pattern):
        forms.add(f"**/*{pattern}*")
    if pattern.endswith("/") or "*" not in pattern.rpartition("/")[2]:
        forms |= {f"{form}/**" for form in forms}
    return forms


class Expression:
    """A regular expression, which is matched within a line unless it spells out a line break."""

    def __init__(self, pattern: str, *, literal: bool, ignore_case: bool) -> None:
        _check_length(pattern)
        if not literal and _unrolled_size(pattern) > _MAX_UNROLLED:
            raise ToolError("The pattern's counted repeats are too large.")
        pattern = pattern.replace("\r\n", "\n")
        self.source = re.escape(pattern) if literal else re.sub(r"\\.(?:\{[0-9a-fA-F]+\})?", _our_escape, pattern)
        if not self.source.isascii():
            self.source = re.sub(_LETTER, _in_any_spelling, self.source)
        self.spans_lines = bool(re.search(r"\n|(?<!\\)(?<!\[\^)(?:\\\\)*\\n|\(\?[a-z]*s|\[\\s\\S\]", self.source))
        self._flags = re.MULTILINE | (re.IGNORECASE if ignore_case else re.NOFLAG)

    def compile(self) -> Any:
        """With the `regex` engine, which can be given a time limit. Raises `ValueError` if it is malformed."""
        import regex

        try:
            return regex.compile(self.source, int(self._flags))
        except (regex.error, RecursionError) as error:
            raise ValueError(str(error)) from error

    def prefilter(self) -> str | None:
        """A PCRE for bytes that matches some line of every UTF-8 file that this matches, and may match more.

        It has a gap for all on which two engines could disagree. Literal text is found fastest, so classes are kept
        only where there is too little of it.
        """
        if self.spans_lines or re.search(r"\[:|\{[^}]*[a-z]", self.source):  # `re` misreads these of `regex`
            return None
        any_case = bool(self._flags & re.IGNORECASE or re.search(r"\(\?[a-z]*i", self.source))
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = _parser.parse(self.source)
            prefilter = _prefilter(tree, any_case, classes=False, leads=True)
            if _parser.parse(prefilter).getwidth()[0] < _SELECTIVE_LENGTH:
                prefilter = _prefilter(tree, any_case, classes=True, leads=True)
        except re.error, RecursionError, OverflowError:
            return None
        prefilter = prefilter.removesuffix(_GAP)
        return "(?i)" * any_case + prefilter if 0 < len(prefilter) <= _MAX_PREFILTER else None


def _prefilter(tree: Any, any_case: bool, *, classes: bool, leads: bool = False) -> str:
    """One that `leads` the whole pattern needs no gap at its start, where the engine would be slow over it."""
    pieces: list[str] = []
    for operator, operand in tree:
        piece, inner = _GAP, partial(_prefilter, any_case=any_case, classes=classes)
        match operator.name:
            case "LITERAL" if operand < 128 or not (operand == 0xFFFD or (any_case and _has_case(chr(operand)))):
                piece = "".join(f"\\x{byte:02x}" for byte in chr(operand).encode(errors="surrogatepass"))
            case "IN" if classes:
                piece = _class(operand)
            case "AT" | "ASSERT" | "ASSERT_NOT":
                piece = ""
            case "SUBPATTERN":
                piece = inner(operand[-1], leads=leads)
            case "BRANCH":
                piece = f"(?:{'|'.join(inner(branch, leads=leads) for branch in operand[1])})"
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, body = operand
                once = inner(body)
                if classes and _GAP not in once:
                    piece = f"(?:{once}){{{least},{'' if most is _parser.MAXREPEAT else most}}}"
                elif least:
                    piece = (once + _GAP * (most > 1)).lstrip(_GAP * leads)
        if piece and not (leads and piece == _GAP):
            pieces.append(piece)
            leads = False
    return re.sub(r"(?:\.\*)+", _GAP, "".join(pieces))


def _has_case(character: str) -> bool:
    return character.lower() != character.upper()


def _class(members: Any) -> str:
    """Its members in ASCII and, if it has others, any character beyond."""
    listed, is_wide = "", False
    for kind, member in members:
        low, high = (member, member) if kind.name == "LITERAL" else member if kind.name == "RANGE" else (0, 0xFFFD)
        if kind.name == "CATEGORY" and member.name in _CATEGORIES:
            listed += _CATEGORIES[member.name]
        elif low <= 0xFFFD <= high:  # it matches a byte that is not UTF-8, or it is negated
            return _GAP
        elif low < 128:
            listed += f"\\x{low:02x}-\\x{min(high, 127):02x}"
        is_wide |= high >= 128
    return f"[{listed}\\xc2-\\xf4][\\x80-\\xbf]{{0,3}}" if is_wide else f"[{listed}]"


def _spellings(text: str) -> list[str]:
    """An accent may be part of its letter or follow it, as macOS writes it, and both look the same."""
    return [text] if text.isascii() else list(dict.fromkeys((text, normalize("NFC", text), normalize("NFD", text))))


def _in_any_spelling(found: re.Match[str]) -> str:
    spellings = _spellings(found[1] or "")
    return f"(?:{'|'.join(spellings)})" if len(spellings) > 1 else found[0]


def _our_escape(escape: re.Match[str]) -> str:
    """What grep and ripgrep write in another way than Python."""
    if escape[0].startswith("\\x{"):
        return f"\\U{escape[0][3:-1]:0>8}"
    return r"\Z" if escape[0] == r"\z" else escape[0]


def as_basic(pattern: str) -> str:
    """A pattern in plain grep's syntax, where `\\|`, `\\(` and `\\<` are the operators, in ours."""
    return re.sub(r"\\.|[|(){}+?]", _from_basic, pattern)


def _from_basic(token: re.Match[str]) -> str:
    if token[0] in (r"\<", r"\>"):
        return r"\b"
    if token[0][-1] in "|(){}+?":
        return token[0][1:] or f"\\{token[0]}"
    return token[0]


def _check_length(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN:
        raise ToolError(f"A pattern may have at most {MAX_PATTERN:,} characters.")


def _unrolled_size(pattern: str) -> int:
    """An upper bound. The engine writes out each `{n}` as it compiles, so nested ones can fill any memory."""
    size, factor = len(pattern), 1
    for repeat in re.finditer(r"\{([0-9\s]+)[,}]", pattern):
        count = max(int("".join(repeat[1].split())[:12] or 0), 1)
        if re.fullmatch(r"[\w.\]]", pattern[repeat.start() - 1 : repeat.start()]):  # of one character, not a group
            size += count
        else:
            factor *= count
    return size * factor
