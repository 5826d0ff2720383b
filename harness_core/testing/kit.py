"""A throwaway harness for tests."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from harness_core.api.harness import Harness
from harness_core.api.plugin_views import PluginView
from harness_core.errors import HarnessError
from harness_core.ports.presets import PRESETS
from harness_core.run_events import PluginMessage, RunEvent, RunResult
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.debugging import InProcessPlugins
from harness_core.testing.script import Script, Step
from hookspecs import ToolCall

if TYPE_CHECKING:
    import pytest


class Kit:
    """A throwaway harness. Its workers and tools are real; only the model is a script, on a loopback server."""

    def __init__(self, folder: Path, server: ChatServer) -> None:
        self.folder = folder
        self.server = server
        self.work = folder / "work"
        """The working folder."""
        self.work.mkdir()
        self.harness = Harness()
        self.data, self.state = self.harness.roots
        self.events: list[RunEvent] = []
        self._loaded: list[str] = []
        self._prepare: Callable[[], object] = lambda: None

    @classmethod
    @contextmanager
    def opened(cls, folder: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Self]:
        """Point this process, and the `harness` commands that it starts, at a home in `folder`."""
        of_providers = {name for preset in PRESETS.values() for name in preset.variables}
        for name in list(os.environ):
            if name in of_providers or name.startswith(("HARNESS_", "OPENAI_", "ANTHROPIC_")):
                monkeypatch.delenv(name)
        with ChatServer(Script()) as server:
            monkeypatch.setenv("HARNESS_HOME", str(folder / "home"))
            monkeypatch.setenv("HARNESS_MODEL", "openai-chat:scripted")
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("OPENAI_API_KEY", "test-key-0123456789")
            kit = cls(folder, server)
            monkeypatch.chdir(kit.work)
            try:
                if os.path.isdir(os.path.expanduser("~/.agents/skills")):  # the developer's own are no part of a test
                    kit.harness.plugins.detach("home-skills")
                yield kit
                kit._print_logs()
            finally:
                kit.harness.close()

    def load(self, source: str | Path, **settings: Any) -> PluginView:
        """Install, trust, attach and configure a plugin. The test fails here if it does not load."""
        id = self.activate(source).id
        plugin = self.harness.plugins.configure(id, settings) if settings else self.harness.plugins.show(id)
        if plugin.obstacle and not plugin.obstacle.reason.startswith("idle"):
            raise AssertionError(f"{id} is {plugin.obstacle.reason}\n{plugin.traceback or ''}")
        self._loaded.append(id)
        return plugin

    def activate(self, source: str | Path) -> PluginView:
        """Install, trust and attach a plugin, whether or not it loads."""
        plugins = self.harness.plugins
        installed = plugins.install(source)
        if installed.hash and installed.trust != "no-code":
            plugins.trust(installed.id, plugins.review(installed.id).hash)
        plugins.attach(installed.id)
        return plugins.show(installed.id)

    def run(self, *steps: Step, prompt: str = "go", **options: Any) -> RunResult:
        """Run a turn in which the model takes these steps. The options are those of `sessions.run`.

        It works in this process's folder, which is `work`, unless it has a workspace or `cwd=None`.
        """
        self.server.script.play(*steps)
        session = self.harness.sessions.find(options["session_id"]) if options.get("session_id") else None
        if not (options.get("workspace") or (session and session.workspace)):
            options.setdefault("cwd", ".")
        run = self.harness.sessions.run(prompt, **{"on_event": self.events.append, **options})
        if failure := self.server.script.failure:
            raise failure
        return run

    def result_of(self, tool_call: ToolCall, **options: Any) -> str:
        """What the model is told when it makes one call."""
        run = self.run(tool_call, "Done.", **options)
        if run.status != "done":
            raise AssertionError(f"The run ended as {run.status}. {run.error}")
        return self.results()[-1]

    def results(self) -> list[str]:
        """The tool results in the last request."""
        return [message["content"] for message in self.server.requests[-1]["messages"] if message["role"] == "tool"]

    def offered(self) -> list[str]:
        """The names of the tools in the last request."""
        return [tool["function"]["name"] for tool in self.server.requests[-1].get("tools", [])]

    def sent(self) -> str:
        """All the text in the last request: the system prompt and the messages."""
        return "\n".join(str(message.get("content") or "") for message in self.server.requests[-1]["messages"])

    def notices(self) -> list[str]:
        """What plugins have said with `ctx.notify`."""
        return [body.message for event in self.events if isinstance(body := event.body, PluginMessage)]

    def reopen(self, **options: Any) -> None:
        """Close the harness, which ends its sessions and waits for its events, and open another on the same home."""
        self.harness.close()
        self.harness = Harness(**options)
        self._prepare()

    def run_in_process(self, monkeypatch: pytest.MonkeyPatch) -> None:
        """From now on, run plugins from their source in this process, as `--harness-in-process` does."""
        self._prepare = lambda: self.harness.add_feature(InProcessPlugins, add_path=monkeypatch.syspath_prepend)
        self._prepare()

    def _print_logs(self) -> None:
        """pytest shows this for a test that failed. A hook's traceback would otherwise stay in its worker."""
        for id in self._loaded:
            with suppress(HarnessError, OSError):  # the test may have removed it
                plugin = self.harness.plugins.show(id)
                print(*filter(None, (plugin.log, plugin.last_error, plugin.traceback)), sep="\n")
