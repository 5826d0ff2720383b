"""Keeping a path one word in a shell command whose author took it to have no space."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

_TOKEN = (
    r"""(?s)(?P<shell>\b(?:(?:ba|da|z)?sh\s+(?:-\w+\s+)*-\w*c|eval)\s+)(?=["'])"""
    r"|\$\{(?P<braced>\w+)(?::?-[^{}'\"]*)?\}|\$(?P<bare>\w+)|\$\(|(?<!<)<<(?!<)|\\.|."
)
_QUOTED = r"""(?s)'[^']*'|"(?:\\.|[^"\\])*\""""


def with_places(command: str, places: Mapping[str, str]) -> str:
    """The command with each of these variables standing for one whole path, however it is quoted there.

    They must be in the shell's environment: a path that the shell could take for code is never written out.
    """
    plain = {name: path for name, path in places.items() if re.fullmatch(r"[\w/.+-]+", path)}
    command = re.sub(r"\$\{(\w+)\}", lambda use: plain.get(use[1], use[0]), command)
    return _quoted(command, {name: path for name, path in places.items() if name not in plain})


def with_places_in_script(words: Sequence[str], places: Mapping[str, str]) -> list[str]:
    """A program and its arguments, with the script treated so if they are `sh -c SCRIPT`."""
    is_shell = os.path.basename(words[0]) in ("sh", "bash", "dash", "zsh")
    return [
        _without_braces(with_places(word, places), places) if is_shell and re.fullmatch(r"-\w*c", before) else word
        for before, word in zip(("", *words), words, strict=False)
    ]


def _without_braces(script: str, places: Mapping[str, str]) -> str:
    """So that filling in the other arguments leaves these to the shell."""
    return re.sub(r"\$\{(\w+)\}", lambda use: f'${use[1]}""' if use[1] in places else use[0], script)


def _quoted(command: str, places: Mapping[str, str]) -> str:
    pieces, inside, at = [], [""], 0  # `inside` holds the quotes and brackets that are open
    while places and (token := re.compile(_TOKEN).match(command, at)):
        text, quote = token[0], inside[-1] if inside[-1] in ("'", '"') else ""
        if quote == "'" and text.startswith("\\"):
            text = "\\"
        at += len(text)
        if token["shell"] and not quote and (script := re.compile(_QUOTED).match(command, at)):
            text, at = text + _for_inner_shell(script[0], places), script.end()
        elif (token["braced"] or token["bare"]) in places:
            # Commands count on the braced form even in single quotes.
            text = {"": f'"{text}"', "'": f"'\"{text}\"'" if token["braced"] else text}.get(quote, text)
        elif not quote and (text == "<<" or (text == "#" and command[at - 2 : at - 1].strip() == "")):
            to_its_end = r"(?sm)-?\s*['\"]?(\w+).*?\n\s*\1$|[^\n]*" if text == "<<" else "[^\n]*"
            rest = re.match(to_its_end, command[at:])
            skipped = rest[0] if rest else ""  # quotes mean nothing in a here-document or a comment
            text, at = text + skipped, at + len(skipped)
        elif text == {"(": ")", "$(": ")"}.get(inside[-1], inside[-1]):
            inside.pop()
        elif text in {"": ("'", '"', "`", "$(", "("), '"': ("`", "$(")}.get(quote, ()):
            inside.append(text)
        pieces.append(text)
    return "".join(pieces) + command[at:]


def _for_inner_shell(word: str, places: Mapping[str, str]) -> str:
    """A quoted word that another shell reads as a command. That one is left to expand the paths."""
    if word[0] == "'":
        return shlex.quote(_quoted(word[1:-1], places))
    script = _quoted(re.sub(r'\\(["\\])', r"\1", word[1:-1]), places)
    script = re.sub(r'"|\\(?![$`])', r"\\\g<0>", script)
    return '"' + re.sub(rf"(?<!\\)\$(?=\{{?(?:{'|'.join(places)})\b)", r"\\$", script) + '"'
