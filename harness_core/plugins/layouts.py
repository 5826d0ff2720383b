"""Which files count in each kind of folder, and what they say: a project, a loose file, or a `.harness/`."""

import ast
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins import formats, tree
from harness_core.plugins.formats import claude_workspace, pi_workspace, python
from harness_core.plugins.plugin import ANY_TOOL, Description, Layout, Permissions, combined, fallback_id
from harness_core.plugins.trust import looks_like_guard
from harness_core.plugins.workspace import WORKSPACE
from harness_core.storage.text import read_toml

_WHEEL = re.compile(r"[^/]+\.dist-info/WHEEL")
_ABI = re.compile(r"^Tag: *[^-\s]+-([^-\s]+)-", re.MULTILINE)


def select(folder: Path, layout: Layout, sealed: bool, only: str) -> tree.Selection:
    if only:
        if (folder / only).is_symlink() or not only.isprintable():
            raise PluginError(f"{only!r} must be a regular file with a plain name, not a link.")
        return tree.Selection([only], [])
    if sealed:
        return tree.select(folder, tree.as_sealed)
    if layout == "pi-workspace":
        return pi_workspace.select(folder)
    if layout == "claude-workspace":
        return claude_workspace.select(folder)
    if layout == "workspace":
        return _workspace_files(folder)
    return tree.select(folder, None if layout == "project" else tree.as_wheel)


def describe(folder: Path, layout: Layout, files: Collection[str]) -> Description:
    match layout:
        case "project":
            return describe_project(folder, files)
        case "loose":
            return _with_replacements(describe_loose(files), folder, files)
        case "workspace":
            return _with_replacements(describe_workspace(folder, files), folder, files)
        case "pi-workspace":
            return pi_workspace.describe(folder, files)
        case "claude-workspace":
            return claude_workspace.describe(folder, files)
        case "dependencies":
            return Description("dependencies", import_paths=(".",))
        case "packages":
            return describe_packages(folder, files)
        case "pi-packages":
            return describe_pi_packages(folder, files)


def describe_project(folder: Path, files: Collection[str]) -> Description:
    info = python.wheel_info(files)
    description = python.describe_wheel(folder, files, info) if info else formats.describe(folder, files)
    return _with_replacements(description, folder, files)


def _with_replacements(description: Description, folder: Path, files: Collection[str]) -> Description:
    """What the manifest names is all that may be replaced. If it names nothing, the source tells, and loading
    holds the plugin to that."""
    if not description.entries:
        return description
    replaces = description.replaces or tuple(sorted(_replaced_in(folder, files)))
    return description.replace(replaces=replaces, guard=description.guard or bool(replaces))


def _replaced_in(folder: Path, files: Collection[str]) -> set[str]:
    """The tool of each call with `replaces=`, or `ANY_TOOL` where only running the code would name it."""
    paths = (folder / name for name in files if name.endswith(".py") and "tests" not in name.split("/"))
    return {name for path in paths if path.is_file() for name in _replaced(path.read_bytes())}


def _replaced(source: bytes) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(source))) if b"replaces" in source and b"register" in source else []
    except SyntaxError, ValueError, RecursionError, MemoryError:  # it could not be imported either
        return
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


def abis_in(folder: Path, files: Collection[str]) -> tuple[str, ...]:
    """The ABI tag of each unpacked wheel that runs on one version of CPython alone."""
    found = set()
    for path in filter(_WHEEL.fullmatch, files):
        tags = set(_ABI.findall((folder / path).read_text(errors="replace")))
        if len(tags) == 1 and (tag := tags.pop()).startswith("cp"):
            found.add(tag)
    return tuple(sorted(found))


def _workspace_files(folder: Path) -> tree.Selection:
    """No ignore rule applies, so that a guard which a person keeps out of git still counts."""

    def verdict(entry: os.DirEntry[str]) -> bool:
        if os.path.dirname(entry.path) == str(folder):
            return entry.name in (FOLDER, SETTINGS)
        return tree.as_source(entry) is not False

    return tree.select(folder, verdict)


FOLDER = "extensions"
SETTINGS = "settings.toml"
MAX_PACKAGES = 100

_ENTRY = re.compile(rf"{FOLDER}/([^_./][^/]*)(?:\.py|/__init__\.py)")


