"""Text in any script as the terms that are indexed and looked up. No term holds ASCII punctuation or a space."""

import re
import unicodedata
from collections.abc import Callable
from datetime import date
from functools import cache, lru_cache

from Stemmer import Stemmer

STOP_WORDS = frozenset(
    """
    a about above after again against all also am an and any are aren as at be because been before being below between
    both but by can could couldn d did didn do does doesn doing don done down during each either ever for from further
    had hadn has hasn have haven having he her here hers herself him himself his how i if in into is isn it its itself
    just ll m me might more most much must my myself no nor not of off on once only or other our ours ourselves out over
    own re s same shall she should shouldn so some such t than that the their theirs them themselves then there these
    they this those through to too under until up us ve very was wasn we were weren what when where whether which while
    who whom whose why will with would wouldn you your yours yourself yourselves
    """.split()  # noqa: SIM905
)

_IRREGULAR = """
    beat:beaten become:became begin:began,begun bend:bent bite:bitten blow:blew,blown break:broke,broken bring:brought
    build:built burn:burnt buy:bought catch:caught child:children choose:chose,chosen come:came deal:dealt dig:dug
    draw:drew,drawn dream:dreamt drink:drank,drunk drive:drove,driven eat:ate,eaten fall:fell,fallen feed:fed feel:felt
    fight:fought find:found fly:flew,flown foot:feet forget:forgot,forgotten forgive:forgave,forgiven
    freeze:froze,frozen get:got,gotten give:gave,given go:went,gone,goes grow:grew,grown hang:hung hear:heard
    hide:hid,hidden hold:held index:indices keep:kept know:knew,known lead:led learn:learnt lend:lent lose:lost
    make:made man:men mean:meant meet:met mouse:mice overcome:overcame pay:paid person:people rewrite:rewrote,rewritten
    ride:rode,ridden rise:risen run:ran say:said see:saw,seen seek:sought sell:sold send:sent shake:shook,shaken
    shoot:shot show:shown sing:sang,sung sink:sank,sunk sit:sat sleep:slept speak:spoke,spoken spend:spent stand:stood
    steal:stole,stolen stick:stuck strike:struck swim:swam,swum take:took,taken teach:taught tear:tore,torn tell:told
    think:thought throw:threw,thrown tooth:teeth understand:understood wake:woke,woken wear:wore,worn wife:wives
    win:won woman:women write:wrote,written
"""

BASE_FORMS = {
    form: entry.partition(":")[0] for entry in _IRREGULAR.split() for form in entry.partition(":")[2].split(",")
}

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905

_TOOLS = {
    "install package dependency": "uv pip pipx pipenv poetry conda mamba pdm npm pnpm yarn bun cargo bundler composer "
    "maven gradle nuget brew homebrew apt dnf pacman nix",
    "venv virtualenv": "uv pipenv poetry conda mamba pdm",
    "test": "pytest unittest tox nox jest vitest mocha playwright cypress rspec junit phpunit",
    "lint format": "ruff flake8 pylint isort eslint prettier biome clippy rustfmt gofmt rubocop shellcheck",
    "typecheck annotation": "mypy pyright tsc",
    "commit merge branch": "git rebase squash jj mercurial",
    "build compile": "cmake bazel meson makefile maven gradle webpack vite esbuild",
    "container": "docker podman kubernetes k8s",
    "deploy": "kubernetes k8s helm terraform ansible heroku vercel netlify",
    "database sql": "postgres postgresql mysql mariadb sqlite duckdb",
    "migration": "alembic flyway liquibase",
    "editor": "vim neovim emacs vscode",
    "shell": "bash zsh powershell",
    "indent": "tabs",
}
"""What tools are for, so that "I use uv" is found by "install". A small model would think of sunlight."""

_FRAMING = "user person prefers preference likes wants says named called uses fact note remember since currently"
_MAX_WORD = 64

