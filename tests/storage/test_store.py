import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.errors import StorageError
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import is_settled
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name


class Counter(Versioned):
    count: int = 0


def test_concurrent_edits_lose_nothing(tmp_path):
    def count():
        for _ in range(10):
            with Document(tmp_path / "n.json", Counter).edit() as counter:
                counter.count += 1

    threads = [threading.Thread(target=count) for _ in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert Document(tmp_path / "n.json", Counter).read().count == 60


@pytest.mark.parametrize(("content", "message"), [("{", "damaged"), ("", "damaged"), ('{"version": 2}', "version 2")])
def test_a_file_that_cannot_be_read_is_an_error_and_is_not_overwritten(tmp_path, content, message):
    (path := tmp_path / "n.json").write_text(content)
    with pytest.raises(StorageError, match=message), Document(path, Counter).edit() as counter:
        counter.count = 1
    assert path.read_text() == content


@given(st.lists(st.text(max_size=5), min_size=1, max_size=5), st.integers(0, 60))
def test_a_journal_cut_anywhere_keeps_its_whole_records_and_takes_more(tmp_path_factory, records, cut):
    journal = Journal(tmp_path_factory.mktemp("journal") / "j.jsonl", str)
    journal.append(records)
    journal.path.write_bytes(kept := journal.path.read_bytes()[:cut])
    journal.append(["next"])
    assert journal.read() == [*records[: kept.count(b"\n")], "next"]


@given(st.text(), st.text())
def test_different_ids_get_different_safe_file_names(one, other):
    assert (file_name(one).casefold() == file_name(other).casefold()) == (one == other)
    assert file_name(one).replace("_", "a").replace("-", "a").isalnum()


def test_a_stamp_is_believed_only_a_tick_after_the_change():
    second = 1_000_000_000
    assert not is_settled(5 * second + 123, 5 * second + 1000)
    assert is_settled(5 * second + 123, 6 * second)
    assert not is_settled(5 * second, 6 * second), "a round time suggests a clock that ticks in whole seconds"


def test_a_record_that_does_not_fit_on_the_disk_leaves_no_half_line(tmp_path):
    code = """
import resource, signal, sys, pathlib
from harness_core.storage.journal import Journal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
journal = Journal(pathlib.Path(sys.argv[1]), str)
journal.append(["first"])
journal.append(["x" * 200])
"""
    done = subprocess.run([sys.executable, "-Bc", code, tmp_path / "log"], capture_output=True, text=True)
    assert "StorageError: Cannot write" in done.stderr and (tmp_path / "log").read_text() == '"first"\n'
