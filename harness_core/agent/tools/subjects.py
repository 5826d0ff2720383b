"""What the pattern of a rule is matched on. An allow rule is read narrowly, and a deny rule widely."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import starmap
from urllib.parse import unquote

import msgspec

from harness_core.agent.tools.rules import Rule, exactly, host_matches, matcher, matches
from harness_core.host.guarded_files import resolve
from harness_core.network import Destination, is_private_name, plain_host
from harness_core.storage.roots import inside
from harness_core.worker.letter_case import folded
from harness_core.worker.registration import ToolInfo
from hookspecs import ToolCall

type _Anchors = frozenset[tuple[str, str]]
"""Each is a folder, and a `.gitignore` line that holds from there."""


class Subject:
    """A plain text."""

    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def opaque(self) -> bool:
        """Whether a deny rule could apply to it without matching."""
        return False

    def allowed_by(self, rules: Sequence[Rule]) -> bool:
        """Whether these rules, which all have patterns, cover it between them."""
        return self.is_allowed_by([pattern for rule in rules for pattern in _readings(rule)])

    def denied_by(self, rule: Rule) -> bool:
        return any(map(self.is_denied_by, _readings(rule)))

    def is_allowed_by(self, patterns: Sequence[str]) -> bool:
        return any(matches(self.text, pattern) for pattern in patterns)

    def is_denied_by(self, pattern: str) -> bool:
        return _any_matches(_forms(self.text), pattern)


class Unknown(Subject):
    @property
    def opaque(self) -> bool:
        return True

    def is_allowed_by(self, patterns: Sequence[str]) -> bool:
        return False


class Address(Subject):
    """A URL. A `network` rule or `domain:HOST` is matched on its host, and any other pattern on the whole."""

    def __init__(self, url: str) -> None:
        from urllib3.util import parse_url  # the parser that the request will use

        self.text, self.host, self._forms = url, None, {url}
        self._destination = Destination("", 0, is_private=True)
        try:
            parts = parse_url(url.strip())
        except ValueError:
            return
        if parts.host:
            self.host, name = parts.host, plain_host(parts.host)
            default = 443 if parts.scheme == "https" else 80
            self._destination = Destination(name, parts.port or default, is_private_name(name))
            port = None if (parts.scheme, parts.port) in (("http", 80), ("https", 443)) else parts.port
            plain = parts._replace(auth=None, host=parts.host.rstrip("."), port=port, fragment=None)
            self._forms |= {unquote(plain._replace(path=path).url) for path in (parts.path or "/", parts.path)}

    def allowed_by(self, rules: Sequence[Rule]) -> bool:
        by_host = any(host.allows(self._destination) for rule in rules if (host := rule.host))
        return by_host or super().allowed_by([rule for rule in rules if not rule.host])

    def denied_by(self, rule: Rule) -> bool:
        return host.denies(self._destination) if (host := rule.host) else super().denied_by(rule)

    def is_allowed_by(self, patterns: Sequence[str]) -> bool:
        return any(self._has_host(pattern) or matches(self.text, pattern) for pattern in patterns)

    def is_denied_by(self, pattern: str) -> bool:
        return self._has_host(pattern) or _any_matches(_forms(*self._forms), pattern)

    def _has_host(self, pattern: str) -> bool:
        field, _, host = pattern.partition(":")
        return self.host is not None and field.strip() == "domain" and host_matches(self.host, host)


class PathSubject(Subject):
    """Where a path leads. A relative pattern allows only what is in the working folder."""

    def __init__(self, path: str, cwd: str) -> None:
        self.text = resolve(path, cwd)
        self.relative = (self.text[len(cwd.rstrip("/")) + 1 :] or ".") if inside(self.text, cwd) else None
        self._spelt = os.path.normpath(os.path.join(cwd, os.path.expanduser(path)))
        self._cwd = cwd
        self._end = "/" if os.path.isdir(self.text) else ""

    def allowed_by(self, rules: Sequence[Rule]) -> bool:
        return any(map(self._is_opened_by, rules))

    def denied_by(self, rule: Rule) -> bool:
        return self.is_closed_by(closed_by(rule, self._cwd))

    def is_closed_by(self, closes: PathTest) -> bool:
        return any(closes(path.rstrip("/") + self._end) for path in {self.text, self._spelt})

    def _is_opened_by(self, rule: Rule) -> bool:
        assert rule.pattern
        if rule.in_claude_form:
            return _gitignore(*_anchored(rule.pattern, self._cwd, deny=False))(self.text + self._end)
        name = self.text if os.path.isabs(pattern := _tidy(rule.pattern)) else self.relative
        return name is not None and matches(name, pattern)


class ShellCommand(Subject):
    """Allowed when each of its parts is, or by a pattern that spells out all of it."""

    def __init__(self, command: str) -> None:
        self.text = command.strip(" \t\n") if "\\" not in command else command

    @property
    def opaque(self) -> bool:
        return self._parts is None

    @cached_property
    def _parts(self) -> list[str] | None:
        from harness_core.agent.tools.shell_syntax import parts_of

        return parts_of(self.text)

    def is_allowed_by(self, patterns: Sequence[str]) -> bool:
        if exactly(self.text) in patterns:
            return True
        return self._parts is not None and all(Subject(part).is_allowed_by(patterns) for part in self._parts)

    def denied_by(self, rule: Rule) -> bool:
        """`bash(git push)` denies it with arguments too. In Claude Code's form it means that exact command."""
        return super().denied_by(rule) or (not rule.in_claude_form and self.is_denied_by(f"{rule.pattern} *"))

    def is_denied_by(self, pattern: str) -> bool:
        written, plain, wrapped = self._suspects
        tidy = " ".join(pattern.split())
        within = (f"* {tidy} *", f"*/{tidy} *", f"* {tidy}", f"*/{tidy}")
        tests = ((written, pattern), (plain, tidy), *((wrapped, each) for each in within))
        return any(starmap(_any_matches, tests))

    @cached_property
    def _suspects(self) -> tuple[set[str], set[str], set[str]]:
        """The command and its parts as written, the commands in it, and those of them that run others."""
        from harness_core.agent.tools.shell_syntax import suspects_in

        found = set(suspects_in(self.text))
        plain, wrapped = (_forms(*(text for text, wraps in found if wraps is kind)) for kind in (False, True))
        return _forms(self.text, *(self._parts or ())), plain, wrapped


