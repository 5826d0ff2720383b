"""Whatever order a guard is installed, edited, trusted and switched in, only trusted bytes run, and none drop out."""

import os
import random
from contextlib import nullcontext, suppress

import pytest

from harness_core import Caller, Harness, Scope
from harness_core.errors import HarnessError, Stopped
from harness_core.testing.script import call

GUARD = """
from .text import VERSION

@hookimpl
def tool_call(call, ctx):
    return Deny(VERSION)
"""


class Device:
    """The guard's state as the docs define it. Changes come from one harness, while another keeps its sessions open."""

    def __init__(self, home, other, seed):
        self.home, self.plugins, self.random = home, other.plugins, random.Random(seed)
        self.installed = self.trusted = None
        self.switches, self.is_removed = {}, False

    def version(self):
        return self.random.choice(["one", "two", "three"])

    def source(self, version):
        return self.home.project("guard", GUARD, files={"text.py": f"VERSION = {version!r}"})

    def install(self):
        source = self.source(version := self.version())
        self.plugins.update("guard", source) if self.installed else self.plugins.install(source)
        self.installed = version

    def edit(self):
        if self.installed:
            self.installed = self.version()
            [path] = self.home.state.glob("installed/guard/**/text.py")
            before = path.stat()
            path.write_text(f"VERSION = {self.installed!r}")
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def trust(self):
        self.plugins.trust("guard", self.plugins.review("guard").hash)
        self.trusted = self.installed

    def untrust(self):
        self.plugins.untrust("guard")
        self.trusted = None

    def remove(self):
        self.plugins.remove("guard")
        self.installed = self.trusted = None
        self.is_removed = any(self.switches.values())  # other devices keep it
        self.switches = self.switches if self.is_removed else {}

    def switch(self):
        agent = self.random.choice([None, "a"])
        verb, on = self.random.choice([("attach", True), ("attach", True), ("detach", False), ("inherit", None)])
        print(verb, agent, end=" ")
        getattr(self.plugins, verb)("guard", Scope(agent_id=agent))
        self.switches[agent] = on
        self.is_removed &= not on

    def act(self):
        act = self.random.choice([self.install, self.trust, self.switch] * 3 + [self.edit, self.untrust, self.remove])
        with nullcontext() if self.installed else suppress(HarnessError):
            act()
        print(act.__name__, self.installed, self.trusted, self.switches)
        for agent in None, "a":
            is_on = next((on for on in map(self.switches.get, [agent, None]) if on is not None), False)
            try:
                said = self.home.result_of(call("ls"), session_id=f"of-{agent}", caller=Caller(agent_id=agent))
            except Stopped:
                said = None
            if self.is_removed or not is_on:
                assert said and "guard" not in said
            elif self.installed and self.installed == self.trusted:
                assert self.trusted in said
            else:
                assert said is None


@pytest.mark.parametrize("seed", range(60 if os.environ.get("HARNESS_SOAK") else 1))
def test_only_what_was_trusted_runs_and_an_attached_guard_runs_or_stops_the_turn(home, seed):
    with Harness() as other:
        device = Device(home, other, seed)
        for _ in range(30):
            device.act()
