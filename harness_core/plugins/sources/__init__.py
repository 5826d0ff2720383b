"""Where plugins come from: a folder, a wheel, a package index, git, npm or a marketplace. No source runs code."""

import re

from harness_core.errors import UsageError
from harness_core.plugins.sources import entries, git, npm, wheels
from harness_core.plugins.staging import Fetched, Job

_NPM = re.compile(r"npm:|@[\w.-]+/", re.IGNORECASE)
_MARKETPLACE = re.compile(r"marketplace:|(?!.*\.whl$)\w[\w.-]*@[\w.-]+$", re.IGNORECASE)
_GIT = re.compile(r"(?:[\w.-]+\s*@\s*)?git\+|(?:https?|ssh|git|file)://|github:|[\w.-]+@[\w.-]+:", re.IGNORECASE)
_PATH = re.compile(r"[./~]|[^@;]*/|[^@;]*\.(?:whl|zip|tar|tgz|tbz|txz|gz|bz2|xz|zst|egg|py|m?ts|mjs)$", re.IGNORECASE)


def _git_address(match: re.Match[str]) -> str:
    return f"https://{match[1]}" if match[1] else ""


def fetch(address: str, job: Job) -> Fetched:
    """Bring a plugin's own files to this machine, without its dependencies."""
    address = address.strip()
    if not address or address.startswith("-") or not address.isprintable() or len(address) > 2000:
        raise UsageError(f"{address[:100]!r} is not a folder, a wheel, a requirement or a git address.")
    if job.path(address).is_dir() or (address.endswith(".js") and job.path(address).is_file()):
        return wheels.fetch_local(address, job)
    address = re.sub(r"^git:(?!//)(?:(?=\w+://|[\w.-]+@[\w.-]+:)|([\w.-]+/))", _git_address, address)  # as Pi writes it
    if _NPM.match(address):
        return npm.fetch(address, job)
    if _MARKETPLACE.match(address):
        return entries.fetch(address, job)
    if _GIT.match(address):
        return git.fetch(address, job)
    return wheels.fetch_local(address, job) if _PATH.match(address) else wheels.fetch_requirement(address, job)
