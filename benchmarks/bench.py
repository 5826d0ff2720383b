"""Whole processes, timed in turn against one scripted loopback server."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from servers import ResponsesServer

from harness_core import Harness
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.projects import write_plugin
from harness_core.testing.script import Script, call
from hookspecs import ToolCall

PEERS = Path(__file__).parent / ".peers"
WARM_UP_STEPS = 12
ENOUGH = 8
"""Seconds. A command that has been timed for this long sits out the other rounds."""

# A child's peak memory starts from its parent's, so a process that is as small as can be does the launching.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", status, time.perf_counter() - started, usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)))
"""

CODEX_CONFIG = """
model = "mock"
model_provider = "mock"
model_context_window = 100_000_000
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false, shell_snapshot = false }}
model_providers.mock = {{ name = "mock", base_url = "{url}", wire_api = "responses" }}
"""


class Row(NamedTuple):
    name: str
    ours: float
    peer: str
    theirs: float
    target: float | None
    unit: str = "s"

    @property
    def missed(self):
        return self.target is not None and self.ours / self.theirs > self.target

    def __str__(self):
        figures = f"{self.ours:.3g} {self.unit} | {self.peer}: {self.theirs:.3g} {self.unit}"
        target = f"{self.target or 'none'}{' MISSED' * self.missed}"
        return f"| {self.name} | {figures} | {self.ours / self.theirs:.3g} | {target} |"


class Command(NamedTuple):
    words: list
    environment: dict
    translate: Callable = lambda call: call
    """Turns a call of one of our tools into a call of this program's."""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.work = folder / "work"
        self.work.mkdir()
        self.server = ChatServer(Script(), remember=False)
        self._servers = ExitStack()

    def __enter__(self):
        self._servers.enter_context(self.server)
        return self

    def __exit__(self, *exception):
        self._servers.close()

    def home(self, name, plugins=()):
        """A harness home in which each (id, code) or (id, code, manifest) is installed, trusted and attached."""
        home = self.folder / name
        with Harness(home / "data", home / "state") as harness:
            for id, *source in plugins:
                installed = harness.plugins.install(write_plugin(home / "sources", id, *source))
                harness.plugins.trust(id, installed.hash)
                assert harness.plugins.attach(id).obstacle is None
        return home

    def harness(self, home, *words):
        environment = {
            "HARNESS_HOME": str(home),
            "HARNESS_MODEL": "openai-chat:mock",
            "OPENAI_BASE_URL": self.server.url,
            "OPENAI_API_KEY": "x",
        }
        return Command([Path(sys.executable).with_name("harness"), *words], environment)

    def pi(self, name, extensions=(), words=("-p", "go")):
        """Pi with each (id, code) as an extension, and with its network checks, compaction and retries off."""
        (home := self.folder / name / "pi").mkdir(parents=True)
        model = {"id": "mock", "contextWindow": 100_000_000, "maxTokens": 4096}
        provider = {"baseUrl": self.server.url, "api": "openai-completions", "apiKey": "x", "models": [model]}
        off = {"enabled": False}
        settings = {"compaction": off, "retry": off, "cacheWarming": "off"}
        settings |= {"enableAnalytics": False, "enableInstallTelemetry": False}
        (home / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))
        (home / "settings.json").write_text(json.dumps(settings))
        (home / "extensions").mkdir()
        for id, code in extensions:
            (home / f"extensions/{id}.js").write_text(code)
        environment = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
        command = [PEERS / "pi/node_modules/.bin/pi", "--provider", "mock", "--model", "mock", *words]
        return Command(command, environment | {"PI_CODING_AGENT_DIR": str(home)})

    def crush(self):
        """Crush with its metrics, provider updates and summaries off."""
        (config := self.folder / "crush/.config/crush").mkdir(parents=True)
        # It asks its small model for a title while the turn runs, which must not use up a step.
        titles = self._servers.enter_context(ChatServer(Script("A title"), remember=False))
        model = {"id": "mock", "context_window": 100_000_000, "default_max_tokens": 4096}
        providers = {
            size: {"type": "openai-compat", "base_url": server.url, "api_key": "x", "models": [model]}
            for size, server in (("large", self.server), ("small", titles))
        }
        chosen = {size: {"provider": size, "model": "mock"} for size in providers}
        off = "metrics", "provider_auto_update", "default_providers", "auto_summarize"
        settings = {"providers": providers, "models": chosen, "options": {f"disable_{x}": True for x in off}}
        (config / "crush.json").write_text(json.dumps(settings))

        def translate(ours):
            if ours.name == "read":
                return call("view", file_path=ours.args["path"])
            return call("bash", command=ours.args["command"], description="A step")

        command = [PEERS / "crush/bin/crush", "run", "-q", "--data-dir", self.folder / "crush/data", "go"]
        return Command(command, {"HOME": str(self.folder / "crush")}, translate)

    def codex(self):
        """Codex's native program, in its sandbox, without its Node launcher. It has no tool to read with but `cat`."""
        (home := self.folder / "codex").mkdir()
        server = self._servers.enter_context(ResponsesServer(self.server.script, remember=False))
        (home / "config.toml").write_text(CODEX_CONFIG.format(url=server.url))

        def translate(ours):
            return call("exec_command", cmd=ours.args.get("command") or f"cat {ours.args['path']}", login=False)

        [program] = PEERS.glob("codex/node_modules/@openai/codex-*/vendor/*/bin/codex")
        command = [program, "exec", "--skip-git-repo-check", "-s", "workspace-write", "go"]
        return Command(command, {"HOME": str(home), "CODEX_HOME": str(home)}, translate)

    def compare(self, *commands, steps=(), rounds=7, expect="Done."):
        """Each command's median cost. They take turns, and must print `expect`.

        A first round warms caches and is not counted, so it plays only the end of a long script.
        """
        for command in commands:
            self._once(command, steps[-WARM_UP_STEPS:], expect)
        costs = [[] for _ in commands]
        for _ in range(rounds):
            for command, so_far in zip(commands, costs, strict=True):
                if sum(cost.seconds for cost in so_far) < ENOUGH:
                    so_far.append(self._once(command, steps, expect))
        return [Cost(*map(median, zip(*column, strict=True))) for column in costs]

    def _once(self, command, steps, expect):
        self.server.script.play(*(command.translate(step) if isinstance(step, ToolCall) else step for step in steps))
        done = subprocess.run(
            [sys.executable, "-S", "-c", LAUNCHER, *command.words],
            cwd=self.work,
            env=os.environ | command.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        status, seconds, mebibytes = done.stdout.split()[-3:]
        assert status == "0" and expect in done.stdout, (command.words, done.stdout[-1000:], done.stderr[-1000:])
        return Cost(float(seconds), float(mebibytes))
