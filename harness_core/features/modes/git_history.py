"""Whether a script's git commands could lose committed history.

No reading of a script can tell all that it will do, so the sandbox makes git's folders append-only. They are opened
wholly, without a question, only to a script that runs nothing but git, in forms that add to the history.
"""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from harness_core.agent.tools.shell_syntax import QUOTED, words_of
from harness_core.errors import StorageError
from harness_core.features.modes.scripts import ShellState, program_of, unquoted
from harness_core.sandbox import places, repositories
from harness_core.storage.files import strict_glob
from harness_core.storage.roots import inside
from harness_core.storage.walk import repository_of

_READING = (
    r"status|log|diff|show|blame|grep|shortlog|describe|clean|apply|archive|format-patch|help|version|--\w+|"
    r"rev-parse|rev-list|ls-\w+|cat-file|show-\w+|diff-\w+|merge-base|name-rev|for-each-ref|check-\w+|count-objects|"
    r"range-diff|cherry|whatchanged|var|fsck|bundle|init|clone"
)
"""These write nothing in the git folder of a repository that exists."""
_LISTING = (
    r"(?:branch|tag)(?: (?:-[avrn]+|--(?:all|remotes|show-current|verbose|no-color|sort=\S+|format=.*)))*"
    r"(?: (?:-l|--list|--contains|--merged|--no-merged|--points-at)(?: .*)?)?|"
    r"(?:stash|worktree) (?:list|show).*|remote(?: -v| show.*| get-url.*)?|submodule(?: status.*)?|"
    r"lfs (?:ls-files|status|env|version)\b.*|"
    r"symbolic-ref(?: -q| --quiet| --short)* [\w/]+(?: --short)?|"
    r"reflog(?! (?:expire|delete|drop|write)).*|config(?: --\w+)? (?:(?:--get\S*|get|--list|list|-l)\b.*|\S+)"
)
_ADDING = {
    "add": r"-[AufnvN]+|--(?:all|update|force|verbose|intent-to-add)",
    "commit": r"-[aqsnv]*[mF]?|--(?:all|quiet|signoff|no-verify|no-gpg-sign|allow-empty|no-edit|message|author|date|"
    r"fixup)",
    "mv": r"-[kv]",
    "rm": r"-[rfq]+|--(?:cached|force|quiet|ignore-unmatch)",
    "restore": r"-[SWq]+|--(?:staged|worktree|source|ours|theirs)",
    "reset": r"-q|--(?:quiet|hard|mixed|soft)",
    "checkout": r"-[qt]*b?|--(?:quiet|track|ours|theirs)",
    "switch": r"-[qt]*c?|--(?:quiet|track|create)",
    "branch": r"-[qt]|--(?:track|no-track)",
    "tag": r"-a?m?|--(?:annotate|message)",
    "stash": r"-[qku]*m?|--(?:quiet|include-untracked|keep-index|staged|index|message)",
    "merge": r"-q?m?|--(?:quiet|no-ff|ff-only|no-edit|no-commit|squash|abort|continue)",
    "cherry-pick": r"-[nx]|--(?:no-commit|no-edit|continue)",
    "revert": r"-n|--(?:no-commit|no-edit|continue)",
    "fetch": r"-q|--(?:quiet|all|tags)",
}
"""The options with which each of these leaves every commit where it can be found. Any other might not."""
_APPENDING = {"add", "commit", "mv", "rm", "restore", "reset", "checkout", "switch", "branch", "tag", "stash", "merge"}
_HARMLESS_SETTING = r"(?i)(?:user\.(?:name|email)|color\.\w+|core\.quotepath)=.*|commit\.gpgsign=false"
_HARMLESS_PROGRAMS = {"echo", "true", "pwd", "ls", "cat", "head", "tail", "wc", "grep"}
_NAMES_A_PROGRAM = (
    r"(?im)(?:^|\])[^\S\n]*(?:hookspath|fsmonitor|clean|smudge|process|driver|textconv|external|command|cmd)\s*=\s*+"
    r"(?!git-lfs |true$|false$|/dev/null$)"
)
_NEVER_RUN = r"pre-push|pre-rebase|.*\.sample"
_HOOKS_OF_COMMITS = r"(?:pre|post|pre-merge)-commit|(?:prepare-)?commit-msg|post-merge|post-rewrite"
_MIXED = (
    "It runs git together with other programs, or in a form that hides what it does. Plain git alone would not ask."
)


class GitCommand(NamedTuple):
    """A git command that changes a repository. `folder` is None if it is known only as the script runs."""

    folder: str | None
    name: str
    args: list[str]


def changes_in(script: str, folders: Sequence[str]) -> list[GitCommand]:
    """The git commands that plainly change one of the person's repositories, here or on a server."""
    state, changes = ShellState(folders[0]), []
    for words in state.follow(script):
        if program_of(words) == "git":
            options, (name, *args) = _split(list(map(unquoted, words[1:])))
            where = state.folder(options[options.index("-C") + 1]) if "-C" in options[:-1] else state.cwd
            is_here = where is None or any(inside(where, repository_of(Path(each)) or each) for each in folders)
            only_reads = re.fullmatch(_READING, name) or re.fullmatch(_LISTING, " ".join([name, *args]))
            if name == "push" or (is_here and not only_reads):
                changes.append(GitCommand(where, name, args))
    return changes


def only_append(changes: Sequence[GitCommand], git_folders: Sequence[str]) -> bool:
    """Whether these commands work while git's folders are append-only."""
    if any(os.path.exists(f"{folder}/reftable") for folder in git_folders):
        return False
    if "pop" in next((args for _, name, args in changes if name == "stash"), ()):  # another sandbox may have made it
        return False
    return all(name in _APPENDING and _only_adds(name, args, []) for _, name, args in changes)


