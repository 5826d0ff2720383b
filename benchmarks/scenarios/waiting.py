"""Turns that wait for an answer: what 10,000 of them hold, and how listing them grows."""

import os
import threading
import timeit
from unittest import mock

from bench import Row
from harness_core import Harness
from harness_core.testing.script import call

COUNT = 10_000
NOISE = 1.2
"""Listing reads a file for each, so ten times as many can only come close to ten times as long."""


def measure(bench):
    home, paid = bench.home("waiting"), []

    def refund(order: int) -> str:
        """Pay an order back."""
        paid.append(order)
        return "paid"

    def wait_until(count):
        for order in range(len(harness.questions.list()), count):
            bench.server.script.play(call("refund", order=order))
            assert harness.sessions.run("go", gated=["refund"], defer=True).status == "waiting"
        assert len(harness.questions.list()) == count
        return threading.active_count(), min(timeit.repeat(harness.questions.list, number=1, repeat=7))

    with mock.patch.dict(os.environ, bench.harness(home).environment), Harness() as harness:
        harness.sessions.provide(lambda session: [refund])
        (first, _), (_, tenth), (threads, whole) = map(wait_until, (1, COUNT // 10, COUNT))

        oldest = harness.questions.list()[0]
        harness.questions.answer(oldest.id, "once")
        bench.server.script.play("Done.")
        assert harness.sessions.run(run_id=oldest.run_id, resume=True).status == "done" and paid == [0]

    yield Row(f"Threads with {COUNT:,} waiting turns", threads, "With one", first, 1, "threads")
    yield Row(f"Listing {COUNT:,} questions", whole, f"{COUNT // 10:,}", tenth, 10 * NOISE)
