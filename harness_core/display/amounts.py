"""Numbers, times and long texts, in short."""

from datetime import datetime


def counted(number: int, noun: str) -> str:
    """Such as "1 file" and "1,200 files"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def rounded(number: int) -> str:
    """Such as "950", "12.3k" and "1M"."""
    if number >= 999_500:
        return f"{number / 1e6:.3g}M"
    return f"{number / 1000:.3g}k" if number >= 1000 else str(number)


def local_time(iso: str) -> str:
    """A stored time, to the minute, in this machine's time zone."""
    try:
        return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M}"
    except ValueError, OverflowError:  # a person may write anything in a fact's front matter
        return iso


def shortened(text: str, most: int) -> str:
    """It shows that it is cut, since half a path or a command looks like a whole one."""
    return text if len(text) <= most else f"{text[: most - 1]}…"
