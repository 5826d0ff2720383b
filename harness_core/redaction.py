"""Taking secrets out of text."""

import re
import threading
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

MIN_LENGTH = 4
"""A shorter value would be found in most texts."""

_PLACEHOLDER = r"(sk-)?(not?[-_ ]?(key[-_ ]?)?(needed|required|used)|lm-studio|placeholder|anything|whatever)"
"""What people give as the key of a server that wants none. A text may hold these words for other reasons."""

_CREDENTIAL = r"key|token|secret|passw|credential|auth(?!or(?!i[sz]))|cookie|[-_]pa(t|ss)$|_pwd$|dsn|database_ur"
_SPECIAL = " !\"$&'()*,;<>?[\\]^`{|}"
_QUOTES = ('"', "&quot;", "&#34;")
_APOSTROPHES = ("'", "&apos;", "&#39;", "&#039;", "&#x27;")
_LOOKS_SECRET = (
    r"""(?i)(://[^/\s:@]*:)[^/\s]+(?=@)"""
    r"""|(\bbearer |(?:key|token|secret|passw(?:or)?d|pwd)["']? ?[=:] ?)(?:"[^"]*"|'[^']*'|[^\s&;]+)"""
)
_USER_IN_URL = r"""(?:(?<=://)(?=[^/\s"@]*:)|(?i:(?<=http://)|(?<=https://)))[^/\s"]*(?:"(?![,:\]}])[^/\s"]*)*@"""
"""It does not reach past the end of a JSON string."""
_ENCODED = r"[A-Za-z0-9+/=_-]{8,}"
_MIN_KEY = 8
_MIN_PIECE = 8
_MIN_LINE = 16
_MIN_WRAPPED = 60
_TOKENS_KEPT = 64


