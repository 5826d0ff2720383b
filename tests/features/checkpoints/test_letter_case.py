"""Rewinding where the file system ignores letter case, as on a Mac."""

import pytest

from harness_core.errors import Conflict
from harness_core.sandbox.running import Sandbox
from harness_core.testing.script import call

SETUP = "mkdir src out; echo out > .gitignore; for name in a.txt b.txt c.txt src/m.py out/f; do echo old > $name; done"
STEPS = (
    "mv a.txt t; mv t A.txt; echo new > A.TXT; rm B.TXT; echo new > Out/F",
    call("read", path="C.TXT"),
    call("write", path="C.TXT", content="new"),
    "echo newer > c.txt; echo new > SRC/M.PY; echo newer > src/m.py; echo newer > out/f; echo new > Src/n.py",
    "mv src t; mv t Src",
)


@pytest.fixture
def project(project, caseless):
    project.top = caseless
    project.commit(SETUP, "--template=")
    return project


@pytest.mark.parametrize("notices", [True, False])
def test_each_file_gets_its_content_and_its_spelling_back(project, monkeypatch, notices):
    if not notices:
        monkeypatch.setattr(Sandbox, "notices", lambda self: None)
    before = project.state()
    run_id = project.turn(*STEPS)
    after = project.state()
    assert {"A.txt", "C.TXT", "Src/n.py"} <= after.keys()

    project.rewind(run_id)
    assert project.state() == before | ({} if notices else {"out/f": after["out/f"]})

    project.sessions.undo_rewind(project.id)
    assert project.state() == after


@pytest.mark.parametrize(
    "command",
    ["mv src t; mv t SRC; echo new > src/n.py; rm src/m.py", "rm -r src; mkdir src t; touch t/f; mv -T t SRC"],
)
def test_a_folder_may_change_its_spelling_within_one_command(project, command):
    before, run_id = project.state(), project.turn(command)
    after = project.state()
    project.rewind(run_id)
    assert project.state() == before
    project.sessions.undo_rewind(project.id)
    assert project.state() == after


def test_the_persons_edit_of_a_renamed_file_is_not_overwritten_by_its_old_name(project):
    run_id = project.turn("mv a.txt t; mv t A.txt")
    project.sh("echo mine > A.txt")

    with pytest.raises(Conflict):
        project.rewind(run_id)
    project.rewind(run_id, conflicts="keep")

    assert project.read("A.txt") == "mine\n"
