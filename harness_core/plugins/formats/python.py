"""A Python project with a `harness.plugins` or `llm` entry point, as its source or as an unpacked wheel."""

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins import requirements
from harness_core.plugins.formats import wheel_infos
from harness_core.plugins.formats.bundle import Bundle
from harness_core.plugins.formats.python_code import OR_A_WHEEL, check_imports, with_replacements
from harness_core.plugins.manifest import ENTRY_POINT_GROUP, MANIFEST, Manifest, with_manifest
from harness_core.plugins.plugin import Contribution, Description, Kind, plugin_id
from harness_core.storage.text import MAX_SIZE, read_toml

_LLM_GROUP = "llm"
_COMPILING_BACKENDS = ("maturin", "mesonpy", "scikit_build_core.build")
_NOT_SOURCE = {"build", "dist", "tests", "test", "docs", "examples"}
_CONTRIBUTIONS: dict[Kind, str] = {
    "skill": r"skills/(?:[^/]+/)*?([^/]+)/skill\.md",
    "prompt": r"prompts/(.+)\.md",
    "rule": r"rules/(.+)\.md",
    "theme": r"themes/([^/]+)\.(?:toml|json)",
    "agent": r"agents/([^/]+)\.md",
}


class _ProjectTable(msgspec.Struct, rename="kebab"):
    name: str
    version: str = ""
    description: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] = ()
    dynamic: tuple[str, ...] = ()
    entry_points: dict[str, dict[str, str]] = {}


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _ProjectTable | None = None
    build_system: dict[str, Any] = {}
    tool: dict[str, Any] = {}


def describe(bundle: Bundle) -> Description:
    if infos := wheel_infos(bundle.files):
        project = _wheel_metadata(bundle.folder, infos[0])
        description = _describe(project, f"The wheel of {project.name[:100]}", bundle)
    else:
        project, tools = _source_metadata(bundle)
        description = _describe(project, "pyproject.toml", bundle)
        check_imports(description, bundle, str(tools))
    if project.entry_points.get(ENTRY_POINT_GROUP) or not project.entry_points.get(_LLM_GROUP):
        return with_replacements(description, bundle)
    from harness_core.plugins.formats import llm

    return llm.with_adapter(description, bundle)


def _source_metadata(bundle: Bundle) -> tuple[_ProjectTable, dict[str, Any]]:
    """The tables `project` and `tool`. Whatever only a build could tell is refused."""
    pyproject = _Pyproject()
    if "pyproject.toml" in bundle.files:
        pyproject = read_toml(bundle.folder / "pyproject.toml", _Pyproject, PluginError, "pyproject.toml")
    if pyproject.project is None:
        places = [f"[tool.{tool}]" for tool in ("poetry", "flit") if tool in pyproject.tool]
        places += (name for name in ("setup.cfg", "setup.py") if name in bundle.files)
        raise _metadata_elsewhere(places[0] if places else "its build tool's own files")
    for field in sorted({"dependencies", "entry-points"}.intersection(pyproject.project.dynamic)):
        error = requirements.needs_building(f"pyproject.toml leaves its {field} to the build")
        raise PluginError(f"{error.message} List them under [project], and not as `dynamic`.", OR_A_WHEEL)
    if _is_partly_poetrys(pyproject.project, pyproject.tool.get("poetry")):
        raise _metadata_elsewhere("[tool.poetry]")
    if (backend := pyproject.build_system.get("build-backend")) in _COMPILING_BACKENDS:
        raise requirements.needs_building(f"it is compiled by {backend}")
    return pyproject.project, pyproject.tool


def _metadata_elsewhere(place: str) -> PluginError:
    return PluginError(
        f"It needs building, which would run its code: it describes itself in {place}. In pyproject.toml, put its name "
        f'and dependencies under [project], and its entry point under [project.entry-points."{ENTRY_POINT_GROUP}"].',
        OR_A_WHEEL,
    )


def _is_partly_poetrys(project: _ProjectTable, poetry: Any) -> bool:
    """Poetry fills in from its own table what [project] leaves out."""
    if not isinstance(poetry, dict):
        return False
    has_more = any(name != "python" for name in poetry.get("dependencies") or ()) and not project.dependencies
    return has_more or ("plugins" in poetry and ENTRY_POINT_GROUP not in project.entry_points)


def _wheel_metadata(folder: Path, info: str) -> _ProjectTable:
    from importlib_metadata import Distribution

    if any(path.stat().st_size > 8 * MAX_SIZE for path in (folder / info).glob("[Me]*")):
        raise PluginError(f"The metadata in {info} is too large.")
    try:
        wheel = Distribution.at(folder / info)
        points = {
            group: {point.name: point.value for point in wheel.entry_points.select(group=group)}
            for group in (ENTRY_POINT_GROUP, _LLM_GROUP)
        }
        name, version, summary, python = (
            wheel.metadata.get(field, "") for field in ("Name", "Version", "Summary", "Requires-Python")
        )
    except (ValueError, TypeError) as error:
        raise PluginError(f"Cannot read the metadata in {info}: {error}.") from error
    return _ProjectTable(name, version, summary, python, tuple(wheel.requires or ()), entry_points=points)


