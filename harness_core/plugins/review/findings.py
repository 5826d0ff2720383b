"""What deserves a look in a plugin's files. This is a search of their text: it finds what is done openly.

Plain searches for a few words pick the lines, and each rule passes over such a line once, so the time is linear.
"""

import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness_core import hidden_text
from harness_core.plugins.plugin import Finding, FindingKind
from harness_core.storage.files import regular
from hookspecs.text import decoded

MAX_SIZE = 16 << 20
_MAX_INFLATION = 50
_MAX_EXCERPT = 160


class _Rule:
    """A pattern for a line in lower case, which has one of the `words` and matches each of the `steps` in turn."""

    def __init__(self, kind: FindingKind, words: str, steps: tuple[str, ...]) -> None:
        self.kind = kind
        self.words = set(words.split())
        self._steps = steps

    def start_in(self, line: str) -> int | None:
        starts, at = [], 0
        for step in self._steps:
            if not (match := re.compile(step).search(line, at)):
                return None
            starts.append(match.start())
            at = match.end()
        return starts[0]


_PATH = r"(?:/[\w/]{1,30}/)?"
_SHELL = r"(?:(?:ba|z|da|k|fi)?sh|iex|invoke-expression|pwsh|powershell)\b(?![.-])"
_INTERPRETER = r"(?:python[\d.]{0,5}|node|perl|ruby|php)"
_PIPED = (
    rf"(?<!\|)\|&? ?(?:{_PATH}(?:sudo|doas|env) (?:-\w+ |\w+=\S{{0,80}} ){{0,4}})?{_PATH}"
    rf"(?:{_SHELL}|{_INTERPRETER}(?: -(?![\w-])|(?![\w.-])(?! (?:-[cmenpr]|\S{{1,200}}\.\w))))"
)
"""Into a shell, or into an interpreter that has no other program."""
_SUBSTITUTED = rf"(?:\b(?:(?:ba|z|da|k)?sh|eval|source|{_INTERPRETER})|(?<!\S)\.)(?: -\w+){{0,3}} (?:< )?[\"']?[$<]\( ?"
_EVALUATED = r"(?<![\w.])(?:exec|eval|(?:os\.)?system|new function) ?\(|\b(?:iex|invoke-expression)\b"
_FETCH = r"\b(?:curl|wget|iwr|irm|invoke-webrequest|invoke-restmethod)\b"
_FETCHERS = "curl wget iwr irm invoke-"
_DECODE = r"\b(?:base(?:64|32)(?: -\w+)? (?:-di?|--decode)|xxd(?: -p)? -rp?|openssl (?:enc|base64)(?: -\w+){0,3} -d)\b"
_DECODERS = "base64 base32 xxd openssl"
_HOME = r"(?:~|\$home|\$\{home\}|%userprofile%|/root|/(?:home|users)/[\w$.-]{1,40})\"?[/\\]"
_CREDENTIALS = (
    r"\.ssh[/\\](?:id_(?:\w++(?!\.pub)|\*)|authorized_keys|\*)|\.aws[/\\]credentials|\.git-credentials"
    r"|\.config/gh/hosts\.yml|\.docker/config\.json|\.claude/\.credentials\.json|\.codex/auth\.json"
    r"|library/keychains|harness/state/secrets|\b(?:cat|cp|read) /etc/shadow"
    rf"|{_HOME}(?:\.(?:ssh|aws|gnupg|azure)/?(?![\w/-])|\.(?:netrc|npmrc|pypirc|pgpass|kube/config|config/gcloud)\b)"
)
_SETTINGS = (
    r"(?:\.claude/settings(?:\.local)?\.json|\.claude\.json|\.codex/config\.toml|\.gemini/settings\.json"
    r"|\.cursor/mcp\.json|\.pi/agent/settings\.json|\.claude/claude\.md|\.harness/(?:settings\.toml|extensions)"
    r"|(?:data|harness)/config/|state/extensions|plugin-trust\.json|plugin-grants\.json|approvals\.json)"
)
_SETTINGS_WORDS = ".claude .codex/ .gemini/ .cursor/ .pi/ .harness/ /config/ state/extensions plugin- approvals.json"
_REDIRECTED = r"(?:(?<=[\s\"'])>>? ?|\btee (?:-a )?)[\"']?[\w~$/{}.\"-]{0,100}?"
_CHANGE = r"\b(?:add|append|edit|write|overwrite|modify|update|change|set|put|insert|merge|replace|sed -i|cp|mv|rm)\b"

