"""Reading a folder as a plugin. Each format has a module with a `describe`, imported when a folder is in it."""

import re
from collections.abc import Collection, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from harness_core.errors import PluginError
from harness_core.plugins import tree
from harness_core.plugins.formats.bundle import Bundle, is_skill, listed
from harness_core.plugins.manifest import ENTRY_POINT_GROUP, MANIFEST
from harness_core.plugins.plugin import Description, Layout

CLAUDE_MANIFEST = ".claude-plugin/plugin.json"
CLAUDE_MARKETPLACE = ".claude-plugin/marketplace.json"
CLAUDE_HOOKS = "hooks/hooks.json"
CLAUDE_COMPONENTS = {
    *("skills", "commands", "agents", "hooks", "mcpServers", "userConfig"),
    *("lspServers", "outputStyles", "monitors", "themes", "workflows", "channels", "settings"),
}
PI_KINDS = ("extensions", "skills", "prompts", "themes")
PI_INDEXES = ("index.ts", "index.js")
MAX_PACKAGES = 100
"""How many packages one workspace may list."""

_READERS = {
    "skills": ("claude", "describe_skills"),
    "loose": ("harness_workspace", "describe_loose"),
    "workspace": ("harness_workspace", "describe"),
    "packages": ("harness_workspace", "describe_packages"),
    "pi-workspace": ("pi_workspace", "describe"),
    "pi-packages": ("pi_workspace", "describe_packages"),
    "claude-workspace": ("claude_workspace", "describe"),
}
"""The module and the function of each format, unless they are its name and `describe`."""


def select(folder: Path, layout: Layout) -> tree.Selection:
    """The files of a folder that count."""
    if layout.endswith("workspace"):
        selection: tree.Selection = _module(_READERS[layout][0]).select(folder)
        return selection
    return tree.select(folder, None if layout == "project" else tree.as_wheel)


def describe(folder: Path, files: Collection[str], layout: Layout = "project", name: str = "") -> Description:
    """What these files say, with none of their code run. `name` stands for the folder's, where no manifest has one."""
    if layout == "dependencies":
        return Description("dependencies", import_paths=(".",))
    bundle = Bundle(folder, files, name)
    format = _declared_format(bundle) if layout == "project" else layout
    if format is None:
        format = _format_by_layout(bundle)
        if format in ("claude", "pi"):  # with no manifest to say where its skills are, they may lie anywhere
            bundle.add_all_skills()
    module, function = _READERS.get(format, (format, "describe"))
    return bundle.completed(getattr(_module(module), function)(bundle))


def packages_in(bundle: Bundle) -> Iterator[tuple[str, tuple[str, ...], Description]]:
    """The folder, the files and the description of each whole plugin among a workspace's dependencies."""
    for name in sorted({path.split("/")[1] for path in bundle.below(tree.PACKAGES)}):
        prefix = f"{tree.PACKAGES}/{name}/"
        own = tuple(path.removeprefix(prefix) for path in bundle.files if path.startswith(prefix))
        yield prefix, own, describe(bundle.folder / prefix, own)


def wheel_infos(files: Collection[str]) -> list[str]:
    """The `.dist-info` folder of each unpacked wheel among the files."""
    markers = (path for path in files if path.endswith(".dist-info/WHEEL") and path.count("/") == 1)
    return sorted(path.removesuffix("/WHEEL") for path in markers)


def abis_in(folder: Path, files: Collection[str]) -> tuple[str, ...]:
    """The ABI tag of each unpacked wheel that runs on one version of CPython alone."""
    found = set()
    for info in wheel_infos(files):
        tags = set(re.findall(r"(?m)^Tag: *[^-\s]+-([^-\s]+)-", (folder / info / "WHEEL").read_text(errors="replace")))
        if len(tags) == 1 and (tag := tags.pop()).startswith("cp"):
            found.add(tag)
    return tuple(sorted(found))


def has_pi_index(bundle: Bundle) -> bool:
    """Pi takes a folder with no manifest and an index for one extension."""
    extension = r"/pi-coding-agent\b|export default (?:async )?(?:function[\w ]*)?\(?pi\b"
    return any(name in bundle.files and re.search(extension, bundle.read(name)) for name in PI_INDEXES)


def _module(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def _declared_format(bundle: Bundle) -> str | None:
    """The format of the first manifest that the folder has, in a fixed order."""
    files = bundle.files
    if wheel_infos(files):
        return "python"
    if "pyproject.toml" in files and (MANIFEST in files or ENTRY_POINT_GROUP in bundle.read("pyproject.toml")):
        return "python"
    if CLAUDE_MANIFEST in files or CLAUDE_COMPONENTS.intersection(bundle.entry):
        return "claude"
    if "plugin.json" in files and "$schema" in bundle.json("plugin.json"):
        return "agent_plugins"
    package = bundle.json("package.json") if "package.json" in files else {}  # many a skill has one for its scripts
    has_table = any(isinstance(package.get(key), dict) for key in ("pi", "harness"))
    return "pi" if has_table or "pi-package" in listed(package.get("keywords")) else None


def _format_by_layout(bundle: Bundle) -> str:
    """The format of a folder with no manifest."""
    files, has_skills = bundle.files, any(map(is_skill, bundle.files))
    has_claude_code = CLAUDE_HOOKS in files or ".mcp.json" in files
    if has_pi_index(bundle):
        return "pi"
    if any(path.lower() == "skill.md" for path in files):  # its other folders are the skill's own
        return "claude" if has_claude_code else "skills"
    if "strict" in bundle.entry:
        return "claude"
    if CLAUDE_MARKETPLACE in files and not bundle.below("skills"):
        raise PluginError("It is a marketplace, not a plugin. Run: harness plugins marketplace add SOURCE")
    if "pyproject.toml" in files and (not has_skills or "[project]" in bundle.read("pyproject.toml")):
        return "python"
    if "plugin.json" in files:
        return "agent_plugins"
    has_pages = any(path.startswith(("commands/", "agents/", "rules/")) and path.endswith(".md") for path in files)
    # Gemini's hooks have the same path as Claude Code's, and another meaning.
    if (has_claude_code or has_pages) and "gemini-extension.json" not in files:
        return "claude"
    pi_folders = tuple(f"{top}/" for top in (PI_KINDS if "package.json" in files else ("extensions", "prompts")))
    if any(path.startswith(pi_folders) for path in files):
        return "pi"
    if has_skills:
        return "skills"
    if "setup.cfg" in files or "setup.py" in files:
        return "python"
    raise PluginError(
        f"It is not a plugin: it has no pyproject.toml, {CLAUDE_MANIFEST}, plugin.json, package.json for Pi, "
        "or SKILL.md.",
        "If it is an MCP server, run: harness apps add NAME -- COMMAND" if "package.json" in files else None,
    )
