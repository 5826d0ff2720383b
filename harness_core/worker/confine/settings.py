"""The files and folders of a project from which agents, editors and shells start programs, later and unconfined."""

import os
from collections.abc import Iterable

from harness_core.worker.confine.bounds import within

_NAMES = """
    .harness .agents .claude .codex .cursor .gemini .opencode .pi .windsurf .mcp.json opencode.json .crush.json
    opencode.jsonc crush.json .vscode .idea .zed .devcontainer .nvim.lua .nvimrc .exrc .envrc .husky .githooks
"""
NAMES = frozenset(_NAMES.split())
PACKAGES = frozenset(("node_modules", "site-packages"))
"""What is installed here often brings its authors' settings along, and nobody opens it as a project."""


def is_setting(path: str, folders: Iterable[str]) -> bool:
    """Whether a path is or lies in such settings, at any depth below the nearest of these folders."""
    if NAMES.isdisjoint(path.lower().split("/")):  # some file systems ignore case
        return False
    top = max((folder for folder in folders if within(path, [folder])), key=len, default=path)
    names = path[len(top) :].lower().split("/")
    return next((name in NAMES for name in names if name in NAMES or name in PACKAGES), False)


def is_run(link: str) -> bool:
    """Whether a link's target is settings, as for `.claude/settings.json`. One to instructions runs nothing."""
    *_, folder, name = link.split("/")
    return name in NAMES or (folder in NAMES and name.endswith((".json", ".jsonc", ".toml", ".yaml", ".yml")))


def first_below(folder: str) -> str | None:
    """The path, from a folder, of some settings in it. Raises `OSError` if a part of it cannot be listed."""
    pending = [""]
    while pending:
        with os.scandir(f"{folder}/{(inner := pending.pop())}") as entries:
            for entry in entries:
                if entry.name.lower() in NAMES:
                    return inner + entry.name
                if entry.is_dir(follow_symlinks=False) and entry.name not in PACKAGES:
                    pending.append(f"{inner}{entry.name}/")
    return None
