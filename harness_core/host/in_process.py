"""Running the harness's and the application's own plugins, inside the host."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from blake3 import blake3

from harness_core.errors import HarnessError, StorageError
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.ctx_services import Services
from harness_core.host.features import FeatureHooks
from harness_core.host.host_access import HostAccess
from harness_core.host.loaded_plugin import Crash, PluginCall, wrong_result
from harness_core.plugins.in_process import Objects
from harness_core.plugins.plugin import Plugin
from harness_core.ports.secrets import SecretStore
from harness_core.redaction import safe_to_record
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import stamp
from harness_core.storage.forks import in_each_process
from harness_core.storage.roots import Roots
from harness_core.worker.awaiting import Awaiter
from harness_core.worker.contract import ContractError, hook_types
from harness_core.worker.plugin_code import PluginCode
from harness_core.worker.registration import Registration
from hookspecs import Context, Host, ModelError, ToolError

_EXPECTED = (ToolError, ModelError, HarnessError)


class _Known(Versioned):
    plugins: dict[str, tuple[str, Registration]] = {}


class InProcessLoader:
    """Keeps a runtime for each plugin in the host. What a built-in one registers is cached by its files."""

    def __init__(self, roots: Roots, services: Services, secrets: SecretStore, features: FeatureHooks) -> None:
        self._roots = roots
        self._services = services
        self._host_for = partial(HostAccess, roots, secrets, features)
        self._awaiter = Awaiter()  # shared, since the application's tools are loaded afresh for each turn
        self._runtimes: dict[str, InProcessRuntime] = {}
        self._cache = Document(roots.state / "cache/own-registrations.json", _Known, cache=True)
        self._unsaved: dict[str, tuple[str, Registration]] = {}
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def runtime(self, plugin: Plugin, settings: dict[str, Any]) -> InProcessRuntime:
        with self._lock:
            runtime = self._runtimes.get(plugin.key)
            if runtime is None or runtime.plugin.objects is not plugin.objects or runtime.settings != settings:
                assert plugin.objects
                runtime = self._runtimes[plugin.key] = self.new_runtime(plugin, settings, plugin.objects)
            return runtime

    def new_runtime(self, plugin: Plugin, settings: dict[str, Any], objects: Objects) -> InProcessRuntime:
        shared = self._roots.plugin_data(plugin.key), self._services, self._host_for, self._awaiter
        if plugin.origin != "builtin" or plugin.path is None:
            return InProcessRuntime(plugin, objects, settings, *shared)
        files = [stamp(f"{plugin.path}/{name}") for name in sorted(os.listdir(plugin.path)) if name.endswith(".py")]
        digest = blake3(msgspec.json.encode([files, settings])).hexdigest(16)
        if (known := self._cache.read().plugins.get(plugin.key)) and known[0] == digest:
            return InProcessRuntime(plugin, objects, settings, *shared, known=known[1])
        runtime = InProcessRuntime(plugin, objects, settings, *shared)
        self._unsaved[plugin.key] = digest, runtime.registration
        return runtime

    def close(self) -> None:
        self._awaiter.close()
        unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            with suppress(StorageError), self._cache.edit() as known:
                known.plugins |= unsaved


class InProcessRuntime:
    """Runs one plugin in the host. If its registration is `known`, it is imported only when it is first called."""

    def __init__(
        self,
        plugin: Plugin,
        objects: Objects,
        settings: dict[str, Any],
        data_dir: Path,
        services: Services,
        host_for: Callable[[CallContext, Plugin, str | None], Host],
        awaiter: Awaiter,
        known: Registration | None = None,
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
        self._load = partial(self._import, objects, context, awaiter, is_known=known is not None)
        self._loaded: PluginCode | None = None
        self._lock = threading.Lock()
        try:
            self.registration = known or self._code().registration
        except BaseException as error:
            _report(error, context, _EXPECTED)

    def invoke(self, call: PluginCall, context: CallContext) -> Any:
        kind, key = call.kind, call.key
        try:
            host = partial(self._host_for, context, self.plugin, key if kind in ("tool", "preview") else None)
            code = self._loaded or self._code()
            value = code.invoke(kind, key, call.args, partial(self._ctx, context), host, call.on_chunk)
        except BaseException as error:
            if self.plugin.origin == "application":
                _report_privately(error, context, call)
            if not isinstance(error, Exception):  # ours never exit, so it is the program's, as from a signal handler
                raise
            _report(error, context, _EXPECTED)
        if not isinstance(value, call.returns):
            raise wrong_result(call.returns)
        return value

    def _code(self) -> PluginCode:
        with self._lock:
            self._loaded = self._loaded or self._load()
            return self._loaded

    def _import(self, objects: Objects, context: CallContext, awaiter: Awaiter, *, is_known: bool) -> PluginCode:
        carriers, in_process = objects(), not self.plugin.third_party
        if carriers and not is_known:
            from harness_core.worker.hook_checks import check_hooks

            check_hooks(carriers, in_process=in_process)
        ctx, rewrites = self._ctx(context), self.plugin.description.rewrites
        return PluginCode(carriers, ctx, awaiter, in_process=in_process, is_known=is_known, rewrites=rewrites)

    def _ctx(self, context: CallContext) -> Context:
        ask = partial(self._services.ask, context, self.plugin)
        deps = context.deps if self.plugin.origin == "application" else None
        return Context(self.settings, self._data_dir, context.facts(), ask, deps)


def _report(error: BaseException, context: CallContext, expected: tuple[type[Exception], ...]) -> NoReturn:
    """Turn whatever else a plugin raises, even its own `SystemExit`, into a `Crash`."""
    if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and _is_from_signal_handler(error)):
        raise error
    context.cancel.check()
    if isinstance(error, expected):
        raise error
    import traceback

    summary = str(error) if isinstance(error, ContractError) else f"{type(error).__name__}: {error}"
    raise Crash(*map(context.redactor.text, (summary, traceback.format_exc()))) from error


def _is_from_signal_handler(error: SystemExit) -> bool:
    """Then the program is being stopped. A tool that exits by itself, as `argparse` does, has only failed."""
    from traceback import walk_tb

    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in walk_tb(error.__traceback__))


def _report_privately(error: BaseException, context: CallContext, call: PluginCall) -> NoReturn:
    """An application's exception may quote secrets that no redactor knows, so only its own log gets the whole text.

    An event that is parked must say why, to whoever may retry it.
    """
    is_tool = call.kind in ("tool", "check")
    try:
        _report(error, context, (ToolError,) if is_tool else _EXPECTED)
    except Crash as crash:
        import logging

        what = f"tool {call.key}" if is_tool else f"application's {call.label}"
        logging.getLogger("harness").error("The %s failed.\n%s", what, crash.trace.rstrip())
        if isinstance(error, ContractError):
            raise Crash(str(crash), "") from error
        if call.kind == "hook" and "event" in hook_types(call.label):
            raise Crash(context.redactor.text(safe_to_record(error)), "") from error
        raise Crash(f"an unexpected {type(error).__name__}.", "") from error
