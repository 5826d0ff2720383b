"""Numbers in words."""


def counted(number: int, noun: str) -> str:
    """Such as "1 file" and "1,200 files"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def rounded(number: int) -> str:
    """Such as "950", "12.3k" and "1M"."""
    if number >= 999_500:
        return f"{number / 1e6:.3g}M"
    return f"{number / 1000:.3g}k" if number >= 1000 else str(number)
