import json
import re
from pathlib import Path

import pytest
from packages import blocking

from harness_core.errors import Stopped
from harness_core.testing.script import call

LOCK = Path("harness.lock")
READ = call("read", path="payroll.txt")


@pytest.fixture
def disarmed(home):
    """A guard that was locked with one setting, and then given another."""
    Path("payroll.txt").write_text("the figures")
    home.load(blocking(home), blocked="payroll", token="hunter2-hunter2")
    home.harness.plugins.lock()
    home.harness.plugins.configure("acme-guard", {"blocked": "zzz"})


def test_a_locked_run_uses_the_locked_settings(home, disarmed):
    assert "hunter2" not in LOCK.read_text() and "version = 2" in LOCK.read_text()
    assert "blocked by" in home.result_of(READ, locked=LOCK)
    assert "the figures" in home.result_of(READ)


def test_a_setting_that_was_not_pinned_has_its_default(home, disarmed):
    LOCK.write_text(LOCK.read_text().replace('blocked = "payroll"', ""))
    home.harness.plugins.configure("acme-guard", {"blocked": "payroll"})
    assert "the figures" in home.result_of(READ, locked=LOCK)


@pytest.mark.parametrize("pin", ['blokced = "payroll"', "blocked = 1", 'token = "x"'])
def test_a_wrong_pin_stops_the_turn(home, disarmed, pin):
    LOCK.write_text(LOCK.read_text().replace('blocked = "payroll"', pin))
    with pytest.raises(Stopped, match="the lock file pins"):
        home.run(locked=LOCK)


def test_a_file_of_version_1_opens_and_says_what_it_leaves_open(home, disarmed):
    text = re.sub(r"\[plugins.acme-guard.settings\]\n.*", "", LOCK.read_text())
    LOCK.write_text(text.replace("version = 2", "version = 1"))
    assert "the figures" in home.result_of(READ, locked=LOCK)
    assert any("does not pin the settings of acme-guard" in str(event.body) for event in home.events)


def test_serve_holds_every_turn_to_the_lock_file(home, disarmed):
    home.server.script.play(READ, "Done.")
    params = [{"prompt": "go", "cwd": "."} | more for more in ({}, {"plugins": ["."]}, {"locked": "other.lock"})]
    lines = [json.dumps({"v": 1, "id": id, "method": "sessions.run", "params": each}) for id, each in enumerate(params)]
    said = home.cli("serve", "--locked", LOCK, input="\n".join(lines) + "\n").stdout
    answers = {message["id"]: message for message in map(json.loads, said.splitlines()) if "id" in message}
    assert answers[0]["result"]["status"] == "done" and "blocked by" in home.results()[0]
    assert [answers[id]["error"]["code"] for id in (1, 2)] == ["refused", "refused"]
    assert not list(home.state.glob("lock-*"))


@pytest.mark.parametrize("face", ["serve", "acp"])
def test_a_server_does_not_start_without_what_was_locked(home, disarmed, face):
    home.harness.plugins.remove("acme-guard")
    assert "acme-guard is not installed" in home.cli(face, "--locked", LOCK, expect=3).stderr
