"""Turns that wait for an answer: what 1,000 of them hold, and how listing them grows."""

import os
import threading
import timeit
from unittest import mock

from bench import Row
from harness_core import Harness
from harness_core.testing.script import call

COUNT = 1_000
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
        return threading.active_count()

    def listing(count):
        assert len(harness.questions.list()) == count
        return min(timeit.repeat(harness.questions.list, number=1, repeat=7))

    with mock.patch.dict(os.environ, bench.harness(home).environment), Harness() as harness:
        harness.sessions.provide(lambda session: [refund])
        first, threads = wait_until(1), wait_until(COUNT)
        oldest, tenth = harness.questions.list()[0], listing(COUNT)
        for file in list((home / "state/questions").glob("*.json")):
            for n in range(9):
                file.copy(file.with_stem(f"{file.stem}-{n}"))
        whole = listing(10 * COUNT)

        harness.questions.answer(oldest.id, "once")
        bench.server.script.play("Done.")
        assert harness.sessions.run(run_id=oldest.run_id, resume=True).status == "done" and paid == [0]

    yield Row(f"Threads with {COUNT:,} waiting turns", threads, "With one", first, 1, "threads")
    yield Row(f"Listing {10 * COUNT:,} questions, nine in ten of them copies", whole, f"{COUNT:,}", tenth, 10 * NOISE)