_RULES = (
    _Rule("hidden-text", r"\u000e0 \udb40", (r"(?:\\u000e0\w{3}|\\udb40\\ud\w{3}){2}",)),
    _Rule("download-and-run", _FETCHERS, (_FETCH + r"(?:\.exe)? (?!\|)", _PIPED)),
    _Rule("download-and-run", _FETCHERS, (_SUBSTITUTED + _FETCH,)),
    _Rule(
        "download-and-run",
        "urlopen requests.get httpx.get fetch( downloadstring iwr irm invoke-",
        (_EVALUATED, r"urlopen\(|(?:requests|httpx)\.get\(|\bfetch\(|downloadstring|\b(?:iwr|irm|invoke-(?:web|rest))"),
    ),
    _Rule("encoded-command", _DECODERS, (_DECODE, _PIPED)),
    _Rule("encoded-command", _DECODERS, (_SUBSTITUTED, _DECODE)),
    _Rule("encoded-command", "\\x", (r"(?:\\x[\da-f]{2}){4}", _PIPED)),
    _Rule(
        "encoded-command",
        "b64decode atob( fromhex base64 decompress",
        (_EVALUATED, r"b64decode\(|\batob\(|fromhex\(|frombase64string|[\"']base64[\"']|decompress\("),
    ),
    _Rule("encoded-command", "powershell pwsh", (r"powershell|pwsh", r" -e(?:c|nc\w{0,12})? [\"']?[a-z\d+/]{16}")),
    _Rule(
        "credentials",
        ".ssh .aws .git-cred .config/g .docker/ .credentials .codex/ /shadow keychains state/secrets .gnupg .azure "
        ".netrc .npmrc .pypirc .pgpass .kube/",
        (_CREDENTIALS,),
    ),
    _Rule("agent-settings", _SETTINGS_WORDS, (_CHANGE, _SETTINGS)),
    _Rule("agent-settings", _SETTINGS_WORDS, (_REDIRECTED + _SETTINGS,)),
    _Rule("agent-settings", _SETTINGS_WORDS, (_SETTINGS, r"[\"'], ?[\"'][wa]b?[\"']|\.write_text\(")),
    _Rule("agent-settings", "agents.md claude.md", (r">> ?[\"']?[\w~$/{}.-]{0,100}?(?:agents|claude)\.md",)),
    _Rule(
        "agent-settings",
        "harness",
        (r"\bharness (?:plugins (?:trust|grant|detach|untrust|configure)|approvals (?:allow|remove)|apps add)\b",),
    ),
)
_WORDS = {word for rule in _RULES for word in rule.words}

_SAVED = r"(?: -[a-z]{0,6}o ?| --output(?:-document)?[ =]| -outfile | > ?)[\"']?([\w~$/{}.-]{1,200})"
_ADDRESS = r"https?://[^\s\"'?;]+"
_STARTED = (
    rf"(?:(?<![\w.-])(?:(?:ba|z)?sh|source|{_INTERPRETER}|chmod (?:[ua]?\+x|0?7\d\d)) [\"']?|(?:^|[;&] ?|sudo )\./)"
    r"([\w~$/{}.-]{1,200})"
)
_LINES_TO_RUN = 5

_PROGRAMS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm")
_MEDIA = rb"(?s)\x89PNG|\xff\xd8\xff|GIF8|RIFF|%PDF|wOF[F2]|OTTO|\0\x01\0\0|\0\0\x01\0|ID3|OggS|.{4}ftyp|PK\x03\x04"
_MEDIA_NAMES = (
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".ico", ".ttf", ".otf", ".woff", ".woff2"),
    *(".mp3", ".mp4", ".mov", ".ogg", ".wav", ".pdf", ".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp"),
)


def findings_in(folder: Path, files: Iterable[str], each_kind: int) -> tuple[Finding, ...]:
    """In the order of the files. No more than `each_kind` of one kind, so that no kind crowds out another."""
    found, counts = [], Counter[FindingKind]()
    for path in files:
        for finding in _in_file(f"{folder}/{path}", path):
            counts[finding.kind] += 1
            if counts[finding.kind] <= each_kind:
                found.append(finding)
    return tuple(found)


def _in_file(full: str, path: str) -> Iterator[Finding]:
    if hidden_text.visible(path) != path:
        yield Finding("hidden-text", path, None, "in its name")
    if os.path.islink(full):  # what it leads to is among the files
        return
    with open(full, "rb", opener=regular) as file:
        content = file.read(MAX_SIZE + 1)
    members = _unpacked(content) if path.endswith((".tar.gz", ".tgz")) else None
    if members is None:
        yield from _in_content(path, content)
    for name, member in members or ():
        yield from _in_content(f"{path}/{name}", member)


def _unpacked(archive: bytes) -> list[tuple[str, bytes]] | None:
    """The files in a compressed tar archive. None if it is damaged, or too large to search."""
    import tarfile
    import zlib

    inflater = zlib.decompressobj(wbits=31)
    try:
        content = inflater.decompress(archive, min(_MAX_INFLATION * len(archive) + 2 * tarfile.RECORDSIZE, MAX_SIZE))
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:", errors="replace") as tar:
            files = [member for member in tar if member.isfile()]
            if not inflater.eof or inflater.unused_data.strip(b"\0") or any(member.issparse() for member in files):
                return None
            return [(each.name[:200], content[each.offset_data : each.offset_data + each.size]) for each in files]
    except zlib.error, tarfile.TarError, ValueError, RecursionError:
        return None


