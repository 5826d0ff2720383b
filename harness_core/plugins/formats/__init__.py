"""One small reader for each kind of plugin folder."""

from collections.abc import Collection
from pathlib import Path
from types import ModuleType

from harness_core.errors import PluginError
from harness_core.plugins.formats import agent_plugins, claude, pi, python, skills, unbuilt
from harness_core.plugins.formats.bundle import Bundle, is_skill
from harness_core.plugins.manifest import ENTRY_POINT_GROUP, MANIFEST
from harness_core.plugins.plugin import Description


def describe(folder: Path, files: Collection[str]) -> Description:
    """Read a plugin's manifests, importing nothing. Only `files`, the ones that are hashed, count."""
    bundle = Bundle(folder, files)
    declared = _declared(bundle)
    if (reader := declared or _by_layout(bundle)) is python:
        return python.describe_project(folder, files)
    if not declared and reader in (claude, pi):
        skills.add_all(bundle)
    description: Description = reader.describe(bundle)
    return description


def _declared(bundle: Bundle) -> ModuleType | None:
    """The reader for the first manifest that the folder has, in a fixed order."""
    files = bundle.files
    if "pyproject.toml" in files and (MANIFEST in files or ENTRY_POINT_GROUP in bundle.read("pyproject.toml")):
        return python
    if claude.MANIFEST in files or claude.COMPONENTS.intersection(bundle.entry):
        return claude
    if agent_plugins.MANIFEST in files and "$schema" in bundle.json(agent_plugins.MANIFEST):
        return agent_plugins
    return pi if pi.is_declared(bundle) else None


def _by_layout(bundle: Bundle) -> ModuleType:
    """The reader for a folder with no manifest."""
    files, has_skills = bundle.files, any(map(is_skill, bundle.files))
    if pi.has_index(bundle):
        return pi
    if any(path.lower() == "skill.md" for path in files):  # its other folders are the skill's own
        return claude if claude.HOOKS_FILE in files or ".mcp.json" in files else skills
    if "strict" in bundle.entry:
        return claude
    if claude.MARKETPLACE in files and not bundle.below("skills"):
        raise PluginError("It is a marketplace, not a plugin. Run: harness plugins marketplace add SOURCE")
    if "pyproject.toml" in files and (not has_skills or "[project]" in bundle.read("pyproject.toml")):
        return python
    if agent_plugins.MANIFEST in files:
        return agent_plugins
    # Gemini's hooks have the same path as Claude Code's, and another meaning.
    if claude.has_usual_folders(bundle) and "gemini-extension.json" not in files:
        return claude
    if pi.has_usual_folders(bundle):
        return pi
    if has_skills:
        return skills
    if setup := python.setup_file(files):
        raise unbuilt.metadata_elsewhere(setup)
    raise PluginError(
        f"{bundle.folder} is not a plugin: it has no pyproject.toml, {claude.MANIFEST}, plugin.json, "
        "package.json for Pi, or SKILL.md."
    )
