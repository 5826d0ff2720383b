"""Fetching wheels with uv, in such a way that nothing is ever built and none of their code runs."""

import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterable, Sequence
from hashlib import file_digest
from pathlib import Path
from typing import Any

from harness_core.errors import PluginError
from harness_core.plugins import requirements
from harness_core.plugins.plugin import normalised
from harness_core.plugins.records import Pin, SourceRef
from harness_core.plugins.sources import Fetched, Job
from harness_core.plugins.sources.archive import unpack
from harness_core.plugins.sources.indexes import index_settings
from harness_core.sandbox.process import run_program

_NOTHING_RUNS = ("--no-config", "--no-sources", "--only-binary", ":all:", "--no-python-downloads")
_PASSED = re.compile(
    r"HOME|NETRC|SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)|(?i:(https?|all|no)_proxy)"
    r"|UV_(INDEX_\w+_(USERNAME|PASSWORD)|HTTP_\w+|OFFLINE)"
)
_OF_THIS_MACHINE = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json")
_SHEBANG = re.compile(rb"#!(?:/bin/sh\n'''exec' .*\n' '''|.*)\n")


def resolve(wanted: Iterable[str], job: Job, *options: str, keeping: Iterable[str] = ()) -> list[Pin]:
    """Exact versions of the requirements and all that they need. Those in `keeping` stay as they are."""
    folder = job.scratch.folder()
    (folder / "wanted.in").write_text(_lines(wanted))
    (folder / "keeping.in").write_text(_lines(keeping))
    (folder / "provided.in").write_text("\n".join(requirements.PROVIDED))
    inputs = ("wanted.in", "--constraints", "keeping.in", "--excludes", "provided.in")
    lock = tomllib.loads(_uv(job, folder, "compile", *inputs, "--format", "pylock.toml", *options))
    return list(map(_pin, lock.get("packages", ())))


def install(pins: Sequence[Pin], target: Path, job: Job) -> None:
    """Put the pins that are for this platform, and nothing else, into a folder."""
    folder = job.scratch.folder()
    lines = (
        " --hash=sha256:".join([str(requirement), *pin.sha256]) + "\n"
        for pin in pins
        if normalised((requirement := requirements.parsed(pin.requirement)).name) not in requirements.PROVIDED
    )
    (folder / "pins.txt").write_text("".join(lines))
    _install(job, folder, target, "--require-hashes", "-r", "pins.txt")


def _pin(package: dict[str, Any]) -> Pin:
    name, marker = package["name"], f" ; {package['marker']}" if "marker" in package else ""
    digests = {wheel.get("hashes", {}).get("sha256") for wheel in package.get("wheels", ())} - {None}
    if not digests:
        raise PluginError(f"The index gives no wheel of {name} with a SHA-256 digest.")
    return Pin(f"{name}=={package['version']}{marker}", tuple(sorted(digests)))


def _install(job: Job, folder: Path, target: Path, *what: str) -> None:
    target.mkdir(parents=True, exist_ok=True)
    _uv(job, folder, "install", "--no-deps", "--link-mode", "copy", "--target", str(target), *what)
    (target / ".lock").unlink(missing_ok=True)
    for info in target.glob("*.dist-info"):
        _tidy_dist_info(info)
    for script in target.glob("bin/*"):
        _make_portable(script)
    for cache in [*target.rglob("__pycache__"), *target.rglob("*.py[co]")]:
        shutil.rmtree(cache, ignore_errors=True) if cache.is_dir() else cache.unlink(missing_ok=True)


def _tidy_dist_info(info: Path) -> None:
    """Check what a distribution asks of the host, and drop what differs from one machine to the next."""
    from importlib_metadata import Distribution

    distribution = Distribution.at(info)
    for text in distribution.requires or ():
        if normalised(re.split(r"[^\w.-]", text)[0]) in requirements.PROVIDED:
            requirements.check_provided(requirements.parsed(text), by=info.stem)
    generated = {point.name for point in distribution.entry_points if point.group in ("console_scripts", "gui_scripts")}
    for path in (*(info / name for name in _OF_THIS_MACHINE), *info.parent.glob("bin/*")):
        if path.parent == info or path.name in generated:
            path.unlink(missing_ok=True)


