"""Checking a plugin's hooks against the contract, which is done once for each version of its files."""

import ast
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import pluggy

from harness_core.worker.contract import (
    ContractError,
    hook_types,
    implementations,
    is_built_in,
    manager_of,
    required_by,
    stored_attribute,
)
from hookspecs import specs
from hookspecs.markers import PROJECT

HOOKS = tuple(filter(is_built_in, vars(specs)))


def check_hooks(carriers: Iterable[object], *, in_process: bool) -> None:
    """Raise `ContractError` if a hook does not fit its spec, or would never be called."""
    manager = manager_of(carriers)
    functions = [found.function for _, found in implementations(manager)]
    for _, carrier in manager.list_name_plugin():
        _check_strays(carrier, functions, is_bare=not manager.get_hookcallers(carrier), in_process=in_process)
        if isinstance(carrier, ModuleType) and not (in_process and functions):
            _check_sources(carrier, functions)
    for name, caller in sorted(vars(manager.hook).items()):
        hook = name.replace(".", "_")
        for implementation in caller.get_hookimpls():
            _check_beyond_pluggy(hook, implementation, in_process=in_process)
        if is_built_in(hook):
            _validate(manager, hook, caller, in_process=in_process)


def _validate(manager: pluggy.PluginManager, hook: str, caller: pluggy.HookCaller, *, in_process: bool) -> None:
    """Have pluggy compare a hook's functions with its spec. Reading a spec takes time, so each is added on demand."""
    try:
        manager.add_hookspecs(SimpleNamespace(**{caller.name: getattr(specs, hook)}))  # type: ignore[arg-type]
    except pluggy.PluginValidationError as error:
        taken = [name for implementation in caller.get_hookimpls() for name in implementation.argnames]
        raise ContractError(wrong_argument(hook, taken, _offered(hook, in_process)) or str(error)) from None


def _check_beyond_pluggy(hook: str, implementation: pluggy.HookImpl, *, in_process: bool) -> None:
    """pluggy knows nothing of `tools=` or who may take `host`, and overlooks keyword-only arguments."""
    required, tools = required_by(implementation.function), implementation.opts.get("tools")
    added = {hook: [name for name in required if name != "host"]}  # only the host knows those that others add
    overlooked = [name for name in required if name == "host" or name not in implementation.argnames]
    check_hook(hook, overlooked, has_tools=tools is not None, in_process=in_process, added=added)
    check_tools(hook, tools)
    if implementation.wrapper or implementation.hookwrapper:
        raise ContractError(f"{hook} is a wrapper, which would run around the gate. Use a plain hook.")


def check_hook(
    hook: str, required: Iterable[str], *, has_tools: bool, in_process: bool, added: Mapping[str, Iterable[str]]
) -> None:
    """Raise `ContractError` unless there is such a hook, ours or `added`, which offers these arguments."""
    if not is_built_in(hook) and hook not in added:
        raise ContractError(no_such_hook(hook, added))
    if has_tools and hook not in specs.TOOL_HOOKS:
        raise ContractError(f"{hook} is not about one tool, so it cannot take tools=.")
    if fault := wrong_argument(hook, required, _offered(hook, in_process, added.get(hook, ()))):
        raise ContractError(fault)


def _offered(hook: str, in_process: bool, added: Iterable[str] = ()) -> list[str]:
    names = hook_types(hook) if is_built_in(hook) else dict.fromkeys([*added, "ctx", "host"])
    return [name for name in names if name != "return" and (in_process or name != "host")]


def wrong_argument(hook: str, taken: Iterable[str], offered: Collection[str]) -> str | None:
    for name in taken:
        if name not in offered:
            return f"{hook} has no argument {name!r}.{_suggestion(name, offered)} It takes {', '.join(offered)}."
    return None


def check_tools(hook: str, tools: Any) -> None:
    """Raise `ContractError` if a hook's `tools=` holds what no tool's name can match."""
    if tools is not None and not tools:
        raise ContractError(f"{hook} has an empty tools=, so it is never called. Leave tools= out to see every call.")
    for name in tools or ():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_*?!\[\]-]+", name)):
            raise ContractError(
                f"{hook} is never called for {name!r}, which can match no tool's name. "
                'List names alone, as in tools=["bash", "mcp__tracker__*"].'
            )


def is_slip(hook: str) -> bool:
    """Whether an unknown name is so near to one of the harness's hooks that it was surely meant."""
    return bool(_suggestion(hook, HOOKS, cutoff=0.8))


