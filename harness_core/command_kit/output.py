"""Printing. Text from a model, a tool or a plugin never reaches a terminal as control sequences."""

import os
import sys
from collections.abc import Iterator, Sequence

import click
import msgspec

from harness_core.display.safe import json_line, one_line, printable, revealed
from harness_core.hidden_text import escaped_in_json


class Table(msgspec.Struct, frozen=True):
    """Rows under a header. `empty` is said in place of a table with no rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    empty: str | None = None


type Output = str | Table | Iterator[Output] | None
"""What a renderer returns or yields, for standard output."""


def print_output(output: Output) -> None:
    if isinstance(output, str):
        say(output)
    elif isinstance(output, Table):
        if output.empty and not output.rows:
            say(output.empty)
        else:
            print_table(output.header, output.rows)
    elif output is not None:
        for part in output:
            print_output(part)


def report(result: object, output: Output, as_json: bool) -> None:
    """For a command that is written by hand: the result as JSON, or else what a person is shown of it."""
    if as_json:
        print_json(result)
    else:
        print_output(output)


def at_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and os.environ.get("TERM") not in ("dumb", "unknown")


def say(text: str = "") -> None:
    click.echo(revealed(text))


def warn(text: str) -> None:
    click.echo(revealed(text), err=True)


def show_progress(message: str, fraction: float | None) -> None:
    """One line that is rewritten on a terminal, and elsewhere a line for each tenth."""
    if fraction is None:
        warn(one_line(message))
    elif sys.stderr.isatty():
        click.echo(f"\r{one_line(message)} {fraction:.0%}", err=True, nl=fraction >= 1)
    elif round(fraction * 100) % 10 == 0:
        warn(f"{one_line(message)} {fraction:.0%}")


def print_json(value: object) -> None:
    """An agent gets it on one line, since indenting doubles what it must read."""
    indent = -1 if "HARNESS_SESSION_SOCKET" in os.environ else 2
    text = msgspec.json.format(msgspec.json.encode(value, enc_hook=str), indent=indent).decode()
    sys.stdout.buffer.write(f"{escaped_in_json(text)}\n".encode())
    sys.stdout.flush()


def print_json_line(value: object) -> None:
    click.echo(json_line(value), nl=False)


def print_answer(answer: str) -> None:
    """A model's answer. A pipe or a file gets it as it is."""
    if answer:
        shown = printable(answer) if sys.stdout.isatty() else answer
        click.echo(shown.removesuffix("\n").encode())


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """It is fitted to a terminal, or to `COLUMNS`. A pipe gets one whole line for each row."""
    lines = [header, *([one_line(cell) for cell in row] for row in rows)]
    if sys.stdout.isatty() or "COLUMNS" in os.environ:
        import shutil

        from harness_core.command_kit.tables import print_fitted  # rich is slow to import

        print_fitted(header, lines[1:], shutil.get_terminal_size().columns)
    else:
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        click.echo("\n".join("  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines))
