"""The one release of Pi whose loader runs JavaScript plugins. It is fetched once, and every such plugin may read it."""

import base64
import hashlib
import re
import shutil
from pathlib import Path

from harness_core.errors import PluginError
from harness_core.plugins.node_modules import pack
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.sources import Job
from harness_core.plugins.sources.archive import unpack
from harness_core.plugins.tree import NODE_MODULES
from harness_core.sandbox.process import run_program
from harness_core.storage.files import locked, storing
from harness_core.storage.roots import Roots
from hookspecs.programs import trusted_environment

NODE = 26
PACKAGE, VERSION = "@earendil-works/pi-coding-agent", "1.12.0"

_PINS = {
    (PACKAGE, VERSION): "DI7YaoRnLoudJD1Foj+eN1aqTuXowMkM8Biix+IAstlSNPOMSdcESqQO8/YGLenf/JZOBzt5Cgc4FZs+ZANtXQ==",
    ("jiti", "2.7.0"): "AC/7JofJvZGrrneWNaEnJeOLUx+JlGt7tNa0wZiRPT4MY1wmfKjt2+6O2p2uz2+skll8OZZmJMNqeke7kKbNgQ==",
}
"""The SHA-512 of each archive. Pi's bundle holds all its other dependencies."""


def folder_in(roots: Roots) -> Path:
    return roots.state / "runtimes" / f"pi-{VERSION}"


def fetch(job: Job) -> None:
    """See that Node and the loader are here."""
    _check_node(job)
    if (target := folder_in(job.roots)).exists():
        return
    job.progress(f"Downloading Pi {VERSION}, whose loader runs its JavaScript")
    whole = job.scratch.folder()
    for (name, version), digest in _PINS.items():
        archive = pack(f"{name}@{version}", job)
        if base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode() != digest:
            raise PluginError(f"The registry's {name}@{version} does not have the digest that the harness pins.")
        unpack(archive, whole / NODE_MODULES / name, strip=1)
    with locked(target.parent):
        if not target.exists():
            job.scratch.publish(whole, target)


def places_for(plugin: Plugin, roots: Roots) -> tuple[Path, Path]:
    """The loader's `node_modules`, and a cache of compiled code that no other version of the plugin can write."""
    if not (package := folder_in(roots) / NODE_MODULES).is_dir():
        raise PluginError(f"Pi {VERSION} is not fetched yet.", f"Run: harness plugins trust {plugin.id}")
    cache = roots.state / "dependencies" / plugin.cache_key / f"cache-{plugin.hash}"
    if not cache.is_dir():
        for earlier in cache.parent.glob("cache-*"):
            shutil.rmtree(earlier, ignore_errors=True)
        with storing(cache):
            cache.mkdir(parents=True, exist_ok=True)
    return package.resolve(), cache


def _check_node(job: Job) -> None:
    env = trusted_environment()
    node = shutil.which("node", path=env["PATH"])
    version = run_program([node, "--version"], job.scratch.path, env, PluginError, minutes=1).output if node else ""
    if not (major := re.match(r"v(\d+)", version)) or int(major[1]) < NODE:
        found = f"{node} is {version.strip()[:40] or 'broken'}" if node else "there is no node on PATH"
        raise PluginError(
            f"Its JavaScript needs Node.js {NODE} or later, and {found}.",
            f"Get it from https://nodejs.org/en/download, or with a version manager: nvm install {NODE}",
        )