def no_such_hook(hook: str, added: Iterable[str]) -> str:
    otherwise = " If another plugin declares it, trust that one, or name it under `extends` in harness.toml."
    suggestion = _suggestion(hook, [*HOOKS, *added])
    return f"There is no hook {hook!r}.{suggestion}{'' if is_slip(hook) else otherwise}"


def _check_strays(carrier: object, hooks: list[Callable[..., object]], *, is_bare: bool, in_process: bool) -> None:
    """Refuse what looks like a hook and is never called: its author believes that a guard is in place.

    Beside other hooks, one that the carrier's code refers to is taken for a helper. An application's object may
    have other duties, so there only a guard's name counts.
    """
    is_module = isinstance(carrier, ModuleType)
    members = {name: stored_attribute(carrier, name) for name in dir(carrier) if not name.startswith("__")}
    strict = is_module and is_bare
    used = set() if strict else {name for member in members.values() for name in _names_in(member)}
    called = {getattr(hook, "__func__", hook) for hook in hooks}
    for name, value in members.items():
        function = getattr(value, "__func__", value)
        counts = is_built_in if strict or not in_process else specs.GUARD_HOOKS.__contains__
        if callable(function) and not inspect.isfunction(function):
            options = stored_attribute(function, f"{PROJECT}_impl")
            if isinstance(options, dict) and counts(options.get("specname") or name):
                raise ContractError(
                    f"{name} is never called, because a decorator has made it an object. "
                    "Mark a plain function that calls it."
                )
        if name in used or inspect.ismodule(value):
            continue
        if isinstance(value, type):
            marked = [each for each in vars(value).values() if inspect.isfunction(each) and _is_marked(each)]
            if is_module and marked and called.isdisjoint(marked):
                raise ContractError(
                    f"The hooks of the class {name} are never called. "
                    f'Name it in the entry point, as "{value.__module__}:{name}", or make them functions.'
                )
        elif counts(name) and callable(function) and not (inspect.isfunction(function) and _is_marked(function)):
            raise ContractError(f"{name} is never called. Put @hookimpl above it, and above any other decorator.")


def _is_marked(function: object) -> bool:
    return hasattr(function, f"{PROJECT}_impl")


def _names_in(value: Any) -> Iterator[str]:
    """The global names and attributes that a function's code uses."""
    is_function = isinstance(value, FunctionType | staticmethod | classmethod)
    code = getattr(inspect.unwrap(value), "__code__", None) if is_function else value
    if isinstance(code, CodeType):
        yield from code.co_names
        yield from (name for constant in code.co_consts for name in _names_in(constant))


def _check_sources(module: ModuleType, hooks: list[Callable[..., object]]) -> None:
    """Refuse a marked function that a later one of its name replaced, or that the entry point does not import."""
    called = {getattr(hook, "__name__", None) for hook in hooks}
    for name, path in _sources(module):
        for function, count in Counter(_marked_in(path)).items():
            if count > 1:
                raise ContractError(
                    f"{function} is defined twice in {path.name}, so the first is never called. "
                    f'Rename one, and mark it @hookimpl(specname="{function}").'
                )
            is_lost = name not in sys.modules or function not in called
            if name != module.__name__ and (not hooks or (function in specs.GUARD_HOOKS and is_lost)):
                raise ContractError(
                    f"The hooks in {path.name} are never called. "
                    "Import them in __init__.py, or name that module in the entry point."
                )


def _sources(module: ModuleType) -> Iterator[tuple[str, Path]]:
    """The name and file of a module and, if it is a package, of those in it."""
    if (file := getattr(module, "__file__", None)) and file.endswith(".py"):
        yield module.__name__, Path(file)
    for folder in getattr(module, "__path__", ()):
        for path in sorted(filter(Path.is_file, Path(folder).rglob("*.py"))):  # an editor's lock is a link to nothing
            parts = path.relative_to(folder).with_suffix("").parts
            if parts != ("__init__",) and not {"skills", "tests"}.intersection(parts[:-1]):
                yield ".".join((module.__name__, *parts)).removesuffix(".__init__"), path


def _marked_in(path: Path) -> list[str]:
    """The names of a file's top-level functions that are marked as hooks."""
    try:
        body = ast.parse(source).body if b"hookimpl" in (source := path.read_bytes()) else []
    except SyntaxError, ValueError:  # it is not imported, or loading would have failed already
        return []
    functions = (node for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return [node.name for node in functions if any("hookimpl" in ast.unparse(mark) for mark in node.decorator_list)]


def _suggestion(name: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, list(known), n=1, cutoff=cutoff))
