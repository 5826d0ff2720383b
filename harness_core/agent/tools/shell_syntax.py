"""Reading a shell command for the rules.

Bash has too many ways to run a program for a list of dangers to be complete. So the grammar here lists what is known to
be harmless, and any command outside it is opaque.
"""

import re
import sys
from collections.abc import Iterator

_PROGRAM = r"[\w@+:,./~-]++"
_LINE = r"""[^\n'"()`\\]*+""" if sys.platform == "darwin" else r"[^\n]*+"  # bash 3 looks into a here-document
_MESSAGE = rf""""\$\(cat << ?'EOF'\n(?:(?!EOF){_LINE}(?<!\\)\n)*+EOF\n[ \t]*+\)\""""
"""The way that models write a text of several lines, such as a commit's."""
QUOTED = rf"""'[^']*+'|"(?:[^"$`\\]|\\[^\n])*+"|{_MESSAGE}"""
_WORD = rf"(?:[\w@%+=:,./*?~^-]|{QUOTED})++"
_SETTING = (
    r"(?:(?:CI|DEBUG|TZ|TERM|COLUMNS|LANG|LC_[A-Z]+|(?:NO|FORCE)_COLOR|NODE_ENV|RUST_(?:BACKTRACE|LOG)|CGO_ENABLED|"
    r"GO(?:OS|ARCH)|PYTHON(?:UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8)|GIT_(?:AUTHOR|COMMITTER)_(?:NAME|EMAIL|DATE))="
    r"""(?:[\w@+:,.-]|'[\w@+:,. -]*+'|"[\w@+:,. -]*+")*+|(?:GIT_)?PAGER=cat|GIT_EDITOR=true)[ \t]++"""
)
"""A variable before a program that names no code for it to load."""
_REDIRECTION = r"(?:[12]?>&[12]|(?:[12&]?>>?|<)[ \t]*+/dev/null)(?=[ \t\n;|&]|\Z)"
"""One that opens no file."""
_PART = rf"(?:{_SETTING})*+{_PROGRAM}(?:[ \t]++(?:{_REDIRECTION}|{_WORD}))*+"
_COMMAND = rf"[ \t\n]*+{_PART}(?:[ \t]*+(?:&&|\|[|&]?|[;\n])[ \t\n]*+{_PART})*+[ \t]*+;?[ \t\n]*+"

_KEYWORDS = r"if|then|elif|else|fi|for|select|while|until|do|done|case|esac|in|function|coproc|time"
_TAKE_VARIABLES = r"printf|test|read|declare|typeset|local|export|readonly|unset|let|wait|mapfile|readarray|getopts"
"""Given the name `a[$(…)]`, these run what is inside, however it is quoted."""
_RUN_OTHERS = (
    rf"{_KEYWORDS}|!|\d*[<>].*|\w+\+?=.*|sudo|doas|env|xargs|nohup|nice|ionice|timeout|stdbuf|setsid|watch|find|"
    r"command|builtin|exec|eval|trap|busybox|(?:ba|da|z|k)?sh"
)
_READ_FILES = r"cat|tac|nl|head|tail|less|more|sed|awk|[ef]?grep|rg|cut|sort|diff|od|xxd|strings|base64|cp|source|\."
_MOST_SKIPPED = 24


def words_of(command: str) -> list[list[str]] | None:
    """Each program with its words as they are spelt, less harmless variables and redirections. None if it is opaque."""
    if not re.fullmatch(_COMMAND, command):
        return None
    bare = (re.sub(f"^(?:{_SETTING})*+", "", part) for part in re.findall(_PART, command))
    parts = [list(filter(None, re.findall(f"{_REDIRECTION}|({_WORD})", part))) for part in bare]
    return parts if all(map(_is_plain, parts)) else None


def parts_of(command: str) -> list[str] | None:
    """The same, with the words one space apart."""
    return None if (parts := words_of(command)) is None else [" ".join(words) for words in parts]


def suspects_in(command: str) -> Iterator[tuple[str, bool]]:
    """For deny rules, which may err by refusing: what looks like a part, unquoted, and whether it runs another."""
    if parts := parts_of(command):
        parts += re.findall(_PART, command)
    for part in parts or re.split(r"[;&|(){}`\n]", command.replace("\\\n", "")):
        if words := re.sub(r"""['"\\]""", "", part).split():
            program = words[0].rpartition("/")[2]
            if any(re.fullmatch(_RUN_OTHERS, name) for name in (words[0], program)):
                inner = re.sub(r"[;&|(){}`]", " ", " ".join(words)).split()
                yield " ".join(inner), True
                for start in range(1, min(len(inner), _MOST_SKIPPED)):
                    yield from ((each, True) for each in _past_options(inner, start))
            yield " ".join(words), False
            yield " ".join([program, *words[1:]]), False
            yield from ((each, False) for each in _past_options([program, *words[1:]], 0))


def files_in(command: str) -> Iterator[tuple[str, bool]]:
    """For deny rules: each word that may name a file which is read or written, and whether it is written."""
    command = command.replace("\0", "")
    for part in re.split(r"[;&|(){}`\n]", command.replace("\\\n", "")):
        reads = writes = False
        redirection = ""
        for token in re.findall(r"""[<>]+|(?:[^\s<>'"]|'[^']*+'|"[^"]*+")++""", part):
            word = re.sub(r"""['"\\]""", "", token)
            if token[0] in "<>":
                redirection = token
                continue
            if redirection in ("<", ">", ">>") and word != "/dev/null":
                yield word, redirection != "<"
            elif (reads or writes) and not redirection:
                yield word, writes
            else:
                program = word.rpartition("/")[2]
                reads, writes = bool(re.fullmatch(_READ_FILES, program)), program == "tee"
            redirection = ""


def _past_options(words: list[str], program: int) -> Iterator[str]:
    """`git -C . push` as `git push`. Nothing tells which options take a value, so each is read both ways."""
    for at in range(program + 1, min(len(words), _MOST_SKIPPED)):
        follows_option = at > program + 1 and words[at - 1].startswith(("-", "+"))
        if not words[at].startswith(("-", "+")):
            if at > program + 1:
                yield " ".join(words[: program + 1] + words[at:])
            if not follows_option:
                return


def _is_plain(words: list[str]) -> bool:
    program, *arguments = words
    if re.fullmatch(_KEYWORDS, program) or "/../" in program:
        return False
    if re.fullmatch(_TAKE_VARIABLES, program):
        return not any(re.search(r"^-\w*v|[\[*?]|<<", re.sub("['\"]", "", word)) for word in arguments)
    return True
