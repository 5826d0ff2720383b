"""The probe tells the truth about each kind of system."""

import shutil
import subprocess
import sys

import pytest

from harness_core.sandbox import probe, running
from harness_core.storage.roots import Roots
from harness_core.testing.script import call
from support import eventually, is_alive
from systems import on

REPORT = "from harness_core.sandbox.probe import probe; p = probe(); print(p.back_end, *p.failed, bool(p.steps))"


@pytest.mark.parametrize(
    ("system", "report"),
    [
        ("bubblewrap", "bubblewrap False"),
        ("bubblewrap, not root", "bubblewrap False"),
        ("no namespaces", "Landlock False"),
        ("no namespaces, not root", "Landlock False"),
        ("listener taken", "bubblewrap protected True"),
        ("no namespaces, listener taken", "Landlock modes protected network True"),
    ],
)
def test_each_system(system, report, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert subprocess.check_output([*on(system), sys.executable, "-c", REPORT], text=True).strip() == report


def test_with_no_confinement_every_bound_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(running.bubblewrap, "program", lambda: None)
    send = running.commands.send
    monkeypatch.setattr(running.commands, "send", lambda to, m, *rest: send(to, m if rest else (None, False), *rest))
    assert set(probe.BOUNDS) - set(probe.probe().failed) == {"work"}


def test_only_a_proof_that_held_is_remembered(tmp_path, monkeypatch):
    roots = Roots(tmp_path, tmp_path)
    proofs = [probe.Proof("Landlock", ("read",)), probe.Proof("bubblewrap", ()), probe.Proof("Landlock", ())]
    monkeypatch.setattr(probe, "probe", iter(proofs).__next__)
    assert [probe.proven(roots) for _ in range(3)] == [proofs[0], proofs[1], proofs[1]]
    monkeypatch.setattr(probe, "_machine", lambda: "after a restart")
    assert probe.proven(roots) == proofs[2]


@pytest.mark.parametrize("lost", [(), ("network",)])
def test_where_bubblewrap_fails_a_command_runs_only_in_bounds_as_good_as_those_proven(home, monkeypatch, lost):
    proofs = {True: probe.Proof("bubblewrap", (), True), False: probe.Proof("Landlock", lost, True)}
    monkeypatch.setattr(probe, "probe", lambda mounts=True: proofs[mounts])
    monkeypatch.setattr(running.bubblewrap, "program", lambda: shutil.which("false"))
    result = home.result_of(call("bash", command="echo ran"), mode="auto")
    told = [event.body.message for event in home.events if event.type == "sandbox.failed"]
    assert (result.startswith("Cannot start"), result == "ran\n", len(told)) == (bool(lost), not lost, not lost)


def test_a_bubblewrap_that_dies_and_leaves_a_child_holds_nothing_up(home, monkeypatch):
    (fake := home.folder / "bwrap").write_text('#!/bin/sh\nsleep 600 &\necho $! > "$0.child"\necho no capset >&2\n')
    fake.chmod(0o700)
    monkeypatch.setattr(probe, "probe", lambda mounts=True: probe.Proof("bubblewrap", (), True))
    monkeypatch.setattr(running.bubblewrap, "program", lambda: str(fake))
    assert home.result_of(call("bash", command="echo ran"), mode="auto") == "ran\n"
    assert ["no capset" in event.body.message for event in home.events if event.type == "sandbox.failed"] == [True]
    eventually(lambda: not is_alive(int(fake.with_suffix(".child").read_text())))


def test_the_person_hears_that_bubblewrap_failed_in_a_child_turn(home, monkeypatch):
    monkeypatch.setattr(probe, "probe", lambda mounts=True: probe.Proof("bubblewrap", (), True))
    monkeypatch.setattr(running.bubblewrap, "program", lambda: shutil.which("false"))
    home.run(
        call("run_agent", agent="general", task="Echo."), call("bash", command="echo"), "Ran.", "Done.", mode="auto"
    )
    assert [event.type for event in home.events].count("sandbox.failed") == 1
