"""What a shell script plainly runs. The reading is a best effort, so no bound rests on it."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import pairwise

_QUOTED = r"""\\.|'[^']*+'|`[^`]*+`"""
_INNER = rf"""(?:{_QUOTED}|[^()])*+"""
for _ in range(3):
    _INNER = rf"""(?:{_QUOTED}|\({_INNER}\)|[^()])*+"""
_SUBSTITUTION = rf"[$<>]\({_INNER}\)"
_WORD = rf"""(?:{_SUBSTITUTION}|{_QUOTED}|"(?:{_SUBSTITUTION}|\\.|[^"])*+"|[^\s;&|()<>])++"""
_TOKEN = rf"(?s)#[^\n]*+|(?:\d?[<>]++[&|]?|&>>?)(?!\()[ \t]*+(?P<target>{_WORD})|(?P<word>{_WORD})|(?P<end>[;&|()\n])"
_HERE_DOCUMENT = r"""(?<!<)<<-?[ \t]*+['"\\]?(\w+)"""

_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{"}
_WRAPPERS = {"sudo", "env", "nohup", "nice", "timeout", "time", "stdbuf", "setsid", "command", "exec", "xargs"}
_SHELLS = r"(?:ba|da|z|k)?sh"
_DEEPEST = 8
_SCRATCH = "/dev/null/scratch"
"""Stands for the sandbox's temporary folder, which holds nothing of the person's."""
_MOST_WORDS = 1000

_PIPED = "$(xargs)"
"""Stands for the words that `xargs` adds."""


class UnknownWord(Exception):
    """A word's value is known only when the command runs."""


class ShellState:
    """The folder and the variables at each step of a script, as far as its text tells."""

    def __init__(self, cwd: str) -> None:
        self.cwd: str | None = cwd
        self._pushed: list[str | None] = []
        self._outer: list[tuple[str | None, list[str | None]]] = []
        """Those two, outside each subshell that is open."""
        self._variables = {"HOME": ["~"], "TMPDIR": [_SCRATCH]}

    def follow(self, script: str) -> Iterator[list[str]]:
        """The script's commands. While each is in hand, the state is that in which it runs."""
        for words in _commands_in(script):
            match words:
                case ["("]:
                    self._outer.append((self.cwd, self._pushed))
                case [")"] if self._outer:
                    self.cwd, self._pushed = self._outer.pop()
                case ["popd"] if self._pushed:
                    *self._pushed, self.cwd = self._pushed
                case ["cd" | "pushd" as program, *rest]:
                    self._pushed = [*self._pushed, self.cwd] if program == "pushd" else self._pushed
                    self.cwd = self.folder(rest[-1] if rest else "~")
                case ["for", name, "in", *values]:
                    self._assign(name, values)
                case [word] | ["export" | "local", word] if _is_assignment(word):
                    self._assign(word.partition("=")[0], [word.partition("=")[2]])
                case _:
                    yield words

    def folder(self, word: str) -> str | None:
        try:
            return None if word == "-" else os.path.realpath(next(self.paths(word)))
        except UnknownWord, StopIteration:
            return None

    def paths(self, word: str) -> Iterator[str]:
        for text in map(os.path.expanduser, self._expanded(word)):
            if self.cwd is None and not os.path.isabs(text):
                raise UnknownWord(word)
            yield from (os.path.join(self.cwd or "/", each) for each in glob.glob(text, root_dir=self.cwd))
            yield os.path.join(self.cwd or "/", text)

    def _assign(self, name: str, words: list[str]) -> None:
        try:
            self._variables[name] = [text for word in words for text in self._expanded(word)]
        except UnknownWord:
            self._variables.pop(name, None)

    def _expanded(self, word: str) -> list[str]:
        spelt = re.sub(r"\$\(mktemp(?: -d)?\)", _SCRATCH, word).replace("$(pwd)", "${PWD}").replace("$$", "0")
        done, pending = list[str](), [unquoted(spelt)]
        known = self._variables | ({"PWD": [self.cwd]} if self.cwd else {})
        for _ in range(_MOST_WORDS):
            if not pending:
                return done
            text = pending.pop()
            if not (found := re.search(r"\$\{(\w+)(?::-[\w/.]*)?\}|\$(\w+)|\{([^{}]*,[^{}]*)\}|[$`]", text)):
                done.append(text)
            elif values := found[3].split(",") if found[3] else known.get(found[1] or found[2]):
                pending += [text[: found.start()] + value + text[found.end() :] for value in values]
            else:
                break
        raise UnknownWord(word)


def _commands_in(script: str, depth: int = 0) -> Iterator[list[str]]:
    """Each command's words as spelt, without keywords and wrappers such as `env`.

    Subshells are `(` and `)`. A redirection that empties a file is the command `>`, just before its own.
    """
    words: list[str] = []
    for token in re.finditer(_TOKEN, _without_here_documents(script.replace("\\\n", "")) + "\n"):
        text = re.sub(r"""\\.|'[^']*+'|("(?:\\.|[^"])*+")""", r"\1", token["word"] or token["target"] or "")
        for inner in re.findall(rf"(?s){_SUBSTITUTION}|`[^`]*+`", token[0]) if re.search(r"\(|`", text) else ():
            yield from _in_subshell(inner[1 if inner[0] == "`" else 2 : -1], depth)
        if token["word"]:
            words.append(token["word"])
        elif token["target"] and re.match(r"[\d&]?>(?![>&])", token[0]):
            yield [">", token["target"]]
        elif end := token["end"]:
            yield from _unwrapped(words, depth)
            yield from [[end]] if end in "()" else ()
            words = []


def unquoted(word: str) -> str:
    """A word without its quotes and escapes, or a NUL, which no path can hold."""
    return re.sub(r"""(?s)\\(.)|'([^']*+)'|"((?:\\.|[^"])*+)\"""", r"\1\2\3", word).replace("\0", "")


def program_of(words: list[str]) -> str:
    return unquoted(words[0]).rpartition("/")[2]


def has_unknown_program(script: str) -> bool:
    """Whether the name of a program that it runs is known only when it runs."""
    return any(
        re.search(r"[$`*?]|\{.*,|\[.*\]", words[0]) or (re.fullmatch(_SHELLS, program_of(words)) and len(words) == 1)
        for words in _commands_in(script)
        if not _is_assignment(words[0])
    )


def _is_assignment(word: str) -> bool:
    return bool(re.match(r"\w+\+?=", word))


def _unwrapped(words: list[str], depth: int) -> Iterator[list[str]]:
    start, is_wrapped = 0, False
    for start, word in enumerate((*words, "")):  # noqa: B007
        if _is_assignment(word):
            yield [word]
        elif program_of([word]) in _WRAPPERS:
            is_wrapped = True
        elif word not in _KEYWORDS and not (is_wrapped and re.match(r"-|\d|\{\}", word)):
            break
    if not (own := words[start:]):
        return
    yield [*own, _PIPED] if "xargs" in words[:start] else own
    if own[0] == "eval":
        yield from _in_subshell(" ".join(map(unquoted, own[1:])), depth)
    elif re.fullmatch(_SHELLS, program_of(own)):
        script = next((word for option, word in pairwise(own) if re.fullmatch(r"-(?=\w*c)\w*+", option)), "")
        yield from _in_subshell(unquoted(script), depth)


def _in_subshell(script: str, depth: int) -> Iterator[list[str]]:
    if depth < _DEEPEST:
        yield from (["("], *_commands_in(script, depth + 1), [")"])


def _without_here_documents(script: str) -> str:
    """A script without the text of its here-documents, which is data unless a shell reads it."""
    kept, ends = [], list[str]()
    for line in script.split("\n"):
        if ends:
            ends = ends[1:] if line.strip() == ends[0] else ends
            continue
        kept.append(line)
        if not re.search(rf"(?:^|[\s/;&|]){_SHELLS}(?: -\w+)* *<<", line):
            ends = re.findall(_HERE_DOCUMENT, line)
    return "\n".join(kept)
