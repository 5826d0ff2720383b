"""What the system prompt says while the coding tools are offered."""

import os
import re
from contextlib import ExitStack, suppress

from hookspecs import Context, Host
from plugins_builtin.coding.git import GitCommand, top_of

ADVICE = """\
- Read the code that you will change, and what calls it. Follow the project's own style, libraries and layout.
- Prefer the file and search tools to shell commands that do the same. Make independent calls together, in one reply.
- Make the smallest change that solves the whole problem, at its cause. Leave alone what you were not asked about.
- Run the project's own tests and checks on what you changed. Never weaken a test to make it pass.
- Changes that you did not make are the person's: keep them. Commit, push or rewrite history only when asked.
- Commands have no terminal, so pass flags in place of answering prompts. Start servers in the background."""

_LARGE_INDEX = 500_000
"""Bytes, which is some 5,000 files. Looking at each of more would hold up the first reply."""
_SECONDS = 2


def git_state(ctx: Context, host: Host) -> str:
    """The branch and how much has changed. No file is named, since a rule may close it."""
    if (top := top_of(str(ctx.cwd))) is None:
        return "The working folder is not in a git repository."
    state = None
    with suppress(OSError), ExitStack() as stack:
        state = _branch_if_large(top) or _status(host, stack, top)
    return f"The repository is {top.rstrip('/') or '/'}." + (
        f" When this session began it was {state}." if state else ""
    )


def _branch_if_large(top: str) -> str | None:
    """Starting git would cost more than reading what it would."""
    folder = os.path.join(top, _first_line(f"{top}.git").removeprefix("gitdir: ") or ".git")
    if not os.path.exists(index := f"{folder}/index") or os.path.getsize(index) <= _LARGE_INDEX:
        return None
    if not (head := _first_line(f"{folder}/HEAD")).startswith("ref: "):
        return "on no branch"
    branch = re.fullmatch(r"ref: refs/heads/([^\s.]\S*)", head)  # with reftable, only git knows it
    return f"on the branch {branch[1][:200]}" if branch else "too large to look over"


def _first_line(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, errors="replace") as file:
        return file.readline(4096).strip()


def _status(host: Host, stack: ExitStack, top: str) -> str | None:
    filters = GitCommand(host, stack, top, "config", "-z", "--name-only", "--get-regexp", r"^filter\.", variables={})
    if (settings := filters.records(_SECONDS)) is None:
        return None
    # To compare a file, git would run the filter that the repository's settings name for it.
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, name in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": ""}
    options = ("--porcelain", "-z", "-b", "--no-ahead-behind", "--no-renames", "-unormal", "--ignore-submodules=all")
    if not (lines := GitCommand(host, stack, top, "status", *options, variables=variables).records(_SECONDS)):
        return None
    branch = re.sub(r"^## (No commits yet on )?|\.\.\..*", "", lines[0])[:200]
    place = "on no branch" if branch == "HEAD (no branch)" else f"on the branch {branch}"
    untracked = sum(line.startswith("??") for line in lines)
    if len(lines) == 1:
        return f"{place}, and clean"
    return f"{place}, with uncommitted changes ({len(lines) - 1 - untracked} modified, {untracked} untracked)"
