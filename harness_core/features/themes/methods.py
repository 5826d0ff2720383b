"""`themes.…`: the looks that plugins bring for the terminal. A theme is data: a style for each of some roles."""

import builtins
import re
from pathlib import Path

import msgspec

from harness_core.agent.request import caller_in, working_folder
from harness_core.api.table import method
from harness_core.errors import NotFound, PluginError
from harness_core.plugins.registry import PluginRegistry
from harness_core.storage.settings import SettingsFile
from harness_core.storage.text import MAX_SIZE, parse_json, read_toml
from hookspecs.frozen import Frozen
from hookspecs.text import decoded

_COLOUR = "black|red|green|yellow|blue|magenta|cyan|white|#[0-9a-fA-F]{6}"
_WORD = f"(bold|dim|italic|underline|reverse|(on )?({_COLOUR}))"


class _ThemeFile(Frozen, frozen=True):
    styles: dict[str, str]

    def __post_init__(self) -> None:
        for role, style in self.styles.items():
            if not re.fullmatch(f"{_WORD}( {_WORD})*", style):
                raise ValueError(f'the style of {role[:40]!r} is not one such as "bold #ff8800" or "black on green"')


class Theme(Frozen, frozen=True):
    """`styles` is given by `themes.get` and `themes.use` alone."""

    id: str
    name: str
    plugin_id: str
    path: str
    styles: dict[str, str] = {}


class ThemesMethods:
    """`harness.themes`: listing themes, and choosing one."""

    def __init__(self, registry: PluginRegistry, settings: SettingsFile) -> None:
        self._registry = registry
        self._settings = settings

    @method
    def get(
        self, *, cwd: str | Path | None = None, agent_id: str | None = None, project_id: str | None = None
    ) -> Theme | None:
        """The saved theme, or null for the default."""
        name = self._settings.read().theme
        return _load(name, self.list(cwd=cwd, agent_id=agent_id, project_id=project_id)) if name else None

    @method
    def use(
        self,
        name: str | None,
        *,
        cwd: str | Path | None = None,
        agent_id: str | None = None,
        project_id: str | None = None,
    ) -> Theme | None:
        """Save a theme, by its name or id. Null goes back to the default."""
        theme = _load(name, self.list(cwd=cwd, agent_id=agent_id, project_id=project_id)) if name else None
        with self._settings.edit() as settings:
            if theme:
                settings["theme"] = theme.id
            else:
                settings.pop("theme", None)
        return theme

    @method
    def list(
        self, *, cwd: str | Path | None = None, agent_id: str | None = None, project_id: str | None = None
    ) -> builtins.list[Theme]:
        """The themes that are switched on for that caller."""
        folder, registry = working_folder(cwd), self._registry
        eligibility = registry.eligibility(caller_in(folder, agent_id, project_id))
        return [
            Theme(one.id(plugin.id), one.name, plugin.id, str(plugin.path / one.path))
            for plugin in registry.catalog.discover(folder).values()
            for one in plugin.description.contributions
            if one.kind == "theme" and one.path and plugin.path
            if eligibility.is_on(plugin, one.id(plugin.id)) and eligibility.obstacle(plugin) is None
        ]


def _load(name: str, themes: list[Theme]) -> Theme:
    theme = next((one for one in themes if name.lower() in (one.id.lower(), one.name.lower())), None)
    if theme is None:
        raise NotFound.among("theme", name, (one.name for one in themes), "Attach its plugin, or choose with /theme.")
    path = Path(theme.path)
    if path.suffix.lower() == ".toml":
        return theme.replace(styles=read_toml(path, _ThemeFile, PluginError).styles)
    try:
        with open(path, "rb") as file:
            return theme.replace(styles=parse_json(decoded(file.read(MAX_SIZE)), _ThemeFile).styles)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise PluginError(f"Cannot read {path}: {error}.") from error
