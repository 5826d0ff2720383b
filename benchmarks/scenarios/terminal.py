"""The interactive terminal on a pseudo-terminal, beside Pi's: the time until it shows a typed word, until it shows a
first answer, and what a long answer costs."""

import fcntl
import os
import pty
import select
import signal
import struct
import termios
import threading
import time
from contextlib import contextmanager
from statistics import median

from bench import Row

SECTION = """## Part {n}

Some **bold** words and `code` in a paragraph that is long enough to be wrapped at the edge of the terminal.

- one item
- another

```python
def part_{n}(items):
    return [item * {n} for item in items]
```

"""
SHAPES = {
    "mixed Markdown": lambda n: SECTION.format(n=n),
    "one paragraph": lambda n: f"word{n} and more " * 15,
    "one code block": lambda n: "```python\n" * (n == 0) + f"value_{n} = compute({n}, 'text')\n" * 7,
}
SHORT, LONG = 500, 4000


@contextmanager
def opened(bench, command):
    pid, master = pty.fork()
    if pid == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 100, 0, 0))
        os.chdir(bench.work)
        os.execve(command.words[0], command.words, os.environ | command.environment | {"TERM": "xterm-256color"})
    try:
        yield master
    finally:
        os.kill(pid, signal.SIGKILL)
        os.close(master)
        os.waitpid(pid, 0)


def wait_for(master, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([master], [], [], 120)[0], seen[-1000:]
        seen = seen[-1000:] + os.read(master, 1 << 16)
        if b"\x1b[c" in seen:  # Pi asks what the terminal is, and a real one answers at once
            os.write(master, b"\x1b[?62c")
            seen = seen.replace(b"\x1b[c", b"")


def once(bench, command, answer):
    """Seconds until the program shows a typed word, from then until it asks the model, and until it shows it all."""
    asked = threading.Event()
    bench.server.script.play(lambda prompt: asked.set() or f"{answer}\nFINISHED")
    started = time.perf_counter()
    with opened(bench, command) as master:
        wait_for(master, b"\x1b[?2004h")  # bracketed paste is on, so from here the kernel echoes nothing
        os.write(master, b"hello")
        wait_for(master, b"hello")
        ready = time.perf_counter()
        while os.write(master, b"\r") and not asked.wait(0.02):  # Pi takes no message until it has loaded
            assert time.perf_counter() - ready < 60
        sent = time.perf_counter()
        wait_for(master, b"FINISHED")
        return ready - started, sent - ready, time.perf_counter() - sent


def medians(bench, commands, answer, rounds):
    for command in commands:  # to warm caches
        once(bench, command, answer[:10_000])
    times = [[once(bench, command, answer) for command in commands] for _ in range(rounds)]
    return [[median(part) for part in zip(*column, strict=True)] for column in zip(*times, strict=True)]


def measure(bench):
    commands = bench.harness(bench.home("bare")), bench.pi("bare", words=())
    ours, theirs = medians(bench, commands, "Done.", 7)
    yield Row("The terminal's prompt is ready", ours[0], "Pi", theirs[0], 0.5)
    yield Row("The terminal has started and shown an answer", sum(ours), "Pi", sum(theirs), 1)
    for name, part in SHAPES.items():
        short, long = (
            medians(bench, commands[:1], "".join(map(part, range(parts))), 3)[0][2] for parts in (SHORT, LONG)
        )
        times = LONG // SHORT
        yield Row(f"Showing {times} times the answer: {name}", long, f"{times} short ones", short * times, 1.25)
