"""What checkpoints add to a turn in a large repository, beside the time that Pi takes for one prompt with no tools.

Each run is a new session, so each takes a first checkpoint.
"""

import subprocess
import time

from scenarios.coding import FILES, plant

from bench import Row
from harness_core.testing.script import call


def measure(bench):
    plant(bench.work)
    time.sleep(1)  # git trusts its index only for files that are older than it
    (bench.work / "build0").mkdir()  # every real repository has something ignored
    author = ("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")
    for words in (("init", "-q"), ("add", "-A"), (*author, "commit", "-qm", "first")):
        subprocess.run(["git", *words], cwd=bench.work, check=True)

    homes = on, off = bench.home("checkpoints"), bench.home("no-checkpoints")
    (off / "data/config").mkdir(exist_ok=True)
    (off / "data/config/settings.toml").write_text("checkpoint_megabytes = 0\n")
    commands = [bench.harness(home, "run", "go", "--allow", "bash", "--allow", "edit") for home in homes]
    [pi] = bench.compare(bench.pi("checkpoints"))

    path = "src/package_0/module_0/file_0.py"
    edits = [call("edit", path=path, old=a, new=b) for a, b in (("step_0_", "first_"), ("first_", "step_0_"))]
    appends = [call("bash", command=f"echo '# more' >> src/package_1/module_50/file_{500 + n}.py") for n in range(10)]
    for name, steps in {
        "a turn that only reads": [call("read", path=path), call("bash", command="ls src")],
        "two edits": edits,
        "one command": appends[:1],
        "ten commands": appends,
        "a command that changes 500": [call("bash", command="for f in src/package_3/*/*; do echo '#' >> $f; done")],
        "a build into an ignored folder": [call("bash", command="cp -r src/package_2 build0 && rm -r build0/*")],
    }.items():
        recorded, plain = bench.compare(*commands, steps=[*steps, "Done."])
        assert (on / "state/checkpoints").exists() == (steps[0].name != "read")
        added = max(recorded.seconds - plain.seconds, 0)
        yield Row(f"Checkpoints of {FILES:,} files add, to {name}", added, "Pi, one prompt", pi.seconds, 0.2)
