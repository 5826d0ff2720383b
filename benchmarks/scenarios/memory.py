"""Search, save and start-up with 100,000 messages and 10,000 pages, beside the same at a tenth of that."""

import random
import time
from itertools import accumulate, count
from statistics import median

from bench import Row
from harness_core import Harness

FLOOR = 0.05
"""Seconds. An operation passes if it takes at most this, or twice what it takes at a tenth of the size."""

WORDS = [f"w{n}x" for n in range(30_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
NAMES = ("Ada", "Grace")


def measure(bench):
    homes = [filled(bench, "large", 100_000, 10_000), filled(bench, "small", 10_000, 1_000)]
    with (
        Harness(homes[0] / "data", homes[0] / "state") as large,
        Harness(homes[1] / "data", homes[1] / "state") as small,
    ):
        for name, operation in operations():
            ours, tenth = timed(operation, large, small)
            yield Row(name, ours * 1000, "at a tenth", tenth * 1000, round(max(2, FLOOR / tenth), 1), "ms")
    for words in (("history", "search", "w70x w900x"), ("memory", "search", "w70x w900x")):
        ours, tenth = bench.compare(*(bench.harness(home, *words) for home in homes), expect="w")
        yield Row(f"`harness {words[0]} search`", ours.seconds, "at a tenth", tenth.seconds, 2)
    ours, empty = bench.compare(
        *(bench.harness(home, "run", "go") for home in (homes[0], bench.home("none"))), rounds=61
    )
    yield Row("One prompt, with all that stored", ours.seconds, "nothing stored", empty.seconds, 1.05)
    homes = with_facts(bench, 10_000), bench.home("no facts")
    prompt = "Install the requests package, then look at w70x and w900x."
    ours, empty = bench.compare(*(bench.harness(home, "run", prompt) for home in homes), rounds=61)
    yield Row("One prompt that recalls from 10,000 facts", ours.seconds, "no facts", empty.seconds, 1.1)


def with_facts(bench, count):
    draw, home = random.Random(3), bench.home("facts")
    (folder := home / "data/wiki/facts").mkdir(parents=True)
    for n in range(count - 1):
        (folder / f"fact-{n}.md").write_text(f"{text(draw, 12)}\n")
    with Harness(home / "data", home / "state") as harness:
        harness.memory.save("I always use uv, never pip.")
        assert harness.memory.search("install")
    return home


def operations():
    draw, serial = random.Random(2), count()

    def save_then_search(harness):
        harness.memory.save(f"{text(draw, 12)} {next(serial)}")
        return harness.memory.search(text(draw, 4))

    yield "`history.search`", lambda harness: harness.history.search(f"{draw.choice(NAMES)} {text(draw, 6)}")
    yield "`history.search`, the commonest words", lambda harness: harness.history.search(" ".join(WORDS[:5]))
    yield "`memory.search`", lambda harness: harness.memory.search(text(draw, 6))
    yield "`memory.save`", lambda harness: harness.memory.save(f"{text(draw, 12)} {next(serial)}")
    yield "`wiki.save`", lambda harness: harness.wiki.save(f"library/page-{draw.randrange(1000)}", text(draw, 150))
    yield "`memory.save`, then `memory.search`", save_then_search


def timed(operation, *harnesses):
    """The median for each harness. They take turns, and the operation must give something."""

    def once(harness):
        started = time.perf_counter()
        assert operation(harness)
        return time.perf_counter() - started

    return map(median, zip(*([once(harness) for harness in harnesses] for _ in range(31)), strict=True))


def filled(bench, name, messages, pages):
    """Runs of twenty messages, and pages of 150 words, whose words are as uneven in frequency as a language's."""
    draw, home = random.Random(1), bench.home(name)
    (library := home / "data/wiki/library").mkdir(parents=True)
    for n in range(pages):
        (library / f"page-{n}.md").write_text(f"# {text(draw, 3)}\n\n{text(draw, 150)}\n")
    runs = [
        {
            "id": f"run-{n}",
            "startedAt": f"2025-{n % 12 + 1:02}-{n % 28 + 1:02}T12:00:00Z",
            "messages": [{"role": "user", "name": NAMES[m % 2], "text": text(draw, 20)} for m in range(20)],
        }
        for n in range(messages // 20)
    ]
    with Harness(home / "data", home / "state") as harness:
        harness.call("history.import", {"runs": runs})
        assert harness.memory.search(WORDS[0])
    return home


def text(draw, length):
    return " ".join(draw.choices(WORDS, cum_weights=ZIPF, k=length))