def _describe(project: _ProjectTable, shown: str, bundle: Bundle) -> Description:
    requirements.check_python(project.requires_python)
    own, for_llm = (project.entry_points.get(group, {}) for group in (ENTRY_POINT_GROUP, _LLM_GROUP))
    entries = [_entry(*item) for item in (own or for_llm).items()]
    places = [_find_module(entry.partition(":")[0], bundle.files) for entry in entries]
    package = places[0][1] if places else PurePosixPath()
    description = Description(
        id=plugin_id(project.name),
        version=project.version,
        summary=project.description,
        entries=tuple(dict.fromkeys(entries)),
        import_paths=tuple(dict.fromkeys(root for root, _ in places)),
        dependencies=requirements.needed(project.dependencies),
    )
    if for_llm and not own:
        return description
    if MANIFEST in bundle.files and package.parts and str(package / MANIFEST) not in bundle.files:
        raise PluginError(f"{MANIFEST} must be in {package}/, beside the code, so that it ships in a wheel.")
    description = _with_package(description, bundle, package)
    if not description.entries and not bundle.contributions:
        fix = "If it is an MCP server, run: harness apps add NAME -- COMMAND" if "mcp" in description.id else None
        raise PluginError(f'{shown} has no [project.entry-points."{ENTRY_POINT_GROUP}"].', fix)
    return description


def _with_package(description: Description, bundle: Bundle, package: PurePosixPath) -> Description:
    """Add what a plugin's package folder holds."""
    path = str(package / MANIFEST)
    manifest = read_toml(bundle.folder / path, Manifest, PluginError, path) if path in bundle.files else Manifest()
    for stray in (name for name in bundle.files if name != path and name.lower() == path.lower()):
        bundle.problems.append(f"{stray} is not read. Name it {MANIFEST}.")
    prefix, files = re.escape(f"{package}/") if package.parts else "", sorted(bundle.files)
    for kind, pattern in _CONTRIBUTIONS.items():
        for match in filter(None, map(re.compile(prefix + pattern, re.IGNORECASE).fullmatch, files)):
            bundle.add(Contribution(kind, match[1], match[0]))
    if (servers := str(package / "mcp.json")) in bundle.files:
        from harness_core.plugins.formats import commands, mcp

        mcp.add_file(bundle, servers)
        commands.note_commands(bundle)
    return with_manifest(description, manifest)


def _entry(name: str, value: str) -> str:
    from importlib_metadata import EntryPoint

    try:
        point = EntryPoint(name, value, ENTRY_POINT_GROUP)
        return f"{point.module}:{point.attr}" if point.attr else point.module
    except ValueError as error:
        raise PluginError(f"The entry point {value!r} is not of the form module or module:attribute.") from error


def _find_module(module: str, files: Collection[str]) -> tuple[str, PurePosixPath]:
    """The folder that a module is imported from, and the one that holds its manifest and contributions."""
    parts = module.split(".")
    for root in ("src", ".", *_other_roots(parts, files)):
        path = PurePosixPath(root, *parts)
        compiled = (name for name in files if name.startswith(f"{path}.") and name.endswith(".so"))
        if f"{path}/__init__.py" in files or f"{path}.py" in files or any(compiled):
            packages = [PurePosixPath(root, *parts[:depth]) for depth in range(len(parts), 0, -1)]
            packages = [package for package in packages if f"{package}/__init__.py" in files] or [path.parent]
            return root, next((package for package in packages if str(package / MANIFEST) in files), packages[-1])
    raise PluginError(
        f"The entry point's module {module!r} is not among its files. It must be {'/'.join(parts)}.py or "
        f"{'/'.join(parts)}/__init__.py, at the top or in a folder such as src/, and .gitignore must not hide it.",
        OR_A_WHEEL,
    )


def _other_roots(parts: list[str], files: Collection[str]) -> list[str]:
    """The folders, such as `lib`, that hold a module and are no package themselves. The shallowest comes first."""
    endings = f"/{'/'.join(parts)}.py", f"/{'/'.join(parts)}/__init__.py"
    roots = {name.removesuffix(ending) for ending in endings for name in files if name.endswith(ending)}
    fit = (root for root in roots if f"{root}/__init__.py" not in files and _NOT_SOURCE.isdisjoint(root.split("/")))
    return sorted(fit, key=lambda root: (root.count("/"), root))
