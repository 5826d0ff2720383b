"""What `ctx` can ask of the host. Features add their own services, with the hook `plugin_services`."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec

from harness_core.errors import HarnessError, PluginError, Refused
from harness_core.host.call_context import CallContext
from harness_core.host.features import FeatureHooks
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.run_events import ExtensionNotice, PluginMessage, PluginProgress, PluginStatus, PluginWidget
from harness_core.storage.document import Document, Versioned
from harness_core.storage.text import MAX_DEPTH, is_too_deep
from harness_core.worker.registration import Text
from harness_core.worker.signatures import Signature
from hookspecs import ToolError

MAX_STATE = 1 << 20
MAX_NOTICES = 10_000
"""For one plugin in one run. Further ones are dropped."""
_NOT_REDACTED = ("call", "scripts.check")
"""An app may need a secret, and a command is only looked up. All else is shown, stored or sent to a model."""

Short = Annotated[str, msgspec.Meta(max_length=10_000)]
Long = Annotated[str, msgspec.Meta(max_length=1_000_000)]
Line = Annotated[str, msgspec.Meta(max_length=2000)]


class PluginStates(Versioned):
    plugins: dict[str, dict[str, Any]] = {}


class Services:
    """The host's side of `ctx`. A service is a function of the context, the plugin, and checked arguments."""

    def __init__(self, registry: PluginRegistry, features: FeatureHooks) -> None:
        self._registry = registry
        self._features = features
        self._signatures: dict[str, Signature] = {}
        self._own: dict[str, Callable[..., Any]] = {
            "log": self._log,
            "refused": self._refused,
            "scripts.check": self._check_scripts,
            "state.get": self._get_state,
            "state.update": self._update_state,
            "progress": _progress,
            "notify": _notify,
            "set_status": _set_status,
            "set_widget": _set_widget,
        }

    @cached_property
    def _added(self) -> dict[str, Callable[..., Any]]:
        """Asking for these loads features that a plain prompt does without."""
        return {name: service for some in self._features.plugin_services() for name, service in some.items()}

    def ask(self, context: CallContext, plugin: Plugin, name: str, args: dict[str, Any]) -> Any:
        """Serve a plugin. A refusal or a failure is a `ToolError`, which is raised in the plugin."""
        service = self._own.get(name) or self._added.get(name)
        if service is None:
            raise ToolError(f"The host has no service {name!r}.")
        if is_too_deep(args):
            raise ToolError(f"ctx.{name}: the value nests more than {MAX_DEPTH} deep.")
        if name not in self._signatures:
            self._signatures[name] = Signature(service, ("context", "plugin"))
        if name not in _NOT_REDACTED:
            args = {key: context.redactor.json(value) for key, value in args.items()}
        try:
            return service(context, plugin, **self._signatures[name].bind(args))
        except (HarnessError, msgspec.ValidationError) as error:
            context.cancel.check()
            raise ToolError(f"ctx.{name}: {error}") from error

    def _log(self, context: CallContext, plugin: Plugin, message: str) -> None:
        self._registry.health.log(plugin.key, message + "\n")

    def _refused(self, context: CallContext, plugin: Plugin, kind: Literal["network", "exec"], target: Line) -> None:
        """A worker stops these calls before the kernel sees them, while it still knows the host's name."""
        from harness_core.plugins.refusals import Refusals
        from harness_core.worker.confine import record

        record.add(Refusals.of_plugin(self._registry.roots, plugin.key).opened(), record.Refusal(kind, target))

    def _check_scripts(self, context: CallContext, plugin: Plugin, command: str) -> None:
        """What the command hooks' adapter asks just before it runs one."""
        from harness_core.plugins import scripts

        if command not in scripts.commands_of(plugin.description):
            raise PluginError(f"That is not a command of {plugin.id}.")
        scripts.check(self._registry.trust_file.read(), plugin, command, context.cwd)

    def _get_state(self, context: CallContext, plugin: Plugin) -> dict[str, Any]:
        return self._states(context).read().plugins.get(plugin.id, {})

    def _update_state(
        self, context: CallContext, plugin: Plugin, changed: dict[str, Any], before: list[str], after: list[str]
    ) -> None:
        """`before` and `after` are the keys that the call saw, in order. Those that others have added follow them."""
        with self._states(context).edit() as states:
            values, seen = states.plugins.get(plugin.id, {}) | changed, set(before)
            state = {key: values[key] for key in after if key in values}
            state |= {key: value for key, value in values.items() if key not in seen}
            if len(msgspec.json.encode(state)) > MAX_STATE:
                raise Refused(f"The state may have at most {MAX_STATE >> 20} MiB. Keep more in ctx.data_dir.")
            states.plugins[plugin.id] = state

    def _states(self, context: CallContext) -> Document[PluginStates]:
        if context.session_id is None:
            raise Refused("There is no session here. Use ctx.data_dir.")
        return Document(self._registry.roots.session_folder(context.session_id) / "state.json", PluginStates)


def _notice(context: CallContext, notice: ExtensionNotice) -> None:
    context.notices[notice.plugin_id] += 1
    if context.notices[notice.plugin_id] <= MAX_NOTICES:
        context.emit(notice)


def _progress(context: CallContext, plugin: Plugin, message: Line, fraction: float | None) -> None:
    _notice(context, PluginProgress(plugin.id, message, fraction))


def _notify(context: CallContext, plugin: Plugin, message: Text, level: Literal["info", "warning", "error"]) -> None:
    _notice(context, PluginMessage(plugin.id, message, level))


def _set_status(context: CallContext, plugin: Plugin, text: Line | None) -> None:
    _notice(context, PluginStatus(plugin.id, text))


def _set_widget(
    context: CallContext, plugin: Plugin, lines: Annotated[list[Line], msgspec.Meta(max_length=50)]
) -> None:
    _notice(context, PluginWidget(plugin.id, lines))
