"""Fitting a table to a terminal. Cells are wrapped and never cut, so an id or a command can always be copied."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_GAP = 2
_NARROWEST = 24
"""Prose that is wrapped any tighter is hard to read."""


def print_fitted(header: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> None:
    """Where even wrapped columns do not fit, each row becomes a few lines of its own."""
    console = Console(width=width, highlight=False)
    if (widths := _widths([header, *rows], width)) is None:
        _print_stacked(console, header, rows)
        return
    table = Table(box=None, pad_edge=False)
    for name, size in zip(header, widths, strict=True):
        table.add_column(name, width=size, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    with console.capture() as captured:
        console.print(table)
    print("\n".join(map(str.rstrip, captured.get().splitlines())))


def _print_stacked(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    margin = max(map(len, header)) + _GAP
    for number, row in enumerate(rows):
        if number:
            console.print()
        for name, cell in zip(header, row, strict=True):
            if cell:
                console.print(Text.assemble((name.ljust(margin), "bold"), cell), soft_wrap=True)


def _widths(lines: Sequence[Sequence[str]], width: int) -> list[int] | None:
    columns = list(zip(*lines, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    words = [max((cell_len(word) for cell in column for word in cell.split()), default=0) for column in columns]
    least = [max(word, min(whole, _NARROWEST)) for word, whole in zip(words, widths, strict=True)]
    room = width - _GAP * (len(columns) - 1)
    if sum(least) > room:
        return None
    widths = [min(size, room) for size in widths]
    while sum(widths) > room:
        widths[max(range(len(widths)), key=lambda index: widths[index] - least[index])] -= 1
    return widths
