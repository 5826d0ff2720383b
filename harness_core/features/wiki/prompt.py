"""What the Wiki adds to the prompt. It reads a few files, and neither the history nor the index."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from harness_core.agent.turn import Turn
from harness_core.errors import StorageError
from harness_core.features.authors import owner_of
from harness_core.features.wiki.paths import HOME, MAX_BLOCK, MAX_BLOCKS, project_folder, stored_path
from harness_core.storage.damage import warn
from harness_core.storage.frontmatter import read_text
from harness_core.storage.names import is_conflict_copy
from hookspecs import Caller
from hookspecs.frozen import Frozen
from hookspecs.text import well_formed

_COPY_MARK = r"(?: \d+| \(\d+\)| copy|-(?:DESKTOP|LAPTOP)-\w+)(?=\.md$)"
"""What iCloud, Google Drive, the Finder and OneDrive add to a name. It marks a copy only beside its original."""

Notify = Callable[[str], None]
"""Tells the person of a file that is left out."""


class Block(Frozen, frozen=True):
    label: str
    text: str
    path: str


def notifier(turn: Turn | None) -> Notify:
    """A preview has no turn, and warns."""
    return turn.system_prompt.notify if turn else warn


def knowledge(root: Path, caller: Caller, notify: Notify) -> str:
    texts = ["Earlier sessions left notes. Search them before you ask the person for what they may have told you."]
    homes = [stored_path(root, HOME)]
    if caller.project_id:
        texts[0] += f" This project's pages go in {project_folder(caller.project_id)}/."
        homes.append(stored_path(root, f"{project_folder(caller.project_id)}/{HOME}"))
    return "\n\n".join(texts + [f"## {path}\n{text}" for path in homes if (text := _text(root, path, notify))])


def blocks(root: Path, caller: Caller, notify: Notify = warn) -> list[Block]:
    """The shared blocks, then the caller's own. One that an editor made too long is cut."""
    found = []
    for folder in ("blocks", f"blocks/{owner_of(caller)}"):
        names, copies = block_files(root / folder)
        for name in copies:
            notify(_left_out(f"{folder}/{name}", "It is a copy that a sync made. Merge it, and delete it."))
        for name in names[MAX_BLOCKS:]:
            notify(_left_out(f"{folder}/{name}", f"A folder holds at most {MAX_BLOCKS} blocks."))
        for name in names[:MAX_BLOCKS]:
            text = _text(root, f"{folder}/{name}", notify)
            cut = f"\n[Cut at {MAX_BLOCK} characters.]" if len(text) > MAX_BLOCK else ""
            found.append(Block(well_formed(name[:-3]), text[:MAX_BLOCK] + cut, f"{folder}/{name}"))
    return found


def block_files(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the blocks in a folder, and of their conflict copies."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    names = [name for name in names if name.lower().endswith(".md") and name[0] != "."]
    originals = {name: re.sub(_COPY_MARK, "", name) for name in names}
    copies = [name for name, of in originals.items() if is_conflict_copy(name) or (of != name and of in originals)]
    return [name for name in names if name not in copies], copies


def _text(root: Path, path: str, notify: Notify) -> str:
    if not (root / path).is_file():
        return ""
    if os.path.realpath(root / path) != f"{os.path.realpath(root)}/{path}":
        notify(_left_out(path, "It is behind a symbolic link, which the Wiki does not follow."))
        return ""
    try:
        return read_text(root / path).strip()
    except StorageError as error:
        notify(_left_out(path, error.message))
        return f"[{error.message.replace(f'{root}/', '')}]"


def _left_out(path: str, why: str) -> str:
    return well_formed(f"The Wiki's {path} is left out of the prompt. {why}")
