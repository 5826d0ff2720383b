"""`plugins check`: the mistakes that a plugin's manifests and Python source show without being run."""

import ast
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.version import InvalidVersion, Version

import hookspecs
from harness_core.errors import HarnessError, PluginError
from harness_core.plugins import formats, tree, workspace
from harness_core.plugins.authoring import CheckResult
from harness_core.plugins.authoring.wheel import Project, Remedy
from harness_core.plugins.manifest import MANIFEST
from harness_core.plugins.plugin import Description, fallback_id, normalised
from harness_core.storage import frontmatter
from harness_core.worker.contract import RESERVED, ContractError
from harness_core.worker.hook_checks import HOOKS, check_hook, check_tools, is_slip
from harness_core.worker.registration import HookInfo

type AddedHooks = Mapping[str, Collection[str]]
"""The parameters of each hook that the application or a plugin on this device has added."""
type Meant = Callable[[str], str | None]
"""The tool that a name is a slip for."""


def check(
    folder: Path, taken_ids: Collection[str], added: AddedHooks, tools: Collection[str], meant: Meant
) -> CheckResult:
    """Check a plugin's folder, or a repository's `.harness/` or `.pi/`. `tools` are those known on this device."""
    kind = next((kind for kind in workspace.KINDS.values() if kind.folder == folder.name), None)
    layout = kind.layouts[0] if kind else "project"
    try:
        files = set(formats.select(folder, layout).files)
        description = formats.describe(folder, files, layout)
    except (OSError, PluginError) as error:
        return CheckResult(fallback_id(folder.name), False, [str(error)], [])
    problems, packages = [*description.problems, *_text_faults(folder, description)], _packages_of(description, files)
    if description.id in taken_ids:
        problems.append(f"The harness has a plugin named {description.id}, so this one could not be installed.")
    try:
        Version(description.version if packages and description.version else "0")
    except InvalidVersion:
        problems.append(f"The version {description.version!r} is not one that a wheel can have.")
    modules = (path for path in chain(*packages.values()) if path.endswith(".py") and (folder / path).is_file())
    sources = {path: (folder / path).read_bytes() for path in modules}
    extends = any(normalised(id) not in taken_ids for id in description.extends)
    hooks = _HookCheck(b"\n".join(sources.values()), added, tools, meant, extends=extends)
    problems += _source_faults(sources, description, files, hooks)
    notes = hooks.notes
    for package, paths in packages.items() if layout == "project" else ():
        project = Project(folder, package)
        if (remedy := project.remedy()) is None:
            notes.append(f"What {project.backend} puts in its wheel is not known. Build it, and look for {MANIFEST}.")
            continue
        try:
            problems += _wheel_faults(remedy, package, paths, description, files)
        except (TypeError, AttributeError, ValueError, NotImplementedError) as error:
            problems.append(f"The settings for {project.backend} are malformed: {error}.")
    return CheckResult(description.id, not problems, list(dict.fromkeys(problems)), list(dict.fromkeys(notes)))


def _text_faults(folder: Path, description: Description) -> Iterator[str]:
    for item in description.contributions:
        if item.kind in ("skill", "agent", "prompt", "rule") and item.path:
            try:
                page = frontmatter.read(folder / item.path)
            except HarnessError as error:
                yield error.message
                continue
            if page.problem:
                yield f"{item.path} is used without its settings: {page.problem}."
            elif item.kind in ("skill", "agent") and not page.text("description"):
                yield f"{item.path} has no description, which tells the model when to use it."


def _wheel_faults(
    remedy: Remedy, package: str, paths: list[str], description: Description, files: Collection[str]
) -> list[str]:
    beside = {str(Path(package).with_name(MANIFEST)), *(item.path or "" for item in description.contributions)}
    skills = _skill_folders(description)
    missing = defaultdict(list)
    if paths == [f"{package}.py"] and (loose := sorted(beside.intersection(files))):
        missing[f"make {package}.py a package, and move them into it"] = loose
    for path in paths:
        is_needed = path.endswith((".py", MANIFEST)) or path in beside or not skills.isdisjoint(tree.steps(path))
        if is_needed and (how := remedy(path)):
            missing[how].append(path)
    return [f"Its wheel would not hold {', '.join(lost[:10])}: {how}." for how, lost in missing.items()]


def _skill_folders(description: Description) -> set[str]:
    return {posixpath.dirname(item.path or "") for item in description.contributions if item.kind == "skill"}


_Function = ast.FunctionDef | ast.AsyncFunctionDef


