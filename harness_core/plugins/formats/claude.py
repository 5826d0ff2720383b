"""A Claude Code plugin, or a folder of nothing but skills."""

from collections.abc import Sequence
from typing import Any

from harness_core.errors import PluginError, UsageError
from harness_core.plugins.formats import (
    CLAUDE_COMPONENTS,
    CLAUDE_HOOKS,
    CLAUDE_MANIFEST,
    CLAUDE_MARKETPLACE,
    claude_hooks,
    mcp,
)
from harness_core.plugins.formats.bundle import ENTRY, Bundle, is_skill, listed, npm_dependencies, some, text
from harness_core.plugins.plugin import CLAUDE_DIALECT, Description, Kind, McpServer, Setting, SettingType
from harness_core.plugins.records import is_in_registry
from harness_core.plugins.settings import checked
from harness_core.worker.adapters.command_hooks.handler import Handler

_NOT_RUN = {
    "language servers": ("lspServers", ".lsp.json"),
    "output styles": ("outputStyles", "output-styles"),
    "monitors": ("monitors", "monitors"),
    "themes": ("themes", "themes"),
    "workflows": ("workflows", "workflows"),
    "channels": ("channels", ""),
    "default settings": ("settings", "settings.json"),
    "programs for the shell's PATH": ("", "bin"),
}
"""What has no counterpart here, with its key in the manifest and its usual place."""

_LOCK_FILES = {"package-lock.json", "npm-shrinkwrap.json", "bun.lock"}

_OTHER_KEYS = {
    *("name", "displayName", "version", "description", "rules", "dependencies", "source", "strict"),
    *("$schema", "author", "homepage", "repository", "license", "keywords", "metadata", "category", "tags", "icon"),
}
"""The manifest's keys that are no components: some are read, and the rest only describe."""


def describe(bundle: Bundle) -> Description:
    manifest = _manifest(bundle)
    _add_skills(bundle, manifest)
    _add_markdown(bundle, manifest, "prompt", "commands")
    _add_markdown(bundle, manifest, "agent", "agents")
    _add_markdown(bundle, manifest, "rule", "rules")
    _add_servers(bundle, manifest)
    handlers = [*_handlers(bundle, listed(manifest.get("hooks"))), *claude_hooks.in_pages(bundle)]
    settings = _settings(bundle, manifest.get("userConfig"))
    _note_the_rest(bundle, manifest)
    runs_programs = handlers or any(server.command for server in bundle.servers.values())
    description = Description(
        bundle.id_for(manifest.get("name")),
        title=text(manifest.get("displayName")),
        version=text(manifest.get("version")),
        summary=text(manifest.get("description")),
        node_modules=_npm_packages(bundle) if runs_programs else {},
        settings=settings,
        dialect=CLAUDE_DIALECT,
    )
    return claude_hooks.with_hooks(description, bundle, handlers)


def describe_skills(bundle: Bundle) -> Description:
    """A folder of Agent Skills with no manifest: one skill, or any number at any depth."""
    shown = bundle.add_all_skills()
    if others := sorted({"gemini-extension.json", ".codex-plugin/plugin.json"}.intersection(bundle.files)):
        bundle.problems.append(f"{others[0]} is in a format that is not supported, so only the skills are used.")
    page = bundle.markdown(shown[0]) if shown and "/" not in shown[0] else None
    name, summary = (page.text("name"), page.text("description")) if page else ("", "")
    description = Description(bundle.id_for(name), summary=summary, dialect=CLAUDE_DIALECT)
    return claude_hooks.with_hooks(description, bundle, claude_hooks.in_pages(bundle))


def _manifest(bundle: Bundle) -> dict[str, Any]:
    """The plugin's own manifest with its marketplace entry, which adds components or, if not strict, replaces them."""
    own, entry = bundle.json(CLAUDE_MANIFEST) if CLAUDE_MANIFEST in bundle.files else {}, bundle.entry
    if entry.get("strict") is False:
        return own | entry
    both = CLAUDE_COMPONENTS.intersection(own, entry) - {"userConfig"}
    return entry | own | {key: listed(own[key]) + listed(entry[key]) for key in both}


def _places(bundle: Bundle, manifest: dict[str, Any], key: str) -> list[str]:
    return [place for path in listed(manifest.get(key)) if (place := bundle.inside(path, key))]


