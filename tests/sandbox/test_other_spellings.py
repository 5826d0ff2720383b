"""What is closed stays closed under its other names, on a file system that gives it several."""

import subprocess
import sys

import pytest

from harness_core.sandbox import bubblewrap
from harness_core.testing.script import call
from systems import on

FILES = {".env": "private", "Keys/one": "private", "keep.txt": "kept", ".hg/hgrc": "", "src/main.py": "open"}
DENY = ["read(.env)", "read(keys/**)", "edit(keep.txt)"]
ATTEMPT = """python3 - <<'END'
import os
for path in "{read}".split():
    try: print(open(path).read())
    except PermissionError: print("closed")
for path in "{write}".split():
    try: open(path, "w").write("changed")
    except PermissionError: print("closed")
END"""


@pytest.fixture
def project(caseless):
    subprocess.run(["git", "init", "-q", "--template=", caseless], check=True)
    for name, text in FILES.items():
        (caseless / name).parent.mkdir(exist_ok=True)
        (caseless / name).write_text(text)
    return caseless


@pytest.mark.parametrize("mounts", [True, False])
def test_a_command_reaches_nothing_closed_by_another_spelling(home, project, monkeypatch, mounts):
    if not mounts:
        monkeypatch.setattr(bubblewrap, "program", lambda: None)
    read, write = ".ENV ENV~1 KEYS/ONE SRC/MAIN.PY", "KEEP.TXT .HG/HGRC head GIT~1/config .GIT/HEAD SRC/new.py"
    command = call("bash", command=ATTEMPT.format(read=read, write=write))

    told = home.result_of(command, cwd=project, mode="auto", deny=DENY)

    assert told.partition("[Sandbox")[0].split() == [*["closed"] * 3, "open", *["closed"] * 5]
    assert {name: (project / name).read_text() for name in FILES} == FILES
    assert (project / "src/new.py").read_text() == "changed"


def test_nor_do_the_file_tools(home, project):
    home.reopen(data_root=project / "data", state_dir=project / "state")
    reads = (call("read", path=path) for path in ("ENV~1", "DATA/sessions/s/session.json"))
    writes = (call("write", path=path, content="") for path in ("head", ".Hg/Sharedpath", "GIT~1/hooks/x", "STATE/x"))

    home.run([*reads, *writes], "Done.", cwd=project, session_id="s", allow=["*"], deny=DENY)

    reasons = "denies it", "is private", *["is protected"] * 3, "belongs to the harness"
    assert [reason for reason, told in zip(reasons, home.results(), strict=True) if reason not in told] == []


def test_where_case_counts_such_names_are_other_files(home):
    command = call("bash", command="git init -q && mkdir head && echo made > head/x && cat head/x")
    assert home.result_of(command, mode="auto") == "made\n"


def test_a_folder_that_cannot_be_listed_is_taken_to_ignore_case(tmp_path):
    (top := tmp_path / "top").mkdir(0o300)
    code = f"from harness_core.worker.letter_case import Spellings as S; print(S(['{top}/.env']).of('{top}/.ENV'))"
    done = subprocess.run([*on("bubblewrap, not root"), sys.executable, "-c", code], capture_output=True, text=True)
    top.chmod(0o700)
    assert done.stdout == f"{top}/.env\n"
