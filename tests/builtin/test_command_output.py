import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugins_builtin.coding.output import rendered


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("".join(f"\r{n}/3000" for n in range(3001)) + "\ndone\n", "3000/3000\ndone\n"),
        ("\x1b[1;31merror\x1b[0m\r\n", "error\n"),
        ("a long line\r\x1b[Kshort\n", "short\n"),
        ("work |\b/\b-\bok", "work ok"),
        ("a 0\nb 0\n" + "\x1b[2A\x1b[2Ka 9\n\x1b[2Kb 9\n" * 1000, "a 9\nb 9\n"),
        ("\x1b]0;title\x07\x1b[?25l\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\x1b(B\a", "link"),
        ("error\n\x1b[2J\x1b[Hagain\n", "error\nagain\n"),
        ("a\tb\0c", "a\tb\u2400c"),
    ],
    ids=["bar", "colour", "erase", "spinner", "bars", "links", "clear", "plain"],
)
def test_output_is_what_a_terminal_would_show(printed, shown):
    assert rendered(printed) == shown


PIECES = ["a", "bc", "\n", "\r", "\b", *(f"\x1b[{code}" for code in ("K", "1K", "2K", "A", "2D", "3C", "2G", "J"))]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_output_agrees_with_a_terminal_emulator(printed):
    pyte.Stream(screen := pyte.Screen(100, 40)).feed(printed.replace("\n", "\r\n"))

    def visible(lines):
        return "\n".join(map(str.rstrip, lines)).rstrip()

    assert visible(rendered(printed).split("\n")) == visible(screen.display)
