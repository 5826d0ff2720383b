"""What a project's source lacks because no build is ever run, and what its author can change."""

import ast
import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from harness_core.errors import PluginError
from harness_core.plugins.manifest import ENTRY_POINT_GROUP
from harness_core.plugins.plugin import Description

OR_A_WHEEL = "Or install its wheel: run `uv build --wheel` there, and install the file in dist/."


def metadata_elsewhere(place: str) -> PluginError:
    return PluginError(
        f"It needs building, which would run its code: it describes itself in {place}. In pyproject.toml, put its name "
        f'and dependencies under [project], and its entry point under [project.entry-points."{ENTRY_POINT_GROUP}"].',
        OR_A_WHEEL,
    )


def check_imports(folder: Path, files: Collection[str], description: Description, pyproject: str) -> None:
    """Refuse a project that, as it loads, would import a module of its own that is git-ignored or made by its build."""
    modules = [entry.partition(":")[0].split(".") for entry in description.entries]
    pending = [(PurePosixPath(root), parts, True) for root in description.import_paths for parts in modules]
    tops, seen = {parts[0] for parts in modules}, set()
    while pending:
        root, parts, is_module = pending.pop()
        if not parts or parts[0] not in tops or (place := str(root.joinpath(*parts)), is_module) in seen:
            continue
        seen.add((place, is_module))
        pending.append((root, parts[:-1], True))
        names = f"{place}/__init__.py", f"{place}.py"
        if path := next((name for name in names if name in files), None):
            package = parts if path == names[0] else parts[:-1]
            pending += ((root, *found) for found in _imported(folder / path, package))
        elif path := next((name for name in names if _is_spelt_so(folder / name)), None):
            raise _missing(path, ".gitignore hides")
        elif any(name.startswith((f"{place}/", f"{place}.")) and not name.endswith(".pyi") for name in files):
            continue  # a namespace, or compiled
        elif len(parts) > 1 and (f"{'/'.join(parts)}.py" in pyproject or (is_module and "version" in parts[-1])):
            raise _missing(names[1], "only its build writes")


def _is_spelt_so(path: Path) -> bool:
    """Some file systems would take the class `Client` for the module `client`."""
    return path.is_file() and path.name in os.listdir(path.parent)


def _missing(path: str, why: str) -> PluginError:
    instead = ", or use importlib.metadata.version(NAME) instead" if "version" in path else ""
    return PluginError(f"It imports {path}, which {why}, so it could not load. Commit that file{instead}.", OR_A_WHEEL)


def _imported(path: Path, package: list[str]) -> Iterator[tuple[list[str], bool]]:
    """What the top of a file imports, each with whether it must be a module. Other imports may be optional."""
    try:
        body = ast.parse(path.read_bytes()).body
    except SyntaxError, ValueError, RecursionError, MemoryError:  # loading says so, with the line
        return
    for node in body:
        if isinstance(node, ast.Import):
            yield from ((alias.name.split("."), True) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = [*base, *filter(None, (node.module or "").split("."))]
            yield from (([*module, alias.name], False) for alias in node.names)
