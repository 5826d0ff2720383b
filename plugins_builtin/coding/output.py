"""What the model is shown of a command's output."""

import re

MAX_SHOWN = 29_000
"""Characters of a command's output."""

_CONTROL = (
    r"\x1b\[([0-?]*)[ -/]*([@-~])"  # moves, erasures and colours
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links and pictures
    r"|\x1b[ -/]*[0-~]?"
    r"|[\x00-\x08\x0b-\x1a\x1c-\x1f\x7f]"
)
_COLOUR = r"\x1b\[[0-9;:]*m"
_WIDTH = 10_000
_WRAPPED = "\x1b"
"""Ends a line that goes on in the next. No text on the screen has it."""
_ROWS, _COLUMNS = 200, 500
"""The furthest that one move takes the cursor, so that a few bytes cannot ask for a huge screen."""


def rendered(output: str) -> str:
    """The text that is left on a terminal, a very wide one that forgets nothing, once it has shown this."""
    if output.replace("\n", "").replace("\t", "").isprintable():
        return output
    output = re.sub(_COLOUR, "", output).replace("\r\n", "\n")
    output = output.replace("\0", "\u2400")  # `find -print0` separates names with it
    screen, position = _Screen(), 0
    for control in re.finditer(_CONTROL, output):
        screen.write(output[position : control.start()])
        screen.obey(control[2] or control[0], control[1] or "")
        position = control.end()
    screen.write(output[position:])
    return "\n".join(screen.lines).replace(f"{_WRAPPED}\n", "")


class _Screen:
    """Lines and a cursor. Clearing the screen starts a new page, as what was there can still be scrolled to."""

    def __init__(self) -> None:
        self.lines = [""]
        self._row = self._column = self._top = 0
        self._saved = 0, 0

    def write(self, text: str) -> None:
        first, *others = text.split("\n")
        self._put(first)
        if others and self._row == len(self.lines) - 1:
            self.lines += others
            self._move(len(self.lines) - 1, len(others[-1]))
            return
        for line in others:
            self._move(self._row + 1, 0)
            self._put(line)

    def obey(self, code: str, parameters: str) -> None:
        if code == "\r":
            self._column = 0
            return
        numbers = [int(number[:6]) if number.isdigit() else 0 for number in f"{parameters};".split(";")]
        rows, columns = (min(max(numbers[0], 1), most) for most in (_ROWS, _COLUMNS))
        row, column, line = self._row, self._column, self.lines[self._row]
        match code:
            case "\b" | "D":
                self._move(row, column - columns)
            case "C":
                self._move(row, column + columns)
            case "G":
                self._move(row, columns - 1)
            case "A" | "F" | "\x1bM":
                self._move(row - rows, 0 if code == "F" else column)
            case "B" | "E":
                self._move(min(row + rows, len(self.lines)), 0 if code == "E" else column)
            case "H" | "f":
                self._move(min(self._top + rows - 1, len(self.lines)), min(numbers[1], _COLUMNS) - 1)
            case "K":
                self.lines[row] = (line[:column], " " * (column + 1) + line[column + 1 :], "")[min(numbers[0], 2)]
            case "J" if numbers[0] == 0:
                self.lines[row:] = [line[:column]]
            case "J" | "\x1bc":
                self._top = len(self.lines) - (self.lines[-1] == "")
                self._move(self._top, 0)
            case "s" | "\x1b7":
                self._saved = row, column
            case "u" | "\x1b8":
                self._move(min(self._saved[0], len(self.lines)), self._saved[1])

    def _put(self, text: str) -> None:
        if not text:
            return
        if len(self.lines[self._row]) > _WIDTH:  # it wraps, as on a terminal, so that no step copies much
            self.lines[-1] += _WRAPPED
            self._move(len(self.lines), 0)
        line = self.lines[self._row]
        self.lines[self._row] = line[: self._column].ljust(self._column) + text + line[self._column + len(text) :]
        self._column += len(text)

    def _move(self, row: int, column: int) -> None:
        self._row, self._column = max(row, 0), max(column, 0)
        self.lines += [""] * (self._row + 1 - len(self.lines))
