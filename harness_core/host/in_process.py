"""Running the harness's and the application's own plugins, inside the host."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from harness_core.errors import HarnessError
from harness_core.host.context import CallContext, SessionResources
from harness_core.host.runtime import Crash, PluginCall, wrong_result
from harness_core.host.services import Services
from harness_core.plugins.plugin import Plugin
from harness_core.worker.awaiting import Awaiter
from harness_core.worker.contract import ContractError
from harness_core.worker.loaded import PluginCode
from hookspecs import Context, Host, ModelError, ToolError

_EXPECTED = (ToolError, ModelError, HarnessError)


class InProcessRuntime:
    def __init__(
        self,
        plugin: Plugin,
        objects: Callable[[], Sequence[object]],
        settings: dict[str, Any],
        data_dir: Path,
        services: Services,
        host_for: Callable[[CallContext, Plugin, str | None], Host],
        awaiter: Awaiter,
    ) -> None:
        self.settings = settings
        self.plugin = plugin
        self._data_dir = data_dir
        self._services = services
        self._host_for = host_for
        context = CallContext(SessionResources())
        for name, setting in plugin.description.settings.items():
            if setting.type == "secret":
                context.redactor.add(name, settings[name])
        with _reporting(context):
            self._loaded = PluginCode(objects(), self._ctx(context), awaiter, in_process=not plugin.third_party)
        self.registration = self._loaded.registration

    def invoke(self, invocation: PluginCall, context: CallContext) -> Any:
        kind, key, args, returns, _, on_chunk = invocation
        # Of an application's tool, only a `ToolError` is meant for the model.
        private = kind == "tool" and self.plugin.origin == "application"
        with _reporting(context, (ToolError,) if private else _EXPECTED):
            host = self._host_for(context, self.plugin, key if kind in ("tool", "preview") else None)
            value = self._loaded.invoke(kind, key, args, self._ctx(context), host, on_chunk)
        if not isinstance(value, returns):
            raise wrong_result(returns)
        return value

    def _ctx(self, context: CallContext) -> Context:
        ask = partial(self._services.ask, context, self.plugin)
        deps = context.deps if self.plugin.origin == "application" else None
        return Context(self.settings, self._data_dir, context.facts(), ask, deps)


@contextmanager
def _reporting(context: CallContext, expected: tuple[type[Exception], ...] = _EXPECTED) -> Iterator[None]:
    """Turn whatever else a plugin raises, even `SystemExit`, into a `Crash`."""
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        context.cancel.check()
        if isinstance(error, expected):
            raise
        import traceback

        summary = str(error) if isinstance(error, ContractError) else f"{type(error).__name__}: {error}"
        raise Crash(*map(context.redactor.text, (summary, traceback.format_exc()))) from error
