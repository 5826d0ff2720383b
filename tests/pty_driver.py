"""A real program on a real pseudo-terminal, with an emulator to read its screen."""

import os
import re
import time
from contextlib import suppress

import pexpect
import pyte

ENTER, ESCAPE, TAB, UP, DOWN, LEFT = "\r", "\x1b", "\t", "\x1b[A", "\x1b[B", "\x1b[D"
CTRL_C, CTRL_D, CTRL_J, CTRL_O, CTRL_U = "\x03", "\x04", "\n", "\x0f", "\x15"
AT_WORK = re.compile(r" · \d+ s\b")


class Emulator(pyte.Screen):
    """With scrollback. pyte has no dim text, so `blink` stands for it."""

    def __init__(self, columns, lines):
        super().__init__(columns, lines)
        self.scrollback = []

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.buffer[0])
        super().index()

    def select_graphic_rendition(self, *codes, **options):
        rest, translated = iter(codes), []
        for code in rest:
            if code in (38, 48):
                translated += [code, mode := next(rest), *(next(rest) for _ in range(3 if mode == 2 else 1))]
            else:
                translated += {2: [5], 22: [22, 25]}.get(code, [code])
        super().select_graphic_rendition(*translated)

    def rows(self):
        """The cells of the scrollback and the screen, without the blank rows at the end."""
        rows = [*self.scrollback, *(self.buffer[y] for y in range(self.lines))]
        rows = [[row[x] for x in range(max(row, default=-1) + 1)] for row in rows]
        while rows and not "".join(cell.data for cell in rows[-1]).strip():
            rows.pop()
        return rows


class Terminal:
    def __init__(self, words, columns=80, lines=24, cwd=None, **environment):
        inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.emulator = Emulator(columns, lines)
        self.raw = b""
        self._stream = pyte.ByteStream(self.emulator)
        self.process = pexpect.spawn(
            str(words[0]),
            [str(word) for word in words[1:]],
            cwd=cwd,
            env=inherited | {"TERM": "xterm-256color"} | environment,
            dimensions=(lines, columns),
        )
        self.process.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.close(force=True)

    @property
    def text(self):
        return "\n".join("".join(cell.data for cell in row).rstrip() for row in self.emulator.rows())

    def press(self, *keys):
        self.process.send("".join(keys))

    def say(self, line):
        self.press(line, ENTER)

    def resize(self, columns, lines):
        self.emulator.resize(lines, columns)
        self.process.setwinsize(lines, columns)

    def see(self, *texts, times=1):
        self.until(lambda shown: all(shown.count(text) >= times for text in texts))

    def finish(self, *texts, times=1):
        """See these, and the end of the work that shows them. An answer is on the screen before its turn is over."""
        self.see(*texts, times=times)
        self.until(lambda shown: not AT_WORK.search(shown))

    def lose(self, text):
        self.until(lambda shown: text not in shown)

    def until(self, condition, seconds=60):
        """Only whole frames count."""
        deadline = time.monotonic() + seconds
        while self.raw.rfind(b"\x1b[?2026h") > self.raw.rfind(b"\x1b[?2026l") or not condition(self.text):
            assert self.read() or condition(self.text), f"It ended with:\n{self.text}"
            assert time.monotonic() < deadline, f"It still shows:\n{self.text}"

    def read(self):
        """Whether there may be more."""
        with suppress(pexpect.TIMEOUT):
            try:
                data = self.process.read_nonblocking(1 << 16, 0.05)
            except pexpect.EOF:
                return False
            self.raw += data
            self._stream.feed(data)
        return True

    def ended(self, seconds=60):
        """The exit status."""
        deadline = time.monotonic() + seconds
        while self.read():
            assert time.monotonic() < deadline, f"It still shows:\n{self.text}"
        return self.process.wait()
