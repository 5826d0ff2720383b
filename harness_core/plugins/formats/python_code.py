"""What Python source shows before any of it has run: the tools that it replaces, and the modules that it lacks."""

import ast
import os
import posixpath
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from harness_core.errors import PluginError
from harness_core.plugins.formats.bundle import Bundle
from harness_core.plugins.plugin import ANY_TOOL, Description
from harness_core.plugins.tree import steps

OR_A_WHEEL = "Or install its wheel: run `uv build --wheel` there, and install the file in dist/."


def parsed(source: str | bytes) -> ast.Module:
    """Source that cannot be parsed counts as empty. It could not be imported either, and loading says why."""
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # those are for its author
            return ast.parse(source)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return ast.Module([], [])


def with_replacements(description: Description, bundle: Bundle) -> Description:
    """What the manifest names is all that may be replaced. If it names nothing, the source tells, and loading
    holds the plugin to that."""
    if not description.entries:
        return description
    replaces = description.replaces or tuple(sorted(_replaced_in(bundle.folder, bundle.files)))
    return description.replace(replaces=replaces, guard=description.guard or bool(replaces))


def _replaced_in(folder: Path, files: Collection[str]) -> set[str]:
    """The tool of each call with `replaces=`, or `ANY_TOOL` where only running the code would name it."""
    paths = (folder / name for name in files if name.endswith(".py") and "tests" not in name.split("/"))
    return {name for path in paths if path.is_file() for name in _replaced(path.read_bytes())}


def _replaced(source: bytes) -> Iterator[str]:
    nodes = list(ast.walk(parsed(source))) if b"replaces" in source and b"register" in source else []
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        options = {option.arg: option.value for option in call.keywords}
        if "replaces" not in options or getattr(options["replaces"], "value", True) in (False, None):
            continue
        match options.get("name"), call.args:
            case ast.Constant(str(name)), _:
                yield name
            case None, [ast.Name(name)] if name in functions and None not in options:
                yield name
            case None, [ast.Attribute(attr=name)] if None not in options:
                yield name
            case _:
                yield ANY_TOOL


def check_imports(description: Description, bundle: Bundle, pyproject: str) -> None:
    """Refuse a project that, as it loads, would import a module of its own that is git-ignored or made by its build."""
    folder, files = bundle.folder, bundle.files
    modules = [entry.partition(":")[0].split(".") for entry in description.entries]
    pending = [(PurePosixPath(root), parts, True) for root in description.import_paths for parts in modules]
    tops, seen = {parts[0] for parts in modules}, set()
    others = _namespaces_and_compiled(files)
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
        elif place in others:
            continue
        elif len(parts) > 1 and (f"{'/'.join(parts)}.py" in pyproject or (is_module and "version" in parts[-1])):
            raise _missing(names[1], "only its build writes")


def _namespaces_and_compiled(files: Collection[str]) -> set[str]:
    """The paths that can be imported though they have no source file: folders, and files without their suffixes."""
    splits = [posixpath.split(path) for path in files if not path.endswith(".pyi")]
    folders = {step for folder in {folder for folder, _ in splits} for step in steps(folder)}
    return folders | {posixpath.join(folder, name.partition(".")[0]) for folder, name in splits}


def _is_spelt_so(path: Path) -> bool:
    """Some file systems would take the class `Client` for the module `client`."""
    return path.is_file() and path.name in os.listdir(path.parent)


def _missing(path: str, why: str) -> PluginError:
    instead = ", or use importlib.metadata.version(NAME) instead" if "version" in path else ""
    return PluginError(f"It imports {path}, which {why}, so it could not load. Commit that file{instead}.", OR_A_WHEEL)


def _imported(path: Path, package: list[str]) -> Iterator[tuple[list[str], bool]]:
    """What the top of a file imports, each with whether it must be a module. Other imports may be optional."""
    for node in parsed(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from ((alias.name.split("."), True) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = [*base, *filter(None, (node.module or "").split("."))]
            yield from (([*module, alias.name], False) for alias in node.names)