def describe_loose(files: Collection[str]) -> Description:
    if len(entries := _entries(files)) != 1:
        raise PluginError("A loose plugin is one .py file.")
    id = fallback_id(entries[0].removeprefix(FOLDER))
    return Description(id, id, entries=entries, import_paths=(".",))


def describe_workspace(folder: Path, files: Collection[str]) -> Description:
    """Of its settings only `packages` is read, so they can grant nothing and switch nothing off."""
    shown = f".harness/{SETTINGS}"
    settings = read_toml(folder / SETTINGS, dict[str, Any], PluginError, shown) if SETTINGS in files else {}
    try:
        packages = msgspec.convert(settings.pop("packages", ()), tuple[str, ...])
    except msgspec.ValidationError as error:
        raise PluginError(f"`packages` in {shown} must be a list of sources.") from error
    if len(packages) > MAX_PACKAGES:
        raise PluginError(f"{shown} may list at most {MAX_PACKAGES} packages.")
    ignored = ", ".join(sorted(settings.keys() - {"version"}))
    return Description(
        WORKSPACE,
        "This folder's .harness/",
        entries=_entries(files),
        import_paths=(".", FOLDER),
        dependencies=tuple(dict.fromkeys(packages)),
        problems=(f"{shown} can only list packages, so this is ignored: {ignored[:200]}.",) if ignored else (),
    )


def describe_packages(folder: Path, files: Collection[str]) -> Description:
    """A workspace's packages as one plugin. What they ask for is told, and not granted."""
    whole = Description("packages", import_paths=(".",))
    for prefix, own, part in _packages_in(folder, files):
        if part.needs_node:
            fault = f"The JavaScript of {part.id} is not run. Install it by itself, or list it in .pi/settings.json."
            part, own = Description(part.id, contributions=part.contributions, problems=(fault,)), ()
        _check_package(part)
        if part.permissions != Permissions():
            asked = msgspec.json.encode(part.permissions).decode()
            fix = f"To allow that, run: harness plugins grant {WORKSPACE} PERMISSION=VALUE"
            part = part.replace(problems=(*part.problems, f"{part.id} asks for {asked} and gets none of it. {fix}"))
        whole = combined(whole, prefix, part.replace(guard=part.guard or looks_like_guard(folder / prefix, own)))
    return whole


def describe_pi_packages(folder: Path, files: Collection[str]) -> Description:
    whole = Description("packages")
    for prefix, _, part in _packages_in(folder, files):
        if part.has_code and not part.needs_node:
            raise PluginError(f"{part.id} is no Pi package.", "Install it by itself: harness plugins install SOURCE")
        whole = combined(whole, prefix.rstrip("/"), part)
    return whole


def _packages_in(folder: Path, files: Collection[str]) -> Iterator[tuple[str, tuple[str, ...], Description]]:
    """The folder, the files and the description of each whole plugin among a workspace's dependencies."""
    for name in sorted({path.split("/")[1] for path in files if path.startswith(f"{tree.PACKAGES}/")}):
        prefix = f"{tree.PACKAGES}/{name}/"
        own = tuple(path.removeprefix(prefix) for path in files if path.startswith(prefix))
        yield prefix, own, describe_project(folder / prefix, set(own))


def _check_package(package: Description) -> None:
    """These depend on having a folder, or a place in the secret store, of their own."""
    has_secret = any(setting.type == "secret" for setting in package.settings.values())
    if has_secret or package.entry_arguments or any(item.kind == "app" for item in package.contributions):
        raise PluginError(
            f"{package.id} has command hooks, an MCP server or a secret, so it cannot be a workspace's package.",
            "Install it by itself: harness plugins install SOURCE",
        )


def _entries(files: Collection[str]) -> tuple[str, ...]:
    """Each is imported from a package, so that `secrets.py` is not taken for the standard module of that name."""
    names = sorted({match[1] for match in map(_ENTRY.fullmatch, files) if match and "/" not in match[1]})
    for name in names:
        if not re.fullmatch(r"[^.:]+", name):
            raise PluginError(f"{FOLDER}/{name}.py cannot be imported: rename it without '.' or ':'.")
    return tuple(f"{FOLDER}.{name}" for name in names)
