import json
import os
import subprocess
import sys

from support import ROOT

RUN = """
import json, pathlib, resource, sys
from bench import Bench
from scenarios.sessions import measure
resource.setrlimit(resource.RLIMIT_NOFILE, (128, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
with Bench(pathlib.Path(sys.argv[1])) as bench:
    print(json.dumps({row.unit: row.ours - row.theirs for row in measure(bench, *map(int, sys.argv[2:]))}))
"""


def test_many_sessions_cross_nothing_and_leave_nothing(tmp_path):
    """The benchmark checks each answer and event itself."""
    sizes = [] if os.environ.get("HARNESS_SOAK") == "1" else ["8", "76", "36"]
    command = [sys.executable, "-c", RUN, tmp_path, *sizes]
    done = subprocess.run(command, cwd=ROOT / "benchmarks", capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    growth = json.loads(done.stdout)
    assert max(growth["threads"], growth["descriptors"], growth["processes"]) < 12, growth
