"""Make docs/terminal.svg from the real terminal on a pseudo-terminal. Only the model is a script.

Run: .venv/bin/python scripts/picture.py
"""

import re
import subprocess
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from harness_core.testing.script import call  # noqa: E402
from pty_driver import Terminal  # noqa: E402
from support import HARNESS, Home  # noqa: E402

NAMES = ("paper", "default", "red", "green", "brown", "blue", "magenta", "cyan")
DARK = dict(zip(NAMES, ("15181e", "dde1e8", "f47067", "6bc46d", "e0b050", "6cb6ff", "dcbdfb", "56d4dd"), strict=True))
LIGHT = dict(zip(NAMES, ("ffffff", "1f2328", "cf222e", "116329", "9a6700", "0969da", "8250df", "1b7c83"), strict=True))
CELL, LINE, MARGIN = 8.43, 18, 18

PRICES = 'def total(items):\n    """The price of an order, in cents."""\n    return sum(item.price for item in items)\n'
TEST = """from types import SimpleNamespace as Item
from unittest import TestCase

from prices import total


class Total(TestCase):
    def test_quantity(self):
        self.assertEqual(total([Item(price=250, quantity=3)]), 750)
"""
OLD, NEW = (
    "    return sum(item.price for item in items)",
    "    return sum(item.price * item.quantity for item in items)",
)


def svg(rows, columns, palette):
    width, height = round(columns * CELL + 2 * MARGIN), len(rows) * LINE + 2 * MARGIN
    font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14" xml:space="preserve"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>']
    parts.append(f'<rect width="100%" height="100%" rx="8" fill="#{palette["paper"]}"/>')
    for y, row in enumerate(rows):
        x = 0
        for _, group in groupby(row, lambda cell: cell._replace(data="")):
            cells = list(group)
            for word in re.finditer(r"\S+( \S+)*", "".join(cell.data or " " for cell in cells)):
                parts.append(_text(word[0], cells[0], x + word.start(), y, palette))
            x += len(cells)
    return "\n".join([*parts, "</svg>\n"])


def _text(text, cell, x, y, palette):
    assert cell.bg == "default" and not cell.reverse, "backgrounds are not drawn"
    looks = {
        'font-weight="bold"': cell.bold,
        'font-style="italic"': cell.italics,
        'opacity=".6"': cell.blink,
        'text-decoration="underline"': cell.underscore,
    }
    place = f'x="{MARGIN + x * CELL:.1f}" y="{MARGIN + 14 + y * LINE}" textLength="{len(text) * CELL:.1f}"'
    style = " ".join([f'fill="#{palette.get(cell.fg, cell.fg)}"', *(look for look, on in looks.items() if on)])
    return f"<text {place} {style}>{escape(text)}</text>"


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as patch,
        Home.opened(top := Path(folder).resolve(), patch) as home,
    ):
        subprocess.run(["git", "init", "-q"], check=True)
        (home.work / "prices.py").write_text(PRICES)
        (home.work / "test_prices.py").write_text(TEST)
        home.settings('[models."openai-chat:scripted"]\ncontext_window = 8000\ninput_price = 3\noutput_price = 15\n')
        (home.work / ".gitignore").write_text("__pycache__\n")
        for words in (["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "Start"]):
            subprocess.run(["git", *words], check=True)
        home.server.script.play(
            call("read", path="prices.py"),
            [
                call("bash", command="python3 -B -m unittest -q 2>&1 | tail -5; sleep 2"),
                call("edit", path="test_prices.py", old="750", new="250"),
            ],
            call("edit", path="prices.py", old=OLD, new=NEW),
            "`total` ignored the **quantity**. It now multiplies, and the test is as it was.",
        )
        with Terminal([*HARNESS, "--mode", "auto"], 88, 60, HOME=str(top)) as terminal:
            terminal.see("plugins")
            terminal.say("The test of @prices.py fails. Fix that")
            terminal.see("FAILED")
            terminal.say("The test is right, do not touch it")
            terminal.see("as it was")
            terminal.say("!python3 -B -m unittest -q 2>&1 | tail -1")
            terminal.say("/rewind")
            terminal.see("Go back to just before")
            terminal.say("")
            terminal.see("What goes back?")
            (ROOT / "docs/terminal.svg").write_text(svg(terminal.emulator.rows()[1:], 88, DARK))


if __name__ == "__main__":
    main()