class Redactor:
    """Replaces secrets, in the forms that programs commonly print, with `[redacted NAME]`.

    A session has one. Whatever hands out a secret adds it here first: a plugin's settings, an account, an app's
    sign-in, the broker. Redact a text before cutting it, since half a secret is not recognised.
    """

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._tokens: deque[str] = deque(maxlen=_TOKENS_KEPT)
        self._lock = threading.Lock()
        self._known: dict[str, str] = {}
        """Each form's name. It is replaced and never changed, so that reading takes no lock."""

    @property
    def version(self) -> object:
        """It is another object once a secret has been added. Until then, a text is redacted as it was."""
        return self._known

    def add(self, name: str, value: str | None) -> None:
        if value and len(value.strip()) >= MIN_LENGTH and value not in self._names:
            with self._lock:
                self._names = dict.fromkeys(_forms(value), name) | self._names
                self._update()

    def add_key(self, key: str | None, name: str = "key") -> None:
        """Add what may be only a placeholder, such as an account's key."""
        if key and len(key) >= _MIN_KEY and not re.fullmatch(_PLACEHOLDER, key.lower()):
            self.add(name, key)

    def add_environment(self, variables: Mapping[str, str]) -> None:
        """Add the variables whose names suggest a credential."""
        for name, value in variables.items():
            if names_credential(name):
                self.add_key(value, name)

    def add_token(self, token: str) -> None:
        """There may be a new token for every request, so only the latest are remembered."""
        with self._lock:
            if len(token) >= MIN_LENGTH and token not in self._tokens:
                self._tokens.append(token)
                self._update()

    def text(self, text: str) -> str:
        if not (names := self._known):
            return text
        pattern = _pattern(names, text)
        return pattern.sub(lambda match: _mark(names, match[0]), text) if pattern else text

    def so_far(self, text: str) -> tuple[str, str]:
        """Of a text that is still growing: what is settled, redacted, and the rest, to give again with what follows."""
        names = self._known
        cut = min((_start_of_unfinished(form, text) for form in names), default=len(text))
        if pattern := _pattern(names, text):
            cut = min(cut, next((match.start() for match in pattern.finditer(text) if match.end() > cut), cut))
        return self.text(text[:cut]), text[cut:]

    def json(self, value: Any) -> Any:
        """A copy of JSON data, with each text in it redacted."""
        if isinstance(value, dict):
            return {self.json(key): self.json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _update(self) -> None:
        self._known = dict.fromkeys(self._tokens, "token") | self._names


def _pattern(forms: Iterable[str], text: str) -> re.Pattern[str] | None:
    """Matches the forms that a text holds, even across line breaks, since `base64` and `xxd` wrap their output."""
    unwrapped = _unwrapped(text)

    def source(form: str) -> str:
        """Allowing for line breaks makes a pattern ten times slower to compile, so it is done only where needed."""
        is_wrapped = re.fullmatch(_ENCODED, form) and unwrapped.count(form) != text.count(form)
        return r"[\r\n]*".join(map(re.escape, form)) if is_wrapped else re.escape(form)

    found = [form for form in forms if len(form) <= len(text) and _unwrapped(form) in unwrapped]
    return re.compile("|".join(map(source, sorted(found, key=len, reverse=True)))) if found else None


def _mark(names: Mapping[str, str], found: str) -> str:
    return f"[redacted {names.get(found) or names[_unwrapped(found)]}]"


def _unwrapped(text: str) -> str:
    return text.replace("\r", "").replace("\n", "")


def _start_of_unfinished(form: str, text: str) -> int:
    """Where the longest end of the text starts that more text could make into `form`."""
    at = max(len(text) - 2 * len(form), -1)  # with room for line breaks
    while (at := text.find(form[0], at + 1)) >= 0:
        if text[at + 1 : at + 2] not in f"{form[1]}\r\n":  # most places fail here, before any text is copied
            continue
        if form.startswith(text[at:]) or (form.startswith(_unwrapped(text[at:])) and not _ends_a_short_line(text)):
            return at
    return len(text)


def _ends_a_short_line(text: str) -> bool:
    """Whether the text ends with a line that no encoder wrapped, so that no secret can go on in the next."""
    return text.endswith("\n") and not re.fullmatch(_ENCODED, text.rstrip("\r\n")[-_MIN_WRAPPED:])


def without_credentials(text: str) -> str:
    """The text without the user and the password of any URL in it. A user alone stays, unless it may be a token."""
    return re.sub(_USER_IN_URL, "", text) if "@" in text else text


def safe_to_record(error: BaseException) -> str:
    """An application's exception in words. No redactor knows its secrets, so what looks like one is left out."""
    return re.sub(_LOOKS_SECRET, r"\1\2[redacted]", f"{type(error).__name__}: {error}")


def names_credential(name: str) -> bool:
    """Whether the name of a variable or a header suggests that its value is a secret."""
    return bool(re.search(_CREDENTIAL, name.lower()))


def _forms(value: str) -> Iterator[str]:
    yield value
    value = value.strip()
    raw = value.encode(errors="replace")
    yield from (value, " ".join(value.split()))  # as `echo $NAME` prints it
    if repr(raw)[2:-1] != value or '"' in value:  # few secrets have anything to escape
        from json import dumps

        yield from (repr(value)[1:-1], repr(raw)[2:-1], dumps(value)[1:-1], dumps(value, ensure_ascii=False)[1:-1])
    if not set(value).isdisjoint(_SPECIAL):  # as bash prints it under `set -x`, and for `export` and `printf %q`
        yield value.replace("'", r"'\''")
        yield from (value.translate({ord(char): f"\\{char}" for char in chars}) for chars in ('"$`\\', _SPECIAL))
        markup = value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")  # as in HTML and XML
        yield from (markup.replace('"', one).replace("'", other) for one in _QUOTES for other in _APOSTROPHES)
        yield value.translate({ord(char): f"\\u{ord(char):04x}" for char in "&<>"})  # Go's JSON
    yield value.replace("/", r"\/")  # PHP's
    yield from (quote(raw), quote(raw, safe=""), quote_plus(raw), raw.hex(), raw.hex().upper())
    yield quote(raw, safe="!#$%&'()*+,/:;=?@[]~")  # as an HTTP client writes a URL that it was given whole
    # `read` and `grep` put something before each line of a key.
    yield from (line.strip() for line in value.splitlines() if len(line.strip()) >= _MIN_LINE)
    for piece in _in_base64(raw):
        if len(piece) >= _MIN_PIECE:
            yield from (piece, piece.replace("+", "-").replace("/", "_"))


def _in_base64(raw: bytes) -> Iterator[str]:
    """As `printf` and `echo` give it to `base64`, and inside longer data, at each of three places in a group."""
    yield from (b64encode(raw + end).decode() for end in (b"", b"\n"))
    for before in range(3):  # a letter is 6 bits, and one that is shared with a neighbour cannot be known
        yield b64encode(bytes(before) + raw).decode()[(8 * before + 5) // 6 : 8 * (before + len(raw)) // 6]
