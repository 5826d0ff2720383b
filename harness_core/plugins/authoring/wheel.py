"""Which files a project's wheel would hold, going by its build backend's settings. A build would run its code."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from harness_core.errors import PluginError
from harness_core.storage.frontmatter import read_text
from harness_core.storage.globs import spec_of
from harness_core.storage.text import read_toml
from harness_core.storage.walk import repository_of, walk

Remedy = Callable[[str], str | None]
"""Given a file's path, how to get it into the wheel; None if it is there."""


class Project:
    """A project's build settings. `package` is the path of the plugin's top-level package or module."""

    def __init__(self, folder: Path, package: str) -> None:
        self._folder = folder
        self._package = package
        self._table = read_toml(folder / "pyproject.toml", dict[str, Any], PluginError, "pyproject.toml")
        self.backend = str(self._get("build-system", "build-backend") or "setuptools")
        module = re.sub(r"\W", "_", str(self._get("project", "name")).lower())
        self._is_named_alike = posixpath.basename(package).lower() == module

    def remedy(self) -> Remedy | None:
        """None if what the backend does cannot be told from its settings."""
        if self.backend.startswith("setuptools"):
            has_more = any((self._folder / name).exists() for name in ("setup.py", "setup.cfg"))
            return None if has_more else self._setuptools
        backends = {"hatchling": self._hatchling, "flit_core": self._flit, "uv_build": self._uv, "poetry": self._poetry}
        return backends.get(self.backend.partition(".")[0])

    def _hatchling(self, path: str) -> str | None:
        table = "[tool.hatch.build.targets.wheel]"
        options = {
            **(self._get("tool", "hatch", "build") or {}),
            **(self._get("tool", "hatch", "build", "targets", "wheel") or {}),
        }
        if _below(path, options.get("force-include", ())) or _matches(path, options.get("artifacts", ())):
            return None
        if _matches(path, options.get("exclude", ())):
            return f"take it out of `exclude` in {table}"
        if not options.get("ignore-vcs") and self._is_ignored(path):
            return "stop .gitignore from hiding it"
        if places := options.get("only-include") or options.get("packages"):
            return None if _below(path, places) else f'add "{self._package}" to `packages` in {table}'
        if patterns := options.get("include"):
            return None if _matches(path, patterns) else f"add it to `include` in {table}"
        return None if self._is_named_alike else f'set `packages = ["{self._package}"]` in {table}'

    def _setuptools(self, path: str) -> str | None:
        options, name = self._get("tool", "setuptools") or {}, posixpath.basename(self._package)
        packages = options.get("packages")
        if isinstance(packages, list) and name not in packages + options.get("py-modules", []):
            return f'add "{name}" to `packages` in [tool.setuptools]'
        if path.endswith(".py"):
            return None
        if self._is_package_data(path, options.get("exclude-package-data", {})):
            return "take it out of [tool.setuptools.exclude-package-data]"
        if self._is_package_data(path, options.get("package-data", {})):
            return None
        if options.get("include-package-data", True) and self._is_in_sdist(path):
            return None
        return f'add `{name} = ["**/*"]` under [tool.setuptools.package-data]'

    def _flit(self, path: str) -> str | None:
        name = posixpath.basename(self._package)
        is_found = self._is_named_alike or self._get("tool", "flit", "module", "name") == name
        return None if is_found else f'set `name = "{name}"` in [tool.flit.module]'

    def _uv(self, path: str) -> str | None:
        options, (root, name) = self._get("tool", "uv", "build-backend") or {}, posixpath.split(self._package)
        is_found = self._is_named_alike or "module-name" in options
        if options.get("module-root", "src").strip("./") != root or not is_found:
            return f'set `module-root = "{root}"` and `module-name = "{name}"` in [tool.uv.build-backend]'
        excluded = _matches(path, [*options.get("wheel-exclude", ()), *options.get("source-exclude", ())])
        return "take it out of the exclusions in [tool.uv.build-backend]" if excluded else None

    def _poetry(self, path: str) -> str | None:
        if _matches(path, self._get("tool", "poetry", "exclude") or ()):
            return "take it out of `exclude` in [tool.poetry]"
        if repository_of(self._folder) and self._is_ignored(path):
            return "stop .gitignore from hiding it"
        is_found = self._is_named_alike or self._get("tool", "poetry", "packages")
        return None if is_found else "name its package under `packages` in [tool.poetry]"

    def _is_package_data(self, path: str, table: dict[str, list[str]]) -> bool:
        root = posixpath.dirname(self._package)
        for package, patterns in table.items():
            place = self._package if package in ("*", "") else posixpath.join(root, package.replace(".", "/"))
            if any(PurePosixPath(path).full_match(PurePosixPath(place, pattern)) for pattern in patterns):
                return True
        return False

    def _is_in_sdist(self, path: str) -> bool:
        """setuptools-scm adds what git has, and the lines of MANIFEST.in add and remove in their order."""
        requires = " ".join(self._get("build-system", "requires") or ()).replace("_", "-")
        included = "setuptools-scm" in requires and not self._is_ignored(path)
        for order, *words in self._manifest_in:
            name = posixpath.basename(path)
            if order in ("include", "exclude"):
                applies = any(PurePosixPath(path).full_match(word) for word in words)
            elif order in ("graft", "prune"):
                applies = _below(path, words)
            else:
                within = order.startswith("global-") or _below(path, words[:1])
                applies = within and any(fnmatchcase(name, word) for word in words[order.startswith("recursive-") :])
            if applies and not order.startswith("#"):
                included = order == "graft" or order.endswith("include")
        return included

    @cached_property
    def _manifest_in(self) -> list[list[str]]:
        """The words of each line of MANIFEST.in."""
        template = self._folder / "MANIFEST.in"
        return list(filter(None, map(str.split, read_text(template).splitlines()))) if template.exists() else []

    def _is_ignored(self, path: str) -> bool:
        return f"{self._folder}/{path}" not in self._kept_by_git

    @cached_property
    def _kept_by_git(self) -> set[str]:
        """The package's files that the repository's ignore rules leave."""
        package, top = str(self._folder / self._package), str(repository_of(self._folder) or self._folder)

        def verdict(entry: os.DirEntry[str]) -> bool | None:
            return None if entry.path.startswith(package) or package.startswith(f"{entry.path}/") else False

        return {entry.path for entry in walk(str(self._folder), verdict, top)}

    def _get(self, *keys: str) -> Any:
        value: Any = self._table
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def _below(path: str, places: Iterable[str]) -> bool:
    plain = (posixpath.normpath(place.strip("/")) for place in places)
    return any(place == "." or f"{path}/".startswith(f"{place}/") for place in plain)


def _matches(path: str, patterns: Iterable[str]) -> bool:
    return _spec_of(tuple(patterns)).match_file(path)


_spec_of = lru_cache(spec_of)