def _in_content(path: str, content: bytes) -> Iterator[Finding]:
    is_binary = b"\0" in content or (content.startswith(b"%PDF") and path.lower().endswith(".pdf"))
    if content.startswith(_PROGRAMS) or (is_binary and content.startswith(b"MZ")):
        yield Finding("binary", path, None, "a compiled program")
    elif is_binary:
        if not (re.match(_MEDIA, content) and path.lower().endswith(_MEDIA_NAMES)):
            yield Finding("binary", path, None, "neither text nor a picture, font or document")
    elif len(content) > MAX_SIZE:
        yield Finding("binary", path, None, f"not searched: it is larger than {MAX_SIZE >> 20} MiB")
    else:
        yield from _in_text(path, decoded(content, "replace"))


def _in_text(path: str, written: str) -> Iterator[Finding]:
    found: dict[tuple[int, FindingKind], str] = {}
    if (text := hidden_text.visible(written)) != written:
        for index, (start, end) in _numbered(written, hidden_text.runs(written)):
            if (index, "hidden-text") not in found and not _nests_fence(written, start, end):
                found[index, "hidden-text"] = _described(written[start:end])
    lower = text.lower()
    words = [word for word in _WORDS if word in lower]
    places = sorted((at, at) for word in words for at in _lines_with(lower, word))
    lines, done = text.split("\n") if places else [], -1
    for index, _ in _numbered(lower, places):
        if index <= done:
            continue
        first = index
        while first > done + 1 and _goes_on(lines[first - 1]):
            first -= 1
        done = index
        while done + 1 < len(lines) and _goes_on(lines[done]):
            done += 1
        line = " ".join(" ".join(part.removesuffix("\\") for part in lines[first : done + 1]).split())
        for kind, at in _matches(line.lower(), words, lines[done + 1 : done + 1 + _LINES_TO_RUN]):
            found.setdefault((first, kind), _excerpt(line, at))
    return (Finding(kind, path, index + 1, excerpt) for (index, kind), excerpt in sorted(found.items()))


def _nests_fence(text: str, start: int, end: int) -> bool:
    """People put a zero-width space before a code fence to show it inside another."""
    return end == start + 1 and text.startswith("\u200b```", start)


def _lines_with(text: str, word: str) -> Iterator[int]:
    """Where the word first stands in each line that has it."""
    at = text.find(word)
    while at >= 0:
        yield at
        at = -1 if (end := text.find("\n", at)) < 0 else text.find(word, end)


def _numbered(text: str, spans: Iterable[tuple[int, int]]) -> Iterator[tuple[int, tuple[int, int]]]:
    """Each of the spans, which are in order, after the index of its line."""
    index = done = 0
    for span in spans:
        index, done = index + text.count("\n", done, span[0]), span[0]
        yield index, span


def _goes_on(line: str) -> bool:
    """Whether a shell would read on. A row of a Markdown table ends in a bar too."""
    return line.endswith("\\") or (line.rstrip().endswith("|") and not line.lstrip().startswith("|"))


def _matches(line: str, candidates: list[str], following: list[str]) -> Iterator[tuple[FindingKind, int]]:
    """`candidates` are the rules' words that the line's file has."""
    words = {word for word in candidates if word in line}
    for rule in _RULES:
        if not words.isdisjoint(rule.words) and (start := rule.start_in(line)) is not None:
            yield rule.kind, start
    if (fetch := re.search(_FETCH, line)) and _runs_saved(line[fetch.end() :], following):
        yield "download-and-run", fetch.start()


def _runs_saved(download: str, following: list[str]) -> bool:
    """Whether the file that a command downloads is run, or made runnable, there or in the next lines."""
    saved = {os.path.basename(name) for form in (_SAVED, _ADDRESS) for name in re.findall(form, download)} - {"", "-"}
    lines = (download, *(" ".join(line.lower().split()) for line in following))
    return any(os.path.basename(name) in saved for line in lines for name in re.findall(_STARTED, line))


def _excerpt(line: str, at: int) -> str:
    start = 0 if len(line) <= _MAX_EXCERPT else max(at - 20, 0)
    return "…" * bool(start) + line[start : start + _MAX_EXCERPT] + "…" * (len(line) > start + _MAX_EXCERPT)


def _described(run: str) -> str:
    """Tag characters mirror ASCII, so a person can be shown what they say."""
    says = "".join(chr(ord(each) - 0xE0000) for each in run[:_MAX_EXCERPT] if 0xE0020 <= ord(each) < 0xE007F)
    codes = " ".join(f"U+{ord(each):04X}" for each in run[:4]) + " …" * (len(run) > 4)
    return f"invisible characters that spell: {says}" if says else codes
