"""Runs the modules in `scenarios/` and prints a table. Each has `measure(bench)`, which yields `Row`s."""

import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent


def run_all(names):
    """Each gets a process of its own, so that none counts the memory of another."""
    print("| Measure | harness | Compared with | Ratio | At most |\n|---|---|---|---|---|", flush=True)
    names = names or sorted(path.stem for path in HERE.glob("scenarios/*.py"))
    return any([subprocess.call([sys.executable, "-P", __file__, "--one", name]) for name in names])  # noqa: C419


def run_one(name):
    sys.path.insert(0, str(HERE))
    from bench import Bench

    missed, started = False, time.monotonic()
    with tempfile.TemporaryDirectory(prefix="harness-bench-") as folder, Bench(Path(folder)) as bench:
        for row in import_module(f"scenarios.{name}").measure(bench):
            print(row, flush=True)
            missed |= row.missed
    print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return missed


if __name__ == "__main__":
    sys.exit(int(run_one(sys.argv[2]) if sys.argv[1:2] == ["--one"] else run_all(sys.argv[1:])))
