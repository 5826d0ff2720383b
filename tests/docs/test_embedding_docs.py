import re
import subprocess
import sys

import pytest

from harness_core.testing.script import call
from support import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/embedding.md").read_text(), re.DOTALL)
DESK, TOOLS, USERS, OUTPUT, ASYNC, WORKSPACE, FEATURES, CONTRACT = EXAMPLES


def python(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and not done.stderr, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("example", "steps", "printed"),
    [
        (DESK, [call("refund", order=7), str], "Order 7 is refunded to alice."),
        (USERS, ["Noted."], "[]"),
        (TOOLS, [call("lookup_order", number=7), str], '{"number":7,"place":"depot"}'),
        (OUTPUT, ['{"team": "billing", "urgent": true}'], "Triage(team='billing', urgent=True)"),
        (ASYNC, ["Hello there."], "Hello there."),
        (FEATURES, [], "Orders"),
    ],
    ids=["desk", "users", "tools", "output", "async", "features"],
)
def test_an_example_prints_its_answer(home, example, steps, printed):
    home.server.script.play(*steps)
    assert python("-c", example) == printed


def test_the_contract_example_passes(home):
    (home.work / "test_mine.py").write_text(CONTRACT)
    assert re.search(r"\d\d passed", python("-m", "pytest", "-q"))


def test_the_workspace_example_reads_a_repository_and_leaves_nothing(home):
    (origin := home.folder / "origin").mkdir()
    (origin / "README").write_text("It sells tea.")
    commit = "git init -qb main && git add . && git -c user.name=t -c user.email=t@localhost commit -qm one"
    subprocess.run(commit, shell=True, cwd=origin, check=True)
    home.server.script.play(call("read", path="README"), str)
    assert "It sells tea." in python("-c", WORKSPACE, origin)
    assert not (home.work / "workspaces/s1").exists()
