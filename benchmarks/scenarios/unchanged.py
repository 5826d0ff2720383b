"""Finding that a plugin of 5,000 files is unchanged, beside a bare walk that stats each file."""

import os
import time
from statistics import median

from bench import Row
from harness_core import Harness
from harness_core.plugins.reader import PluginReader
from harness_core.plugins.registry import PluginRegistry
from harness_core.testing.projects import write_plugin


def measure(bench):
    files = {f"part_{n // 50}/module_{n}.py": f"# {n}\n" * 3000 for n in range(5000)}
    state = bench.folder / "unchanged/state"
    with Harness(bench.folder / "unchanged/data", state) as harness:
        plugin = harness.plugins.install(write_plugin(bench.folder / "unchanged", "large", "", files=files))
        time.sleep(2.1)  # until the file system's clock has moved on, files are read again each time
        harness.plugins.list()
        open_reader = harness._container.get(PluginRegistry).catalog.reader

    def check(reader):
        assert reader.installed(state / "installed/large").hash == plugin.hash

    ways = [
        lambda: check(open_reader),
        lambda: check(PluginReader(state)),
        lambda: stat_walk(plugin.path),
    ]
    rounds = [list(map(timed, ways)) for _ in range(21)]
    again, first, walk = (1000 * median(column) for column in zip(*rounds, strict=True))
    yield Row("A 5,000-file plugin found unchanged", again, "a stat walk", walk, 1.25, "ms")
    yield Row("The same, reading the cache as a new process does", first, "a stat walk", walk, 1.5, "ms")


def stat_walk(folder):
    for parent, _, names in os.walk(folder):
        for name in names:
            os.lstat(f"{parent}/{name}")


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
