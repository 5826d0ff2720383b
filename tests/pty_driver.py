"""A real program on a real pseudo-terminal, with an emulator to read its screen."""

import os
import re
import select
import subprocess
import termios
import time
from contextlib import suppress

import pyte

ENTER, ESCAPE, TAB, UP, DOWN, LEFT = "\r", "\x1b", "\t", "\x1b[A", "\x1b[B", "\x1b[D"
CTRL_C, CTRL_D, CTRL_J, CTRL_O, CTRL_U = "\x03", "\x04", "\n", "\x0f", "\x15"
AT_WORK = re.compile(r" · \d+ s\b")
FRAME_START, FRAME_END = b"\x1b[?2026h", b"\x1b[?2026l"
PATIENCE = 60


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
    """It reads one frame at a time, so a test that was held up still sees each state that the screen went through."""

    def __init__(self, words, columns=80, lines=24, cwd=None, **environment):
        inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.emulator = Emulator(columns, lines)
        self.raw = self._unread = b""
        self._stream = pyte.ByteStream(self.emulator)
        ours, theirs = os.openpty()
        self.device = os.fdopen(ours, "r+b", buffering=0)
        self.resize(columns, lines)
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", 'exec "$@" <> "$0"', os.ttyname(theirs), *words],  # opened, it controls the new session
            stdout=theirs,
            stderr=theirs,
            cwd=cwd,
            env=inherited | {"TERM": "xterm-256color"} | environment,
            start_new_session=True,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.device.close()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    @property
    def text(self):
        return "\n".join("".join(cell.data for cell in row).rstrip() for row in self.emulator.rows())

    def press(self, *keys):
        self.device.write("".join(keys).encode())

    def say(self, line):
        self.press(line, ENTER)

    def resize(self, columns, lines):
        self.emulator.resize(lines, columns)
        termios.tcsetwinsize(self.device, (lines, columns))

    def see(self, *texts, times=1):
        self.until(lambda shown: all(shown.count(text) >= times for text in texts))

    def finish(self, *texts, times=1):
        """See these, and the end of the work that shows them. An answer is on the screen before its turn is over."""
        self.see(*texts, times=times)
        self.until(lambda shown: not AT_WORK.search(shown))

    def lose(self, text):
        self.until(lambda shown: text not in shown)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while self.raw.rfind(FRAME_START) > self.raw.rfind(FRAME_END) or not condition(self.text):
            assert self._read() or condition(self.text), f"It ended with:\n{self.text}"
            assert time.monotonic() < deadline, f"It still shows:\n{self.text}"

    def ended(self):
        """The exit status."""
        deadline = time.monotonic() + PATIENCE
        while self._read():
            assert time.monotonic() < deadline, f"It still shows:\n{self.text}"
        return self.process.wait(PATIENCE)

    def _read(self):
        """Whether there may be more."""
        if not self._unread and select.select([self.device], [], [], 0.05)[0]:
            with suppress(OSError):  # how Linux says that the other end is closed
                self._unread = self.device.read(1 << 16)
            if not self._unread:
                return False
        frame, end, self._unread = self._unread.partition(FRAME_END)
        self.raw += frame + end
        self._stream.feed(frame + end)
        return True
