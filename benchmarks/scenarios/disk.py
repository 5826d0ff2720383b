"""What is stored, beside the size of what was said, and listing runs when there are many."""

import json
import random
import time

from bench import Row
from harness_core import Harness
from harness_core.features.history.disk import size_of
from harness_core.testing.loopback import QuietHandler

TOKENS_A_SECOND = 50


class Paced(QuietHandler):
    def do_POST(self):
        events = self.server.events(self.rfile.read(int(self.headers["Content-Length"])))
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for data in (*map(json.dumps, events), "[DONE]"):
            self.wfile.write(f"data: {data}\n\n".encode())
            time.sleep(1 / TOKENS_A_SECOND)


def measure(bench):
    draw, home = random.Random(1), bench.home("disk")
    command = bench.harness(home, "run", "go")
    bench.compare(command, rounds=1)
    before = stored(home)
    bench.compare(command, rounds=9)
    prompt = next(home.glob("data/runs/*/context.json")).stat().st_size / 1000
    yield Row(
        "Stored for a one-word turn in a new session", (stored(home) - before) / 10, "its prompt", prompt, 1, "KB"
    )

    answer = " ".join("".join(draw.choices("abcdefghijklmnop", k=draw.randint(1, 5))) for _ in range(1000))
    before, handler, bench.server.RequestHandlerClass = stored(home), bench.server.RequestHandlerClass, Paced
    bench.compare(command, steps=[answer], rounds=1, expect=answer)
    bench.server.RequestHandlerClass = handler
    name = f"Stored for a 4 KB answer at {TOKENS_A_SECOND} tokens a second"
    yield Row(name, (stored(home) - before) / 2, "the answer", 4, 10, "KB")

    lines = [draw.randbytes(50).hex() for _ in range(1000)]
    with Harness(home / "data", home / "state") as harness:
        for _ in range(1000):
            lines[draw.randrange(1000)] = draw.randbytes(50).hex()
            harness.wiki.save("library/page", "\n".join(lines))
    taken = size_of([home / "data/wiki"]) / 1e6
    yield Row("A page of 100 KB saved 1,000 times", taken, "its revisions, whole", 101, 0.05, "MB")

    homes = with_runs(bench, 10_000), with_runs(bench, 20)
    many, few = bench.compare(*(bench.harness(home, "history", "list") for home in homes), expect="run-")
    yield Row("`harness history list` of 10,000 runs", many.seconds, "of 20", few.seconds, 1.5)


def stored(home):
    """Kilobytes in the data root's files. One that has several names counts once."""
    files = (path.stat() for path in home.glob("data/**/*") if path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values()) / 1000


def with_runs(bench, count):
    home = bench.home(f"{count} runs")
    runs = [{"id": f"run-{n}", "startedAt": f"{1970 + n % 50}-01-01", "messages": []} for n in range(count)]
    with Harness(home / "data", home / "state") as harness:
        harness.call("history.import", {"runs": runs})
    return home
