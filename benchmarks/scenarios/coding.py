"""The coding tools beside Pi's, as whole processes. Pi searches with ripgrep and fd, so those rows need them."""

import shutil
import subprocess
from functools import partial

from bench import Row
from harness_core.testing.script import call

FILES = 20_000
IGNORED = [f"{start}{n}{end}" for n in range(20) for start, end in (("*.tmp", ""), ("build", "/"), ("/local", ".cfg"))]


def measure(bench):
    ours = bench.harness(bench.home("coding"), "run", "go", "--allow", "bash")
    pi = bench.pi("coding", words=("--tools", "read,bash,edit,write,grep,find,ls", "-p", "go"))
    compare = partial(bench.compare, ours, pi, rounds=3)

    costs = compare(steps=[*(call("bash", command=f"echo $((6 * 7))-{n}") for n in range(50)), done_if("42-49")])
    yield row("50 `bash` calls, ours in the sandbox", costs, 0.45)

    plant(bench.work)
    copying = call("bash", command="mkdir build0 && cp -r src/package_1[0-3] build0 && rm -r build0 && echo copied")
    costs = compare(steps=[copying, done_if("copied")])
    yield row("A command that makes and deletes 2,000 ignored files", costs, None)
    if shutil.which("rg"):
        costs = compare(steps=[call("grep", pattern=r"def step_\d+_of_12345\("), done_if("file_12345.py")])
        yield row(f"One `grep` of {FILES:,} files", costs, 0.6)
    if shutil.which("fd") or shutil.which("fdfind"):
        costs = compare(steps=[call("find", pattern="*_12345.py"), done_if("file_12345.py")])
        yield row(f"One `find` among {FILES:,} files", costs)


def row(name, costs, target=0.5):
    return Row(name, costs[0].seconds, "Pi", costs[1].seconds, target)


def done_if(text):
    return lambda last: "Done." if text in last else last


def plant(top):
    """A repository with ten files of 4 KB in each folder, and 60 ignore rules."""
    subprocess.run(["git", "init", "-q", top], check=True)
    (top / ".gitignore").write_text("\n".join(IGNORED))
    for n in range(FILES):
        (folder := top / f"src/package_{n // 500}/module_{n // 10}").mkdir(parents=True, exist_ok=True)
        text = "".join(
            f"def step_{step}_of_{n}(items):\n    return [item + {step} for item in items]\n\n" for step in range(60)
        )
        (folder / f"file_{n}.py").write_text(text)
    subprocess.run(["git", "-C", top, "add", "."], check=True)