def risk_in(script: str, folders: Sequence[str], git_folders: Sequence[str]) -> str | None:
    """Why a script that changes a repository should ask, unless it can only add to the history."""
    names, moves = set[str](), set[str]()
    for spelt in words_of(script) or [[""]]:
        program, *words = map(unquoted, spelt)
        if program == "git":
            options, (name, *rest) = _split(words)
            if not (_are_harmless(options) and _only_adds(name, rest, spelt)):
                return f"This form of git {name} is not one that is known to keep every commit, remote and setting."
            names.add(name)
            moves.update(to for flag, to in pairwise(options) if flag == "-C")
        elif program == "cd":
            moves.update(words or ["~"])
        elif program not in _HARMLESS_PROGRAMS:
            return _MIXED
    if not _stays_in_repositories(Path(folders[0]), moves, git_folders):
        return _MIXED
    if any(_may_be_planted(program, folders) for program in ("git", *_HARMLESS_PROGRAMS)):
        return "A program that it runs is found in the working folder, where the agent can change it."
    if any(_runs_programs(Path(folder), names) for folder in git_folders):
        return "git would run this repository's hooks or filters, and they could change its history."
    return None


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """git's own options, and its command with the words after that."""
    at = 0
    while at < len(words) - 1 and words[at].startswith("-"):
        at += 2 if words[at] in ("-c", "-C", "--git-dir", "--work-tree") else 1
    return words[:at], words[at:] or ["help"]


def _are_harmless(options: list[str]) -> bool:
    return all(
        word in ("-c", "-C", "--no-pager")
        or before == "-C"
        or (before == "-c" and re.fullmatch(_HARMLESS_SETTING, word))
        for before, word in zip(["", *options], options, strict=False)
    )


def _only_adds(name: str, words: list[str], spelt: list[str]) -> bool:
    """Whether a git command keeps every commit. `spelt` is its words as typed, with their quotes.

    A pattern or a here-document could turn into an option, so they pass only where no option does harm.
    """
    own = _without_messages(words) if name in ("commit", "tag", "stash", "merge") else words
    has_pattern = any(re.search(r"[*?]", re.sub(QUOTED, "", word)) for word in spelt)
    if (has_pattern and name != "add") or any("<<" in word for word in own):
        return False
    flags = [word.partition("=")[0] for word in own if word.startswith("-") and word not in ("-", "--")]
    if name in ("status", "log", "diff", "show", "rev-parse"):
        return not any(flag.startswith("--ou") for flag in flags)
    if name not in _ADDING or not all(re.fullmatch(_ADDING[name], flag) for flag in flags):
        return name in ("branch", "tag", "stash") and " ".join(words) in ("--show-current", "-a", "-v", "-vv", "--list")
    operands = [word for word in own if not word.startswith("-")]
    if name == "reset":  # any other first word may be a commit to move the branch to
        return operands[:1] in ([], ["HEAD"]) or own[:1] == ["--"]
    if name == "stash":
        return operands[:1] in ([], ["push"], ["pop"], ["apply"], ["list"])
    if name == "fetch":
        return all(re.fullmatch(r"\w[\w/-]*", word) for word in operands[1:]) and all(map(str.isalnum, operands[:1]))
    return name != "mv" or not any(".git" in Path(word.lower()).parts for word in operands)


def _without_messages(words: list[str]) -> list[str]:
    kept, rest = [], iter(words)
    for word in rest:
        kept.append(word)
        if re.fullmatch(r"-\w*[mF]|--(?:message|author|date)", word):
            next(rest, None)
    return kept


def _stays_in_repositories(cwd: Path, moves: set[str], git_folders: Sequence[str]) -> bool:
    """Whether git stays in the known repositories, whichever of the `cd` and `-C` moves happen, in any order.

    Anywhere else, it could meet settings that the agent wrote.
    """
    reached = [cwd]
    if len(moves) > 1 or any(re.search(r"^[-~]|[*?]|<<|\.\.", word) for word in moves):
        return False
    for folder in reached:
        reached += [found for word in moves if (found := (folder / word).resolve()).is_dir() and found not in reached]
        top = repository_of(folder)
        is_known = any(os.path.realpath(each) in git_folders for each in repositories.git_folders(folder))
        between = (each for each in (folder, *folder.parents) if top is None or top in each.parents)
        if not (is_known or (folder, top) == (cwd, None)) or any(os.path.lexists(each / "HEAD") for each in between):
            return False
    return True


def _may_be_planted(program: str, folders: Sequence[str]) -> bool:
    searched = (os.path.join(folders[0], each) for each in os.environ.get("PATH", os.defpath).split(os.pathsep))
    found = places.find_program(program, searched)
    return found is not None and any(inside(os.path.realpath(os.path.dirname(found)), folder) for folder in folders)


def _runs_programs(git_folder: Path, commands: set[str]) -> bool:
    """Whether git would run a hook or a filter. It is the person's, but may start what the agent has written."""
    hooks = not commands <= {"add", "rm", "mv", "restore", "status", "diff", "log", "show"}
    texts = repositories.git_settings(git_folder).values()
    named = (found for text in texts for found in re.findall(_NAMES_A_PROGRAM, text))
    if any(hooks or "hookspath" not in found.lower() for found in named):
        return True
    try:
        live = {hook.name for hook in strict_glob(git_folder, "hooks/*") if not re.fullmatch(_NEVER_RUN, hook.name)}
    except StorageError:
        return True
    if commands.isdisjoint({"commit", "merge", "cherry-pick", "revert"}):
        live = {name for name in live if not re.fullmatch(_HOOKS_OF_COMMITS, name)}
    return bool(live if hooks else live & {"post-index-change", "post-checkout"})