def _packages_of(description: Description, files: Collection[str]) -> dict[str, list[str]]:
    """The files of each top-level module that an entry point names, by its path."""
    tops = {entry.partition(":")[0].partition(".")[0] for entry in description.entries}
    places = [str(PurePosixPath(root, top)) for root in description.import_paths for top in sorted(tops)]
    found = {
        place: [path for path in sorted(files) if path == f"{place}.py" or path.startswith(f"{place}/")]
        for place in places
    }
    return {place: paths for place, paths in found.items() if paths}


def _source_faults(
    sources: Mapping[str, bytes], description: Description, files: Collection[str], hooks: _HookCheck
) -> Iterator[str]:
    skills = _skill_folders(description)
    roots = {f"{root}/" for root in description.import_paths}
    relative = (path.removeprefix(root) for root in roots for path in files)
    own = {part.removesuffix(".py") for path in relative for part in path.split("/")[:2]}
    entries = {
        str(PurePosixPath(root, *entry.split(".")))
        for root in description.import_paths
        for entry in description.entries
    }
    for path, source in sources.items():
        if not skills.isdisjoint(tree.steps(path)):  # a skill's scripts are not imported
            continue
        try:
            module = ast.parse(source, path)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            yield f"{path}:{getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', error)}."
            continue
        is_entry = path.removesuffix(".py").removesuffix("/__init__") in entries
        faults = list(_import_faults(module, own, bool(description.dependencies)))
        faults += hooks.faults(module) if b"hookimpl" in source else []
        faults += _unmarked(module) if is_entry else []
        yield from (f"{path}:{line}: {fault}" for line, fault in sorted(faults))


class _HookCheck:
    """Checks the marked functions in a plugin's `code`. If it `extends` another, they may be for unknown hooks."""

    def __init__(self, code: bytes, added: AddedHooks, tools: Collection[str], meant: Meant, *, extends: bool) -> None:
        self._code = code
        self._added = added
        self._tools = tools
        self._meant = meant
        self._is_open = extends or b"def register_hooks" in code
        self.notes: list[str] = []

    def faults(self, module: ast.Module) -> Iterator[tuple[int, str]]:
        methods = {inner for node in ast.walk(module) if isinstance(node, ast.ClassDef) for inner in node.body}
        for function in (node for node in ast.walk(module) if isinstance(node, _Function)):
            is_static = any(getattr(mark, "id", None) == "staticmethod" for mark in function.decorator_list)
            positional = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
            required = positional[function in methods and not is_static : len(positional) - len(function.args.defaults)]
            for options in _marks(function):
                if isinstance(name := options.get("specname", ast.Constant(function.name)), ast.Constant):
                    try:
                        self._check(str(name.value).replace(".", "_"), required, options.get("tools"))
                    except ContractError as error:
                        yield function.lineno, str(error)

    def _check(self, hook: str, required: list[str], tools: ast.expr | None) -> None:
        assumed = {hook: required} if self._is_open and not is_slip(hook) else {}
        check_hook(hook, required, has_tools=tools is not None, in_process=False, added={**assumed, **self._added})
        try:
            given = ast.literal_eval(tools or "None")
        except ValueError, TypeError:
            return
        names: Any = given if isinstance(given, list | tuple | set | None) else [given]
        check_tools(hook, names)
        for name in names or ():
            if re.search(rb"(?:def |name=.)%b\b" % re.escape(name.encode()), self._code):  # the plugin's own tool
                continue
            if (right := self._meant(name)) and not HookInfo("", hook, tools=tuple(names)).covers(right):
                raise ContractError(f"{hook} names {name!r}, which is no tool. Write {right!r}.")
            if not (name.startswith("mcp__") or any(map(HookInfo("", hook, tools=(name,)).covers, self._tools))):
                self.notes.append(f"{hook} names {name!r}, which matches no tool on this device. Check its spelling.")


def _marks(function: _Function) -> Iterator[dict[str | None, ast.expr]]:
    """The options of each `@hookimpl` on a function."""
    for mark in function.decorator_list:
        target, options = (mark.func, mark.keywords) if isinstance(mark, ast.Call) else (mark, [])
        if "hookimpl" in (getattr(target, "id", None), getattr(target, "attr", None)):
            yield {option.arg: option.value for option in options}


def _unmarked(module: ast.Module) -> Iterator[tuple[int, str]]:
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    for node in module.body:
        if isinstance(node, _Function) and node.name in HOOKS and not node.decorator_list and node.name not in used:
            yield node.lineno, f"{node.name} has no @hookimpl, so it is never called."


def _import_faults(module: ast.Module, own: set[str], has_dependencies: bool) -> Iterator[tuple[int, str]]:
    """Only imports at the top of a file count: others may be optional."""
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
