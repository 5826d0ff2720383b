"""A requirement, such as `harness-notes>=2`, in a package index."""

from harness_core.errors import PluginError
from harness_core.plugins.installing import requirements, wheels
from harness_core.plugins.installing.record import Pin
from harness_core.plugins.plugin import normalised
from harness_core.plugins.sources.job import Fetched, Job, Source


def fetch(address: str, job: Job) -> Fetched:
    requirement = requirements.parsed(address)
    if (name := normalised(requirement.name)) in requirements.PROVIDED:
        raise PluginError(f"{name} is part of the harness, not a plugin.")
    job.progress(f"Looking for {requirement}")
    bare = f"{name}{requirement.specifier}"
    pin = Pin(bare, job.sha256) if job.sha256 else _newest(bare, job)
    job.progress(f"Downloading {pin.requirement}")
    wheels.install([pin], folder := job.scratch.folder(name), job)
    extras = tuple(sorted(requirement.extras))
    pinned = pin.requirement.replace("==", f"[{','.join(extras)}]==", 1) if extras else pin.requirement
    return Fetched(folder, Source(str(requirement), pinned, pin.sha256, extras))


def _newest(wanted: str, job: Job) -> Pin:
    """The version for this Python, with the digests of its wheels for every platform."""
    for pin in wheels.resolve([wanted], job, "--no-deps", "--universal"):
        if (marker := requirements.parsed(pin.requirement).marker) is None or marker.evaluate():
            return pin.replace(requirement=pin.requirement.partition(" ;")[0])
    raise PluginError("No version of it is for this Python.")
