"""What in a git folder can make git run a program, later and outside the sandbox.

A command may start or clone a repository, so its configuration is judged by what it says. Hooks are never written.
"""

_SETTINGS = ("config", "config.worktree", "commondir", "alternates")
_HARMLESS = {
    "core": "autocrlf bare eol filemode ignorecase logallrefupdates precomposeunicode repositoryformatversion "
    "sparsecheckout sparsecheckoutcone symlinks",
    "advice": "detachedhead",
    "branch": "description merge pushremote rebase remote",
    "commit": "gpgsign",
    "extensions": "objectformat partialclone refstorage",
    "init": "defaultbranch",
    "pull": "ff rebase",
    "push": "autosetupremote default",
    "remote": "fetch mirror partialclonefilter promisor push pushurl tagopt url",
    "submodule": "active url",
    "user": "email name",
}
MAX_CONFIG = 1 << 20


def is_run(path: str) -> bool:
    """Whether a file at this path would be a hook, a repository's settings, or a pointer to another git folder."""
    if (below := _below_git(path)) is None or below[:1] in (["refs"], ["logs"]):
        return False
    return not below or below[-1] in _SETTINGS or ("hooks" in below and not below[-1].endswith(".sample"))


def is_structure(path: str) -> bool:
    """Whether a link or a whole folder that was put at this path could bring such files with it."""
    below = _below_git(path)
    if below in (["objects"], ["objects", "info"]):
        return True
    return below is not None and (not below or below[0] in ("hooks", "modules", "worktrees", *_SETTINGS))


def is_harmless(config: bytes) -> bool:
    """Whether a configuration, in the plain form that git itself writes, holds only keys that name no program."""
    allowed: list[str] = []
    for line in config.decode("latin-1").lower().split("\n"):
        section, _, label = line[1:-1].replace('"', "").partition(" ")
        if section.isalnum() and line in (f"[{section}]", f'[{section} "{label}"]'):
            allowed = _HARMLESS.get(section, "").split()
        elif line and not any(line.startswith(f"\t{key} = ") for key in allowed):
            return False
    return len(config) < MAX_CONFIG and b"\\" not in config and b"\r" not in config


def _below_git(path: str) -> list[str] | None:
    """The names that follow the first `.git`. Some file systems ignore case."""
    _, found, rest = f"{path.lower()}/".partition("/.git/")
    return rest.split("/")[:-1] if found else None
