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
        state = _status(host, stack, top)
    return f"The repository is {top.rstrip('/') or '/'}." + (
        f" When this session began it was {state}." if state else ""
    )


def _status(host: Host, stack: ExitStack, top: str) -> str | None:
    filters = GitCommand(host, stack, top, "config", "-z", "--name-only", "--get-regexp", r"^filter\.", variables={})
    index = GitCommand(host, stack, top, "rev-parse", "--git-path", "index", variables={})
    if (settings := filters.records(_SECONDS)) is None or not (where := index.records(_SECONDS)):
        return None
    # To compare a file, git would run the filter that the repository's settings name for it.
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, name in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": ""}
    path = os.path.join(top, where[0].removesuffix("\n"))
    is_large = os.path.exists(path) and os.path.getsize(path) > _LARGE_INDEX
    options = ("--porcelain", "-z", "-b", "--no-ahead-behind", "--no-renames", "-unormal", "--ignore-submodules=all")
    only = ("--", "no such file") if is_large else ()
    if not (lines := GitCommand(host, stack, top, "status", *options, *only, variables=variables).records(_SECONDS)):
        return None
    branch = re.sub(r"^## (No commits yet on )?|\.\.\..*", "", lines[0])[:200]
    place = "on no branch" if branch == "HEAD (no branch)" else f"on the branch {branch}"
    untracked = sum(line.startswith("??") for line in lines)
    if is_large:
        return place
    if len(lines) == 1:
        return f"{place}, and clean"
    return f"{place}, with uncommitted changes ({len(lines) - 1 - untracked} modified, {untracked} untracked)"
