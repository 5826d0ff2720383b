"""A plugin's typed settings. Secret ones go to the secret store, the rest to `settings.toml`."""

import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec

from harness_core.errors import NotFound, PluginError, Refused, UsageError
from harness_core.plugins.plugin import Description, Plugin, Setting, normalised
from harness_core.ports.secrets import SecretStore
from harness_core.spelling import slip_for
from harness_core.storage.settings import SettingsFile

_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_TYPES = {"string": str, "secret": str, "integer": int, "number": _Finite, "boolean": bool, "list": list[Any]}
_UNSET: tuple[object, ...] = (None, "", [])
_LIST = ".names"
"""A store cannot be searched, and an update may drop a setting, so this entry names a plugin's others."""
_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def is_yes_or_no(text: str) -> bool:
    return text.lower() in (*_WORDS, "true", "false", "1", "0")


def checked(name: str, setting: Setting, value: object) -> Any:
    """The value in the setting's type. Text is read as a person would type it: `5`, `yes`, `a,b` or `["a", "b"]`."""
    try:
        if isinstance(value, str) and setting.type == "list":
            value = _as_list(value)
        elif isinstance(value, str) and setting.type == "boolean":
            value = _WORDS.get(value.lower(), value)
        return msgspec.convert(value, _TYPES[setting.type], strict=not isinstance(value, str))
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"The setting {name!r} must be of type {setting.type}.") from error


def _as_list(text: str) -> object:
    if text.lstrip().startswith("["):
        return msgspec.json.decode(text)
    return [item.strip() for item in text.split(",") if item.strip()]


