"""Ids, times, and the names of files and modules."""

import os
import re
import time
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from blake3 import blake3

_CONFLICT_COPY = (
    r"\.sync-conflict-"  # Syncthing
    r"|conflicted copy|\((?:case|selective sync|unicode encoding|whitespace) conflict"  # Dropbox, Nextcloud
    r"|_conflict-\d{8}"  # ownCloud
    r"|\(SFConflict"  # Seafile
    r"|[(\[]conflicted(?: \d+)?[)\]]"  # pCloud
    r"|\d{6}-\d{4}_Conflict"  # Synology Drive
    r"|\.conflict\d*(?:\.|$)"  # Resilio, rclone
)


def now() -> str:
    return iso_time(time.time())


def iso_time(seconds: float) -> str:
    second, microsecond = divmod(round(seconds * 1e6), 1_000_000)
    return f"{_to_the_second(second)}.{microsecond // 1000:03}+00:00"


@lru_cache(1)
def _to_the_second(second: int) -> str:
    """Every event is stamped, and many fall in one second."""
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")


def new_id() -> str:
    """A unique id that sorts by the time that it was made."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(4).hex()}"


def is_conflict_copy(name: str) -> bool:
    """Whether a sync tool made this file or folder, to keep the losing side of two edits beside the original."""
    return "conflict" in name.lower() and bool(re.search(_CONFLICT_COPY, name, re.IGNORECASE))


def file_name(id: str) -> str:
    """One path segment for any id, distinct even where the file system ignores letter case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", id):
        return id
    return "_" + blake3(id.encode(errors="surrogatepass")).hexdigest(16)


def modules_in(folder: str | Path) -> list[str]:
    names = (name.removesuffix(".py") for name in os.listdir(folder))
    return sorted(name for name in names if name.isidentifier() and not name.startswith("_"))