def subject_of(info: ToolInfo, call: ToolCall, cwd: str) -> Subject:
    value = call.args.get(info.subject or "")
    if info.effect == "read":
        value = value or "."
    if not isinstance(value, str | int) or "\0" in str(value):
        return Unknown("")
    if info.effect in ("read", "write"):
        return PathSubject(str(value), cwd)
    return text_subject(info, str(value))


def text_subject(info: ToolInfo, text: str) -> Subject:
    if info.effect == "execute":
        return ShellCommand(text)
    return Address(text) if re.match(r"(?i)\s*https?://", text) else Subject(text)


class PathTest(msgspec.Struct, frozen=True):
    """Whether a deny rule closes an absolute path. A folder's ends in a slash.

    The pattern is read as in `.gitignore`. It is also read as plain text, except where a rule in Claude Code's form
    has a meaning of its own: for a relative pattern, inside the working folder.
    """

    plain: str
    anchors: _Anchors
    top: str
    in_claude_form: bool
    words: frozenset[str]
    """A path that it closes has one of these, once `folded`. Nearly every file of a large tree has none."""

    def __call__(self, path: str) -> bool:
        path = folded(path)
        if not any(map(path.__contains__, self.words)):
            return False
        if any(_gitignore(folder, line)(path) for folder, line in self.anchors):
            return True
        is_inside = path.startswith(self.top)
        if self.in_claude_form and is_inside and not os.path.isabs(self.plain):
            return False
        relative = path[len(self.top) :] if is_inside else os.path.relpath(path or "/", self.top)
        return any(matches(name.rstrip("/") + end, self.plain) for name in (path, relative or ".") for end in ("", "/"))

    def reaches_into(self, folder: str) -> bool:
        """Whether it may close anything below a folder. `./.env` and `./secrets/**` leave most of a tree alone."""
        folder = folded(folder)
        if not (self.in_claude_form and folder.startswith(self.top)) or os.path.isabs(self.plain) or self(folder):
            return True
        anchors = [(start.rstrip("/") + "/", "/" in line.strip("/") or "**" in line) for start, line in self.anchors]
        return any(start.startswith(folder) or (is_deep and folder.startswith(start)) for start, is_deep in anchors)