def _make_portable(script: Path) -> None:
    """uv writes this interpreter's path into the Python scripts that a wheel ships."""
    if script.is_file():
        with open(script, "rb") as file:
            first = _SHEBANG.match(file.read(4096))
        if first and os.fsencode(sys.executable) in first[0]:
            script.write_bytes(b"#!/usr/bin/env python3\n" + script.read_bytes()[first.end() :])


def _lines(texts: Iterable[str]) -> str:
    return "".join(f"{requirements.parsed(text)}\n" for text in texts)


def _uv(job: Job, folder: Path, *arguments: str) -> str:
    from uv import find_uv_bin

    variables, options = index_settings()
    own = ("-p", sys.executable, "--cache-dir", str(job.scratch.path / "uv"), "--color", "never", "--system-certs")
    command = [find_uv_bin(), "pip", *arguments, *_NOTHING_RUNS, *own, *options]
    env = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)} | variables
    env |= {"TMPDIR": str(job.scratch.path), "RUST_LOG": "warn"}
    done = run_program(command, folder, env, PluginError, minutes=60)
    if skipped := re.search(r"Skipping unsafe file name: (.*)", done.complaint):  # uv would go on without the entry
        raise PluginError(f"A wheel's entry {skipped[1][:200]!r} leads out of the plugin's folder.")
    if done.status:
        raise _failure(done.complaint)
    return done.output


def _failure(output: str) -> PluginError:
    lines = (line for line in output.splitlines() if not line.startswith(("warning:", "WARN ", "Using ")))
    said = " ".join(re.sub(r"[^\x20-\x7e]", " ", " ".join(lines)).split())[-1500:]
    if re.search(r"invalid value '.*' for '--(default-index|index|find-links) ", output):  # it quotes any password
        return PluginError("The address of a package index is not a valid URL.", "In a password, write / as %2F.")
    if re.search(r"no usable wheels|[Bb]uilding (from )?source", said):
        return requirements.needs_building(f"a wheel is missing. uv says: {said.partition(' hint:')[0].rstrip('.')}")
    return PluginError(f"uv says: {said}")


def fetch(address: str, job: Job) -> Fetched:
    """`address` is a requirement."""
    requirement = requirements.parsed(address)
    if (name := normalised(requirement.name)) in requirements.PROVIDED:
        raise PluginError(f"{name} is part of the harness, not a plugin.")
    job.check_source(name)
    job.progress(f"Looking for {requirement}")
    bare = f"{name}{requirement.specifier}"
    pin = Pin(bare, job.sha256) if job.sha256 else _newest(bare, job)
    job.progress(f"Downloading {pin.requirement}")
    install([pin], folder := job.scratch.folder(name), job)
    extras = tuple(sorted(requirement.extras))
    pinned = pin.requirement.replace("==", f"[{','.join(extras)}]==", 1) if extras else pin.requirement
    return Fetched(folder, SourceRef(str(requirement), pinned, pin.sha256, extras))


def _newest(wanted: str, job: Job) -> Pin:
    """The version for this Python, with the digests of its wheels for every platform."""
    for pin in resolve([wanted], job, "--no-deps", "--universal"):
        if (marker := requirements.parsed(pin.requirement).marker) is None or marker.evaluate():
            return pin.replace(requirement=pin.requirement.partition(" ;")[0])
    raise PluginError("No version of it is for this Python.")


def fetch_file(path: Path, job: Job) -> Fetched:
    job.progress(f"Unpacking {path.name}")
    shutil.copyfile(path, wheel := job.scratch.folder() / path.name)
    with open(wheel, "rb") as file:
        digest = file_digest(file, "sha256").hexdigest()
    if job.sha256 and digest not in job.sha256:
        raise PluginError(f"{path.name} does not have the hash that was locked.")
    unpack(wheel, job.scratch.folder())  # only to check its entries and its size
    _install(job, wheel.parent, folder := job.scratch.folder(), f"./{wheel.name}")
    return Fetched(folder, SourceRef(str(path), str(path), (digest,)))
