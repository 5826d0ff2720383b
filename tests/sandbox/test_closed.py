import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.agent.tools.deny_rules import DenyRules
from harness_core.agent.tools.rules import Rule
from harness_core.sandbox.closed import ClosedPaths
from harness_core.testing.script import call
from support import HARNESS
from systems import on


def test_a_rule_closes_its_files_in_every_folder(tmp_path):
    files = [tmp_path / folder / "a.pack" for folder in (".git/objects/pack", "node_modules/x", "src")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    rules = DenyRules([Rule.parse("Read(*.pack)")], str(tmp_path), None)
    hidden, frozen = ClosedPaths().find(rules, [str(tmp_path)])
    assert hidden == frozen == tuple(map(str, files))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a user namespace")
@pytest.mark.parametrize("system", ["bubblewrap, not root", "no namespaces, not root"])
@pytest.mark.parametrize("obstacle", ["ln -s loop api/loop", "chmod 300 api", "chmod 400 api"])
def test_a_file_stays_closed_when_its_folder_is_hard_to_list(home, system, obstacle):
    (home.work / "api").mkdir()
    (home.work / "api/.env").write_text("hush")
    subprocess.run(obstacle, shell=True, check=True)
    home.server.script.play(call("bash", command="echo ran; chmod 700 api; dd if=api/.env"), lambda result: result)
    words = [*on(system), *HARNESS, "run", "go", "--mode", "auto", "--deny", "read(.env)"]
    answer = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60).stdout
    (home.work / "api").chmod(0o700)
    assert answer.startswith("ran") and "hush" not in answer


NAMES = st.lists(st.sampled_from(["a", "B", ".env", "w"]), min_size=1, max_size=3)
PATTERNS = st.lists(st.sampled_from(["a", "b", ".env", "*", "**", "..", "?", ".e*"]), min_size=1, max_size=3)


@given(st.sampled_from(["Read", "Edit", "read"]), st.sampled_from(["", "./", "/", "//", "//w/"]), PATTERNS, st.data())
def test_no_folder_is_passed_over_in_which_a_rule_closes_something(tool, start, pattern, data):
    rule = Rule(tool, start + "/".join(pattern) + data.draw(st.sampled_from(["", "/", "/**"])))
    rules = DenyRules([rule], "/w", None)
    for folder, rest in data.draw(st.lists(st.tuples(NAMES, NAMES), min_size=20, max_size=20)):
        for top in ("/", "/w/"):
            if not rules.reaches_into(inside := f"{top}{'/'.join(folder)}/"):
                assert not any(rules.writing(inside + "/".join(rest) + end) for end in ("", "/"))