class PluginSettings:
    """Each plugin's settings, checked against the types that it declares."""

    def __init__(self, file: SettingsFile, secrets: SecretStore) -> None:
        self._file = file
        self._secrets = secrets

    def values(self, plugin: Plugin) -> dict[str, Any]:
        """Every declared setting, with its pinned value, or else the person's, or else its default."""
        _check_pins(plugin)
        if not plugin.description.settings:
            return {}
        chosen = self._file.read().plugins.get(plugin.key, {}) | plugin.pinned
        for name in chosen.keys() - plugin.description.settings.keys():
            if meant := slip_for(name, plugin.description.settings.keys() - chosen.keys(), or_plural=True):
                raise PluginError(f"In settings.toml, [plugins.{plugin.key}] has {name}. Write {meant}.")
        values = {}
        for name, setting in plugin.description.settings.items():
            value = self._secrets.get(_key(plugin.key, name)) if setting.type == "secret" else chosen.get(name)
            value = setting.default if value is None else value
            try:
                values[name] = None if value is None else checked(name, setting, value)
            except UsageError as error:
                raise PluginError(str(error), f"Run: harness plugins configure {plugin.id} {name}=VALUE") from error
        return values

    def unset_required(self, plugin: Plugin) -> list[str]:
        """The required settings that are unset or empty. A plugin with wrong ones fails to load, and says why then."""
        required = [name for name, setting in plugin.description.settings.items() if setting.required]
        try:
            values = self.values(plugin) if required else {}
        except PluginError:
            return []
        return [name for name in required if values[name] in _UNSET]

    def to_pin(self, plugin: Plugin) -> dict[str, Any] | None:
        """What a lock file keeps of them. None if the plugin has no settings but secrets."""
        names, values = pinnable(plugin), self.values(plugin)
        return {name: values[name] for name in names if values[name] is not None} if names else None

    def secrets(self, plugin: Plugin) -> dict[str, str | None]:
        """The values of its secret settings, by name."""
        return {name: self._secrets.get(_key(plugin.key, name)) for name in _secret_names(plugin.description)}

    def ignored(self, plugin: Plugin, is_plugin: Callable[[str], bool]) -> list[str]:
        """What `settings.toml` seems to say to this plugin, to no effect. An update may drop a setting, so no error."""
        tables, declared = self._file.read().plugins, plugin.description.settings
        faults = [
            f"[plugins.{id}] is ignored: write [plugins.{plugin.key}]."
            for id in tables
            if id != plugin.key and slip_for(normalised(id), [plugin.key]) and not is_plugin(id)
        ]
        for name in tables.get(plugin.key, ()):
            if name not in declared:
                faults.append(f"{plugin.id} has no setting {name!r}. It has: {', '.join(declared) or 'none'}.")
            elif declared[name].type == "secret":
                fix = f"Run: harness plugins configure {plugin.id} {name}=VALUE"
                faults.append(f"{name} is ignored, since {plugin.id} keeps it as a secret. {fix}")
        return [f"In settings.toml, {fault}" for fault in faults]

    def configure(self, plugin: Plugin, changes: Mapping[str, object]) -> None:
        """Set all of the values, or none if one is wrong. None restores the default."""
        for name in changes.keys() - plugin.description.settings.keys():
            known = ", ".join(plugin.description.settings) or "none"
            raise NotFound.among("setting", name, plugin.description.settings, f"The settings of {plugin.id}: {known}.")
        for name in changes.keys() & plugin.managed.pinned_by.keys():
            raise Refused(f"The policy {plugin.managed.pinned_by[name]} pins the setting {name} of {plugin.id}.")
        values = {
            name: None if value is None else checked(name, plugin.description.settings[name], value)
            for name, value in changes.items()
        }
        secret = _secret_names(plugin.description)
        self._list_secrets(plugin, [name for name in secret if values.get(name) is not None])
        with self._file.edit() as document:
            for name, value in values.items():
                if name in secret:
                    self._set_secret(_key(plugin.key, name), value)
                elif value is None:
                    document.get("plugins", {}).get(plugin.key, {}).pop(name, None)
                else:
                    document.setdefault("plugins", {plugin.key: {}}).setdefault(plugin.key, {})[name] = value

    def note_secrets(self, plugin: Plugin) -> None:
        """List a plugin's secrets before an update may drop their settings. An earlier release did not list them."""
        self._list_secrets(plugin, [name for name, value in self.secrets(plugin).items() if value is not None])

    def forget_secrets(self, key: str, description: Description) -> None:
        listed = self._listed(key)
        for name in (*_secret_names(description), *(listed and [*listed, _LIST])):
            self._secrets.delete(_key(key, name))

    def forget(self, key: str) -> None:
        if key in self._file.read().plugins:
            with self._file.edit() as document:
                document["plugins"].pop(key, None)

    def _listed(self, key: str) -> list[str]:
        return msgspec.json.decode(self._secrets.get(_key(key, _LIST)) or "[]", type=list[str])

    def _list_secrets(self, plugin: Plugin, names: list[str]) -> None:
        if names and not set(names) <= set(listed := self._listed(plugin.key)):
            self._secrets.set(_key(plugin.key, _LIST), msgspec.json.encode(sorted({*listed, *names})).decode())

    def _set_secret(self, key: str, value: str | None) -> None:
        if value is None:
            self._secrets.delete(key)
        else:
            self._secrets.set(key, value)


def pinnable(plugin: Plugin) -> list[str]:
    return [name for name, setting in plugin.description.settings.items() if setting.type != "secret"]


def _secret_names(description: Description) -> list[str]:
    return [name for name, setting in description.settings.items() if setting.type == "secret"]


def _check_pins(plugin: Plugin) -> None:
    """A misspelt pin would leave the setting to the person."""
    for name, value in plugin.pinned.items():
        by = f"the policy {path}" if (path := plugin.managed.pinned_by.get(name)) else "the lock file"
        if name not in pinnable(plugin):
            raise PluginError(f"{by} pins the setting {name!r}, which {plugin.id} lacks or keeps as a secret.")
        try:
            if value is not None:
                checked(name, plugin.description.settings[name], value)
        except UsageError as error:
            raise PluginError(f"{by} pins a wrong value. {error}") from error


def _key(plugin_key: str, name: str) -> str:
    return f"plugin:{plugin_key}/{name}"
