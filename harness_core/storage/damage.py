"""Going on past a file that cannot be read. A listing gives the rest, and the `harness` logger names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness_core.errors import StorageError


@contextmanager
def skipping_damage() -> Iterator[None]:
    """Leave the block at a `StorageError`, with a warning."""
    try:
        yield
    except StorageError as error:
        warn(error.message)


def warn(message: str) -> None:
    """Unless the application handles logging, this goes to standard error, so control characters are spelt out."""
    import logging

    logging.getLogger("harness").warning("".join(each if each.isprintable() else ascii(each)[1:-1] for each in message))
