"""Reading a shell command for the rules.

Bash has too many ways to run a program for a list of dangers to be complete. So the grammar here lists what is known to
be harmless, and any command outside it is opaque.
"""

import re
from collections.abc import Iterator

_PROGRAM = r"[\w@+:,./~-]++"
_WORD = r"""(?:[\w@%+=:,./*?~^-]|'[^']*+'|"[^"$`\\!]*+")++"""
_PART = rf"{_PROGRAM}(?:[ \t]++{_WORD})*+"
_COMMAND = rf"[ \t\n]*+{_PART}(?:[ \t]*+(?:&&|\|\||[|;\n])[ \t\n]*+{_PART})*+[ \t]*+;?[ \t\n]*+"

_KEYWORDS = r"if|then|elif|else|fi|for|select|while|until|do|done|case|esac|in|function|coproc|time"
_TAKE_VARIABLES = r"printf|test|read|declare|typeset|local|export|readonly|unset|let|wait|mapfile|readarray|getopts"
"""Given the name `a[$(…)]`, these run what is inside, however it is quoted."""
_RUN_OTHERS = (
    rf"{_KEYWORDS}|!|\d*[<>].*|\w+\+?=.*|sudo|doas|env|xargs|nohup|nice|ionice|timeout|stdbuf|setsid|watch|find|"
    r"command|builtin|exec|eval|trap|busybox|(?:ba|da|z|k)?sh"
)
_READ_FILES = r"cat|tac|nl|head|tail|less|more|sed|awk|[ef]?grep|rg|cut|sort|diff|od|xxd|strings|base64|cp|source|\."


def parts_of(command: str) -> list[str] | None:
    """Each program with its words, one space apart. None if the command is opaque."""
    if not re.fullmatch(_COMMAND, command):
        return None
    parts = [re.findall(_WORD, part) for part in re.findall(_PART, command)]
    return [" ".join(words) for words in parts] if all(map(_is_plain, parts)) else None


def suspects_in(command: str) -> Iterator[tuple[str, bool]]:
    """For deny rules, which may err by refusing: what looks like a part, unquoted, and whether it runs another."""
    for part in parts_of(command) or re.split(r"[;&|(){}`\n]", command.replace("\\\n", "")):
        if words := re.sub(r"""['"\\]""", "", part).split():
            program = words[0].rpartition("/")[2]
            if any(re.fullmatch(_RUN_OTHERS, name) for name in (words[0], program)):
                yield " ".join(re.sub(r"[;&|(){}`]", " ", " ".join(words)).split()), True
            yield " ".join(words), False
            yield " ".join([program, *words[1:]]), False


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
            if redirection in ("<", ">", ">>"):
                yield word, redirection != "<"
            elif (reads or writes) and not redirection:
                yield word, writes
            else:
                program = word.rpartition("/")[2]
                reads, writes = bool(re.fullmatch(_READ_FILES, program)), program == "tee"
            redirection = ""


def _is_plain(words: list[str]) -> bool:
    program, *arguments = words
    if re.fullmatch(_KEYWORDS, program) or "/../" in program:
        return False
    if re.fullmatch(_TAKE_VARIABLES, program):
        return not any(re.search(r"^-\w*v|[\[*?]", re.sub("['\"]", "", word)) for word in arguments)
    return True
