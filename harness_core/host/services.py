"""What `ctx` can ask of the host. Higher layers add the services that they own."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec

from harness_core.errors import HarnessError, Refused
from harness_core.host.health import Health
from harness_core.host.occasion import Occasion
from harness_core.plugins.plugin import Plugin
from harness_core.store.document import Document, Versioned
from harness_core.store.nesting import MAX_DEPTH, is_too_deep
from harness_core.store.roots import Roots
from harness_core.worker.registration import Text
from harness_core.worker.signatures import Signature
from hookspecs import ToolError

MAX_STATE = 1 << 20
MAX_NOTICES = 10_000
"""For one plugin in one run. Further ones are dropped."""

Line = Annotated[str, msgspec.Meta(max_length=2000)]


class _States(Versioned):
    plugins: dict[str, dict[str, Any]] = {}


class Services:
    def __init__(self, roots: Roots, health: Health) -> None:
        self._roots = roots
        self._health = health
        self._functions: dict[str, Callable[..., Any]] = {
            "log": self._log,
            "state.get": self._get_state,
            "state.set": self._set_state,
            "progress": _progress,
            "notify": _notify,
            "set_status": _set_status,
            "set_widget": _set_widget,
        }
        self._signatures: dict[str, Signature] = {}

    def add(self, name: str, service: Callable[..., Any]) -> None:
        """`service(occasion, plugin, …)`. Its other parameters are checked against their annotations."""
        self._functions[name] = service

    def ask(self, occasion: Occasion, plugin: Plugin, name: str, args: dict[str, Any]) -> Any:
        """Serve a plugin. A refusal or a failure is a `ToolError`, which is raised in the plugin."""
        if (service := self._functions.get(name)) is None:
            raise ToolError(f"The host has no service {name!r}.")
        if is_too_deep(args):
            raise ToolError(f"ctx.{name}: the value nests more than {MAX_DEPTH} deep.")
        if name not in self._signatures:
            self._signatures[name] = Signature(service, ("occasion", "plugin"))
        if name != "call":  # an app may need the plugin's secret; all else is shown, stored or sent to a model
            args = {key: occasion.redactor.json(value) for key, value in args.items()}
        try:
            return service(occasion, plugin, **self._signatures[name].bind(args))
        except (HarnessError, msgspec.ValidationError) as error:
            occasion.interrupt.check()
            raise ToolError(f"ctx.{name}: {error}") from error

    def _log(self, occasion: Occasion, plugin: Plugin, message: str) -> None:
        self._health.log(plugin.key, message + "\n")

    def _get_state(self, occasion: Occasion, plugin: Plugin) -> dict[str, Any]:
        return self._states(occasion).read().plugins.get(plugin.id, {})

    def _set_state(self, occasion: Occasion, plugin: Plugin, state: dict[str, Any]) -> None:
        if len(msgspec.json.encode(state)) > MAX_STATE:
            raise Refused(f"The state may have at most {MAX_STATE >> 20} MiB. Keep more in ctx.data_dir.")
        with self._states(occasion).edit() as states:
            states.plugins[plugin.id] = state

    def _states(self, occasion: Occasion) -> Document[_States]:
        if occasion.session_id is None:
            raise Refused("There is no session here. Use ctx.data_dir.")
        return Document(self._roots.session_folder(occasion.session_id) / "state.json", _States)


def _notice(occasion: Occasion, plugin: Plugin, kind: str, **data: object) -> None:
    occasion.notices[plugin.id] += 1
    if occasion.notices[plugin.id] <= MAX_NOTICES:
        occasion.emit("extension.notice", pluginId=plugin.id, kind=kind, **data)


def _progress(occasion: Occasion, plugin: Plugin, message: Line, fraction: float | None) -> None:
    _notice(occasion, plugin, "progress", message=message, fraction=fraction)


def _notify(occasion: Occasion, plugin: Plugin, message: Text, level: Literal["info", "warning", "error"]) -> None:
    _notice(occasion, plugin, "notify", message=message, level=level)


def _set_status(occasion: Occasion, plugin: Plugin, text: Line | None) -> None:
    _notice(occasion, plugin, "status", text=text)


def _set_widget(occasion: Occasion, plugin: Plugin, lines: Annotated[list[Line], msgspec.Meta(max_length=50)]) -> None:
    _notice(occasion, plugin, "widget", lines=lines)
