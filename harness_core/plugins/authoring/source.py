"""Mistakes that a plugin's Python source shows without being run."""

import ast
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from harness_core.plugins.plugin import Description
from harness_core.worker.boot import RESERVED
from harness_core.worker.contract import ContractError, check_hook, check_tools, plugin_manager

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def packages_of(description: Description, files: Collection[str]) -> dict[str, list[str]]:
    """The files of each top-level module that an entry point names, by its path."""
    tops = {entry.partition(":")[0].partition(".")[0] for entry in description.entries}
    places = [str(PurePosixPath(root, top)) for root in description.import_paths for top in sorted(tops)]
    found = {
        place: [path for path in files if path == f"{place}.py" or path.startswith(f"{place}/")] for place in places
    }
    return {place: paths for place, paths in found.items() if paths}


def source_faults(
    folder: Path, description: Description, files: Collection[str], events: Collection[str]
) -> Iterator[str]:
    data = tuple(
        str(PurePosixPath(item.path or "").parent) + "/" for item in description.contributions if item.kind == "skill"
    )
    own = {part.removesuffix(".py") for path in files for part in path.split("/")[:2]}
    entries = {entry.replace(".", "/") for entry in description.entries}
    for path in (path for paths in packages_of(description, files).values() for path in paths):
        if not path.endswith(".py") or path.startswith(data):
            continue
        try:
            module = ast.parse((folder / path).read_bytes())
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            yield f"{path}:{getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', error)}."
            continue
        is_entry = path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__") in entries
        faults = [*_hook_faults(module, events), *_import_faults(module, own, bool(description.dependencies))]
        faults += _unmarked(module) if is_entry else []
        yield from (f"{path}:{line}: {fault}" for line, fault in sorted(faults))


def _hook_faults(module: ast.Module, events: Collection[str]) -> Iterator[tuple[int, str]]:
    methods = {inner for node in ast.walk(module) if isinstance(node, ast.ClassDef) for inner in node.body}
    for function in (node for node in ast.walk(module) if isinstance(node, _Function)):
        marks = {getattr(mark, "id", None) for mark in function.decorator_list}
        for options in _marks(function):
            if not isinstance(name := options.get("specname", ast.Constant(function.name)), ast.Constant):
                continue
            positional = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
            required = positional[function in methods and "staticmethod" not in marks :]
            required = required[: len(required) - len(function.args.defaults)]
            hook = str(name.value).replace(".", "_")
            try:
                check_hook(hook, required, has_tools="tools" in options, in_process=False, events=events)
                with suppress(ValueError):  # it is not a literal
                    tools = ast.literal_eval(options.get("tools", "None"))
                    check_tools(hook, [tools] if isinstance(tools, str) else tools)
            except ContractError as error:
                yield function.lineno, str(error)


def _marks(function: _Function) -> Iterator[dict[str | None, ast.expr]]:
    """The options of each `@hookimpl` on a function."""
    for mark in function.decorator_list:
        target, options = (mark.func, mark.keywords) if isinstance(mark, ast.Call) else (mark, [])
        if "hookimpl" in (getattr(target, "id", None), getattr(target, "attr", None)):
            yield {option.arg: option.value for option in options}


def _unmarked(module: ast.Module) -> Iterator[tuple[int, str]]:
    hooks, used = vars(plugin_manager().hook), {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    for node in module.body:
        if isinstance(node, _Function) and node.name in hooks and not node.decorator_list and node.name not in used:
            yield node.lineno, f"{node.name} has no @hookimpl, so it is never called."


def _import_faults(module: ast.Module, own: set[str], has_dependencies: bool) -> Iterator[tuple[int, str]]:
    """Only imports at the top of a file count: others may be optional."""
    import hookspecs

    for node in module.body:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            if node.module == "hookspecs":
                wrong = (name for name in names if name != "*" and not hasattr(hookspecs, name))
                yield from ((node.lineno, f"hookspecs has no {name}.") for name in wrong)
            names = [node.module] if node.module and not node.level else []
        for top in {name.partition(".")[0] for name in names} - own - RESERVED - sys.stdlib_module_names:
            if top in ("harness_core", "plugins_builtin"):
                yield node.lineno, f"A plugin cannot import {top}. All that it needs is in hookspecs."
            elif not has_dependencies:
                yield node.lineno, f"It imports {top}, and pyproject.toml lists no dependencies."
