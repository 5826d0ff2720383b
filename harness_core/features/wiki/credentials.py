"""Telling what looks like a password or a key, by its shape or by the words round it.

The redactor knows the secrets that the harness was given. These are guesses, about those that somebody typed.
"""

import re
from collections.abc import Iterator

from harness_core.search.terms import words

_NAMES = frozenset(
    """
    password passwords passwd passphrase passcode pwd pw pin cvv secret token credential credentials login bearer key
    apikey accesskey passwort passe contrasena пароль 密码 パス
    """.split()  # noqa: SIM905
)
_PHRASES = ("pass:", "pass=", "recovery ", "backup code", "door code", "alarm code", "seed phrase", "card number")
_SHAPES = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[\s\S]*",
    r"\b(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|pypi-|AIza|eyJ)(?=[\w.-]{0,99}[A-Z\d])[\w.-]{10,}",
    r"\bA[KS]IA[A-Z\d]{16}\b",
    r"(?<=://)[^\s/:@]{0,200}:[^\s/@]{1,200}(?=@)",
    r"(?<![A-Za-z\d])(?=(?:[A-Za-z]{0,12}\d){3})(?=[a-z\d]{0,40}[A-Z])(?=[A-Z\d]{0,40}[a-z])[A-Za-z\d]{20,}",
)
_SHORTEST = 12
"""Characters with no space that all of those shapes have, but for the first."""
_STATED = (
    r"(?i)(?<![a-z])(?:pass(?:word|wd|wort|phrase|code)?|pwd?|pin|secret|(?:api|access|auth|private)[ _-]?(?:key|token)"
    r"|(?:recovery|seed) phrase|mot de passe|contraseña|пароль|密码|パスワード)"
    r"(?: (?:for|to|of|on|at)(?: [^\s:=]{1,40}){1,5}?)?"
    r"(?:(?: is| was| has been)? (?:set|reset|changed|updated) to "
    r"| (?:is|was|ist|est|es|(?:will|should) be)(?: now)?:? |['\u2019]s |[\"']? ?[:=是は] ?)"
    r"(?!(?:in|on|at|under|inside|an?|the|not|never|always|only|set|kept|read|sent|\w+ed|\w+ing) |\$[A-Z{])"
    r"(?!(?:required|expired|optional|wrong|invalid)\b)(?P<value>\S[^\n,;]{2,199}?)(?=[.,;]?(?:$|\n)|[.,;] | and )"
)
"""Any value counts where a text says that it is the password, unless it goes on as a sentence about one would."""
_CHANGED = r"(?i)\b(?:set|reset|changed|updated) (?:\S{1,40} ){1,3}?pass(?:word|phrase|code) to (?P<value>\S{3,})"
_TERMS = r"(?i:1password|(?:ed|x)25519|(?:sha|rsa|aes|[hre]s)-?\d+|oauth2|argon2(?:id)?|pbkdf2|base64|python3[.\d]*)"
_CODE = rf"(?<![\w/.$-])(?!{_TERMS}[.,]?(?!\S))" + r"(?=[^\s/]{0,99}\d)(?=[^\s/]{0,99}[A-Za-z])[^\s/=:,]{6,}"
_BASE64 = r"(?<![\w/+.-])(?!/)(?=[a-z\d/+]{0,9}[A-Z])(?=[A-Za-z/+]{0,39}\d)[A-Za-z\d/+]{40,}"
_DIGITS = r"(?i)\b(?:pin|cvv|passcode|password|code|card number)\b[^\d.\n]{0,30}(?P<value>\d{3,}(?:[ -]\d{3,})*)"
_REACH = 40
"""Characters from a word such as "token", within which a word of letters and digits is taken for one."""


def has_credential(text: str) -> bool:
    return any(_spans(text))


def may_have_credential(text: str) -> bool:
    """Whether it has a credential or a code, such as a locker's. A code is saved, but never recalled unasked."""
    lower = text.lower()
    return has_credential(text) or any(
        name in lower and re.search(rf"{name}(?: is|:) \S{{0,40}}\d", lower) for name in ("code", "combination")
    )


def speaks_of_credential(text: str) -> bool:
    """The loosest test, for where a false alarm costs nothing."""
    return may_have_credential(text) or _names_one(text)


def without_credentials(text: str) -> str:
    pieces, done = [], 0
    for start, end in sorted(_spans(text)):
        if start >= done:
            pieces += [text[done:start], "[redacted]"]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _names_one(text: str) -> bool:
    return not _NAMES.isdisjoint(words(text)) or any(phrase in text.lower() for phrase in _PHRASES)


def _is_plain(word: str) -> bool:
    return word.strip(".,;:!?()").isalpha() and word[1:].islower()


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the credentials are. Compiling the patterns would slow a prompt, so each has a quick test before it."""
    if "-----" in text or any(len(word) >= _SHORTEST and not _is_plain(word) for word in text.split()):
        yield from (found.span() for found in re.finditer("|".join(_SHAPES), text))
    if _names_one(text):
        for pattern in (_STATED, _CHANGED, _DIGITS):
            yield from (found.span("value") for found in re.finditer(pattern, text))
        for found in re.finditer(f"{_BASE64}|{_CODE}", text):
            if _names_one(text[max(found.start() - _REACH, 0) : found.end() + _REACH]):
                yield found.span()
