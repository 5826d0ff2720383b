"""Whole processes, timed in turn against one scripted loopback server."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness_core import Harness
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.projects import write_plugin
from harness_core.testing.script import Script

PEERS = Path(__file__).parent / ".peers"

# A child's peak memory starts from its parent's, so a process that is as small as can be does the launching.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", status, time.perf_counter() - started, usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)))
"""


class Row(NamedTuple):
    name: str
    ours: float
    peer: str
    theirs: float
    target: float
    unit: str = "s"

    @property
    def missed(self):
        return self.ours / self.theirs > self.target

    def __str__(self):
        figures = f"{self.ours:.3g} {self.unit} | {self.peer}: {self.theirs:.3g} {self.unit}"
        return f"| {self.name} | {figures} | {self.ours / self.theirs:.3g} | {self.target}{' MISSED' * self.missed} |"


class Command(NamedTuple):
    words: list
    environment: dict


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.work = folder / "work"
        self.work.mkdir()
        self.server = ChatServer(Script(), remember=False)

    def __enter__(self):
        self.server.__enter__()
        return self

    def __exit__(self, *exception):
        self.server.__exit__()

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

    def compare(self, *commands, steps=(), rounds=7, expect="Done."):
        """Each command's median cost. They take turns, after one round to warm caches, and must print `expect`."""
        costs = [[self._once(command, steps, expect) for command in commands] for _ in range(rounds + 1)][1:]
        return [Cost(*map(median, zip(*column, strict=True))) for column in zip(*costs, strict=True)]

    def _once(self, command, steps, expect):
        self.server.script.play(*steps)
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
