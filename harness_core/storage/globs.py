"""Patterns as in `.gitignore`, safe to take from a stranger."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pathspec import GitIgnoreSpec


class IgnoreFile:
    """pathspec tries its patterns one by one, so it is asked only about the few paths that some pattern matches."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._spec = spec_of(lines, strict=False)
        for_names: list[Any] = []
        for_paths: list[Any] = []
        patterns: Iterable[Any] = self._spec.patterns
        for pattern in patterns:
            if pattern.regex:
                (for_paths if "/" in pattern.pattern.rstrip().removesuffix("/") else for_names).append(pattern.regex)
        self._matches_path = _any_of(for_paths).search
        self._matches_name = matches_name = _any_of(for_names, without="(?:.+/)?").search
        self._matches_folder = lru_cache(1)(lambda path: any(matches_name(f"{name}/") for name in path.split("/")))

    def ignores(self, path: str) -> bool | None:
        """None if it says nothing of the path. A folder's ends in a slash."""
        folder, _, name = path.removesuffix("/").rpartition("/")
        if self._matches_name(f"{name}/") or self._matches_folder(folder) or self._matches_path(path):
            return self._spec.check_file(path).include
        return None


def spec_of(lines: Iterable[str], *, strict: bool = True) -> GitIgnoreSpec:
    """A malformed line raises `ValueError`, or without `strict` is skipped, as git does."""
    patterns = []
    for line in lines:
        try:
            patterns += _patterns(line)
        except (ValueError, re.error) as error:
            if strict:
                raise ValueError(f"the pattern {line[:100]!r} is malformed") from error
    return GitIgnoreSpec(patterns, backend="simple")


def _patterns(line: str) -> list[Any]:
    found: list[Any] = list(GitIgnoreSpec.from_lines([line], backend="simple").patterns)
    if line.replace("**", "*").count("*") > 3 and found[0].regex:
        import regex  # it remembers where it has failed; `re` can backtrack for years over many stars

        found[0].regex = regex.compile(found[0].regex.pattern)
    return found


def _any_of(expressions: list[Any], without: str = "") -> Any:
    sources = (re.sub(r"\(\?P<\w+>", "(?:", one.pattern.replace(f"^{without}", "^", 1)) for one in expressions)
    source = "|".join(sources) or "^(?!)"
    if all(isinstance(one, re.Pattern) for one in expressions):
        return re.compile(source)
    import regex

    return regex.compile(source)