_UNSPACED = r"[[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&[\p{L}\p{M}]]"
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:\+\+|#\B)?")
# Accents, Hebrew and Arabic vowel points and invisible characters are often left out. An Indic vowel sign never is.
_OPTIONAL = "\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u0670\xad\u200c-\u200f\ufe00-\ufe0f"
_PLAIN = {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "ð": "d", "þ": "th"}
_FOLDED = f"[{_OPTIONAL}{''.join(_PLAIN)}]"
_LANGUAGES = {"LATIN": "english", "CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
_ISO_DATE = r"\b(\d{4})-(0[1-9]|1[0-2])(?:-(\d\d))?\b"


def folded(text: str) -> str:
    """The text without case or accents."""
    if text.isascii():
        return text.lower()
    text = re.sub(_FOLDED, lambda found: _PLAIN.get(found[0], ""), unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", text)


def words(text: str) -> list[str]:
    """The words, without case or accents. A script that has no spaces gives each character, and each pair of them."""
    if not (text := folded(text)).isascii():
        text = re.sub("[\u2010-\u2027]", " ", text)  # dashes and curly quotes, which English has too
    if text.isascii():
        return _ASCII_WORD.findall(text)
    found = []
    for unspaced, word in _any_script()(text):
        found += [unspaced[n // 2 : (n + 1) // 2 + 1] for n in range(2 * len(unspaced) - 1)] if unspaced else [word]
    return found


@cache
def _any_script() -> Callable[[str], list[tuple[str, str]]]:
    import regex  # loading it takes longer than all the rest of recalling facts for a prompt

    word = rf"({_UNSPACED}+)|([[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]+(?:\+\+|#\B)?|\p{{So}})"
    return regex.compile(word, regex.V1).findall


def phrase(text: str) -> str:
    """The words alone, so that `phrase(a) in phrase(b)` says whether `b` quotes `a`."""
    return f" {' '.join(words(text))} "


def terms(text: str) -> list[str]:
    return list(map(_stem, words(text)))


def term_set(text: str) -> set[str]:
    """The same as `set(terms(text))`. On a long text it is several times faster, since ASCII is quicker to split."""
    tokens = set(text.split())
    in_ascii = set(filter(str.isascii, tokens))
    return {*terms(" ".join(in_ascii)), *terms(" ".join(tokens - in_ascii))}


def key_terms(text: str) -> list[str]:
    """The terms that carry a text's meaning."""
    return [_stem(word) for word in words(text) if word not in STOP_WORDS]


def claimed_terms(text: str) -> set[str]:
    """The key terms, but for those that turn "I take tea" into a fact about someone without adding to it."""
    return set(key_terms(text)) - _framing(text.isascii())


@cache
def _framing(english: bool) -> set[str]:
    return set(terms(_FRAMING if english else f"{_FRAMING} 用户 ユーザーは 사용자는"))


def query_terms(query: str) -> list[str]:
    """The key terms, or all of them if there are none. A date in digits is looked up in words too."""
    found = re.findall(_ISO_DATE, query) if "-0" in query or "-1" in query else []  # the pattern is slow to compile
    dates = [f"{int(day) if day else ''} {MONTHS[int(month) - 1]}" for _, month, day in found]
    return key_terms(" ".join([query, *dates])) or terms(query)


def topics_of(text: str) -> list[str]:
    said = set(words(text))
    return [topic for topic, tools in _TOOLS.items() if not said.isdisjoint(tools.split())]


def date_in_words(day: date) -> str:
    return f"{WEEKDAYS[day.weekday()]} {day.day} {MONTHS[day.month - 1]} {day.year}"


@lru_cache(1 << 16)
def _stem(word: str) -> str:
    word = word[:_MAX_WORD].replace("++", "plusplus").replace("#", "sharp")
    if word.endswith(("st", "nd", "rd", "th")) and word[:-2].isdecimal():
        return word[:-2]
    language = _LANGUAGES.get(unicodedata.name(word[0], "").partition(" ")[0])
    # A stemmer has state, so threads cannot share one.
    stem: str = Stemmer(language, 0).stemWord(BASE_FORMS.get(word, word)) if language else word
    return stem or word
