"""A coding task as people really set it up, beside Pi: a checkout with instructions and deny rules, in `auto` mode."""

import json
import shutil
import subprocess
from pathlib import Path

import harness_core
from bench import Row
from harness_core.testing.script import call

FILES = ("agent/loop.py", "agent/tools/gate.py", "host/dispatch.py", "storage/files.py", "server/lines.py")
KEY = "sk-" + "0123456789abcdef" * 4
"""Long enough to be looked for in every result."""


def measure(bench):
    check_out(bench.work)
    ours = bench.harness(bench.home("task"), "run", "go", "--mode", "auto")
    ours.environment["OPENAI_API_KEY"] = KEY
    pi = bench.pi("task", words=("--tools", "read,bash,edit,write,grep,find,ls", "-p", "go"))._replace(translate=for_pi)

    costs = bench.compare(ours, pi)
    yield Row("One prompt in a checkout", costs[0].seconds, "Pi", costs[1].seconds, 0.5)
    steps = [step for name in FILES for step in work_on(Path("harness_core", name))]
    costs = bench.compare(ours, pi, steps=[*steps, lambda last: "Done." if last.startswith("2") else last])
    yield Row("A task of 40 mixed calls there", costs[0].seconds, "Pi", costs[1].seconds, 0.5)


def work_on(path):
    """Find a file, change it and change it back. The last call prints 2 only if both edits were made."""
    before, after = path.parent / f"{path.stem}.before", '"""Edited. '
    first = (Path(harness_core.__file__).parents[1] / path).read_text().partition("\n")[0]
    return [
        call("ls", path=str(path.parent)),
        call("find", pattern=f"{path.stem}*.py"),
        call("grep", pattern=rf"import .*\b{path.stem}\b"),
        call("read", path=str(path)),
        call("edit", path=str(path), old=first, new=after + first[3:]),
        call("bash", command=f"git diff --stat {path} > {before}"),
        call("edit", path=str(path), old=after, new='"""'),
        call("bash", command=f"git diff --stat {path} | cat - {before} | wc -l"),
    ]


def for_pi(ours):
    if ours.name != "edit":
        return ours
    return call("edit", path=ours.args["path"], edits=[{"oldText": ours.args["old"], "newText": ours.args["new"]}])


def check_out(top):
    """The harness's own source, as a repository."""
    source = Path(harness_core.__file__).parent
    shutil.copytree(source, top / "harness_core", ignore=shutil.ignore_patterns("__pycache__"))
    (top / "AGENTS.md").write_text("Run the tests before you finish.\n" * 100)
    (top / "harness_core/AGENTS.md").write_text("Give every function its types.\n" * 50)
    (top / ".claude").mkdir()
    denied = ["Read(./.env)", "Read(./secrets/**)", "Edit(./migrations/**)"]
    (top / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": denied}}))
    author = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
    for words in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Begin")):
        subprocess.run(["git", "-C", top, *words], check=True)