def closed_by(rule: Rule, cwd: str) -> PathTest:
    """Links among the rule's own folders are followed as they now are."""
    plain, anchors = _read_as_paths(rule, cwd, os.path.expanduser("~"))
    followed = anchors | {(os.path.realpath(folder), rest) for folder, rest in anchors}
    return _test_for(plain, followed, cwd, rule.in_claude_form)


@lru_cache(1024)
def _read_as_paths(rule: Rule, cwd: str, home: str) -> tuple[str, _Anchors]:
    """A deny rule's pattern as plain text, and as `.gitignore` lines. `home` only keys the cache."""
    assert rule.pattern
    pattern = rule.pattern.strip()
    starts = {rule.folder or cwd} if pattern.startswith("/") else {rule.folder or cwd, cwd}
    anchors = {_anchored(pattern, start, deny=True) for start in starts}
    if os.path.isabs(plain := _tidy(pattern)):
        anchors.add(_anchored(f"/{plain}", cwd, deny=True))
    return folded(plain), frozenset(anchors)


@lru_cache(1024)
def _test_for(plain: str, anchors: _Anchors, cwd: str, in_claude_form: bool) -> PathTest:
    lowered = frozenset((folded(folder), folded(line)) for folder, line in anchors)
    words = frozenset(map(_last_word, (plain, *map("/".join, lowered))))
    return PathTest(plain, lowered, folded(cwd.rstrip("/")) + "/", in_claude_form, words)


def _last_word(pattern: str) -> str:
    """Text that every path has which matches the pattern. It is empty where brackets or escapes leave a doubt."""
    return "" if re.search(r"[\[\\]", pattern) else "".join(re.findall(r"\.?\w+", pattern)[-1:])


def _anchored(pattern: str, cwd: str, *, deny: bool) -> tuple[str, str]:
    """The folder that a path pattern starts in, and the `.gitignore` line that it is from there."""
    if deny and re.fullmatch(r"[^/~.*][^/]*/\*\*|\.[^/.][^/]*/\*\*", pattern):  # `secrets/**`, at any depth
        return cwd, f"**/{pattern}"
    starts = (("//", "/"), ("~/", os.path.expanduser("~")), ("/", cwd), ("./", cwd), ("", cwd))
    start, folder = next((start, folder) for start, folder in starts if pattern.startswith(start))
    rest = pattern.removeprefix(start)
    if not start and "/" not in rest.rstrip("/"):
        return cwd, f"**/{rest}"
    # The plain folders at its start join the anchor, so that `..` is understood and a link among them can be followed.
    *folders, last = rest.rstrip("/").split("/")
    while folders and not re.search(r"[*?\[\\]", folders[0]):
        folder = os.path.normpath(os.path.join(folder, folders.pop(0)))
    return folder, "/".join(["", *folders, last or "**"]) + "/" * (rest.endswith("/") and bool(last))


@lru_cache(1024)
def _gitignore(folder: str, line: str) -> Callable[[str], bool]:
    """The test of an absolute path against one `.gitignore` line in a folder. `name/**` includes `name` itself."""
    top = folder.rstrip("/") + "/"
    if line == "/**":
        return lambda path: path.startswith(top)
    if re.fullmatch(r"/[\w.-]+", line):  # importing pathspec takes as long as four calls
        return lambda path: f"{path}/".startswith(f"{top}{line[1:]}/")
    from harness_core.storage.globs import spec_of

    spec = spec_of([line, line[:-2]] if line.endswith("/**") else [line], strict=False)
    return lambda path: path.startswith(top) and path != top and spec.match_file(path[len(top) :])


def _forms(*texts: str) -> set[str]:
    """A tool may overlook the space round a name, or a slash before it, so a deny rule does too."""
    return {form for text in map(folded, texts) for form in (text, text.strip().removeprefix("/"))}


def _any_matches(forms: set[str], pattern: str) -> bool:
    return bool(forms) and any(map(matcher(folded(pattern.strip())), forms))


def _readings(rule: Rule) -> Iterator[str]:
    """`rm:*` is another way to write `rm *`."""
    assert rule.pattern
    if rule.pattern.endswith(":*") and rule.pattern != "domain:*":
        yield f"{rule.pattern[:-2]} *"
        if rule.tool == "Bash":
            return
    yield rule.pattern


def _tidy(pattern: str) -> str:
    return re.sub("^//", "/", os.path.expanduser(pattern).removeprefix("./"))