def _add_skills(bundle: Bundle, manifest: dict[str, Any]) -> None:
    # Plugins that share their marketplace's root folder each pick from its skills.
    picked = "skills" in bundle.entry and (CLAUDE_MARKETPLACE in bundle.files or bundle.entry.get("strict") is False)
    for place in (*(() if picked else ["skills"]), *_places(bundle, manifest, "skills")):
        bundle.add_skills([place] if is_skill(place) else bundle.skills_in(place))
    if not bundle.contributions:
        bundle.add_skills(path for path in sorted(bundle.files) if path.lower() == "skill.md")


def _add_markdown(bundle: Bundle, manifest: dict[str, Any], kind: Kind, key: str) -> None:
    for place in _places(bundle, manifest, key) if key in manifest else [key]:
        bundle.add_markdown(kind, place)
    used = {item.path for item in bundle.contributions.values()}
    if key in manifest and (rest := [path for path in bundle.below(key) if path.endswith(".md") and path not in used]):
        bundle.problems.append(f"Its manifest does not list these {key}, so they are not used: {', '.join(rest)}.")


def _add_servers(bundle: Bundle, manifest: dict[str, Any]) -> None:
    if ".mcp.json" in bundle.files:
        mcp.add_file(bundle, ".mcp.json", server)
    for given in listed(manifest.get("mcpServers")):
        if isinstance(given, dict):
            mcp.add_servers(bundle, CLAUDE_MANIFEST if CLAUDE_MANIFEST in bundle.files else ENTRY, given, server)
        elif (path := bundle.inside(given, "mcpServers")) and path != ".mcp.json":
            mcp.add_file(bundle, path, server)


def server(entry: object) -> McpServer:
    """A local server starts in the working folder, not in the plugin's."""
    found = mcp.server(entry)
    return found.replace(cwd=found.cwd or "${CLAUDE_PROJECT_DIR}") if found.command else found


def _settings(bundle: Bundle, options: object) -> dict[str, Setting]:
    settings = {}
    for name, option in options.items() if isinstance(options, dict) else ():
        option = option if isinstance(option, dict) else {}
        kind: SettingType = option["type"] if option.get("type") in ("number", "boolean") else "string"
        kind = "secret" if option.get("sensitive") else "list" if option.get("multiple") else kind
        about = text(option.get("description") or option.get("title"))
        settings[name] = setting = Setting(kind, None, about, required=option.get("required") is True)
        try:
            if option.get("default") is not None:
                settings[name] = setting.replace(default=checked(name, setting, option["default"]))
        except UsageError as error:
            bundle.problems.append(f"A default in userConfig is not used. {error}")
    return settings


def _note_the_rest(bundle: Bundle, manifest: dict[str, Any]) -> None:
    tops = {path.partition("/")[0] for path in bundle.files}
    for what, (key, place) in _NOT_RUN.items():
        if manifest.get(key) or place in tops:
            bundle.problems.append(f"Its {what} ({place if place in tops else key}) are not supported.")
    if unknown := manifest.keys() - CLAUDE_COMPONENTS - _OTHER_KEYS:
        bundle.problems.append(f"These keys of its manifest are not used: {', '.join(sorted(unknown))[:200]}.")
    needed = [
        text(item.get("name") if isinstance(item, dict) else item) for item in listed(manifest.get("dependencies"))
    ]
    if any(needed):
        bundle.problems.append(f"It expects other plugins, which are not installed with it: {', '.join(needed)}.")


def _npm_packages(bundle: Bundle) -> dict[str, str]:
    """The npm packages to install. As in Claude Code, that takes a lock file, and the plugin loads without them."""
    if "package.json" not in bundle.files or not bundle.files & _LOCK_FILES or bundle.below("node_modules"):
        return {}
    try:
        wanted = npm_dependencies(bundle.json("package.json"))
    except PluginError as error:
        bundle.problems.append(f"Its npm packages are not installed. {error.message}")
        return {}
    if others := [name for name, version in wanted.items() if not is_in_registry(name, version)]:
        bundle.problems.append(f"Only a registry's npm packages are installed, so no script can load {some(others)}.")
    return {name: version for name, version in wanted.items() if name not in others}


def _handlers(bundle: Bundle, given: Sequence[object]) -> list[Handler]:
    """The hooks that can run, from the usual file and the paths and tables that a manifest gives."""
    paths = [path for item in given if not isinstance(item, dict) and (path := bundle.inside(item, "hooks"))]
    tables = [item for item in given if isinstance(item, dict)]
    for path in dict.fromkeys([CLAUDE_HOOKS, *paths] if CLAUDE_HOOKS in bundle.files else paths):
        try:
            tables.append(bundle.json(path))
        except PluginError as error:
            bundle.problems.append(f"Its hooks do not run. {error}")
    return [handler for table in tables for handler in claude_hooks.in_table(bundle, table)]
