"""The `host` argument of the harness's and the application's own plugins: files, the shell, downloads, secrets."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Any

from harness_core.host import long_results
from harness_core.host.call_context import CallContext
from harness_core.host.features import FeatureHooks, refusal_of
from harness_core.host.guarded_files import GuardedFiles, resolve
from harness_core.network import Destination
from harness_core.plugins.plugin import Plugin
from harness_core.ports.secrets import SecretStore
from harness_core.storage.roots import Roots
from hookspecs.host import Download, Files, Process, Reach


class HostAccess:
    """The `Host` of one call. `tool` names the tool that is called, if any, whose deny rules then hold."""

    def __init__(
        self,
        roots: Roots,
        secrets: SecretStore,
        features: FeatureHooks,
        context: CallContext,
        plugin: Plugin,
        tool: str | None,
    ) -> None:
        self._roots = roots
        self._secrets = secrets
        self._features = features
        self._context = context
        self._plugin = plugin
        self._tool = tool

    @cached_property
    def files(self) -> Files:
        denials = self._context.denials(self._tool)
        return GuardedFiles(self._roots, self._cwd, self.is_kept_output, denials, self._context.dirs)

    @property
    def memo(self) -> dict[str, Any]:
        return self._context.resources.keep(("memo", self._plugin.id), dict[str, Any])

    def secret(self, name: str) -> str | None:
        self._keys.add(name)
        value = self._secrets.get(f"plugin:{self._plugin.id}/{name}") or os.environ.get(name) or None
        self._context.redactor.add(name, value)
        return value

    def redact(self, text: str) -> str:
        return self._context.redactor.text(text)

    def shell(self, command: str, *, confined: bool = True, needs: Sequence[str] = ()) -> Process:
        from harness_core.host.shell import SessionShell

        shell = SessionShell.of(self._roots, self._features, self._context)
        return shell.start(command, self._context, self._keys, needs, confined=confined)

    def download(
        self, url: str, headers: Mapping[str, str], *, limit: int, seconds: float, reach: Reach = "public"
    ) -> Download:
        from harness_core.http import download

        # An exact address is the plugin's own service, which the model does not choose.
        denials = None if reach == "exact" else self._context.denials(self._tool)
        context = self._context

        def by_rules(address: str, destination: Destination) -> str | None:
            return refusal_of(self._features, context, destination, {"url": address})

        return download(url, headers, context.cancel, limit, seconds, reach, denials, by_rules, context.clock.now)

    def shorten(self, text: str, limit: int) -> str:
        return long_results.shorten(self.redact(text), limit, self._roots, self._context)

    def is_kept_output(self, path: str) -> bool:
        return long_results.is_kept_output(resolve(path, self._cwd), self._roots, self._context)

    def on_interrupt(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        return self._context.cancel.on_cancel(callback)

    @contextmanager
    def until_interrupt(self, callback: Callable[[], object]) -> Iterator[Event]:
        interrupted = Event()

        def interrupt() -> None:
            interrupted.set()
            callback()

        with self._context.cancel.calling(interrupt), self._context.root.cancel.deferring_exit():
            yield interrupted

    def sleep(self, seconds: float) -> None:
        self._context.cancel.sleep(seconds)

    @property
    def _keys(self) -> set[str]:
        return self._context.resources.keep("key variables", set[str])

    @property
    def _cwd(self) -> Path:
        return self._context.cwd or self._roots.plugin_data(self._plugin.id)
