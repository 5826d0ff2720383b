"""A package from npm. The person's own `npm` downloads it, with their registry and credentials, and runs no script."""

import re

from harness_core.errors import PluginError, UsageError
from harness_core.plugins.node_modules import manifest_of, pack
from harness_core.plugins.records import NPM_ARCHIVE, NPM_NAME, NPM_RANGE, SourceRef
from harness_core.plugins.sources import Fetched, Job
from harness_core.plugins.sources.archive import unpack

_SPEC = re.compile(rf"(?P<name>{NPM_NAME})(?:@(?P<version>{NPM_RANGE}))?")


def fetch(address: str, job: Job) -> Fetched:
    """`address` is `npm:NAME`, or `npm:NAME@VERSION` with a version, a range or a tag."""
    return fetch_package(re.sub("(?i)^npm:", "", address), None, job)


def fetch_package(spec: str, registry: str | None, job: Job) -> Fetched:
    if not (match := _SPEC.fullmatch(spec)) or NPM_ARCHIVE.search(spec):
        raise UsageError(f"{spec[:100]!r} is not an npm package.", "Write it as npm:NAME or npm:NAME@VERSION.")
    for place in filter(None, (f"npm:{match['name']}", registry)):
        job.check_source(place)
    job.progress(f"Downloading {spec} with npm")
    options = [f"--registry={registry}"] if registry else []
    archive = pack(f"{match['name']}@{match['version'] or 'latest'}", job, *options)
    unpack(archive, folder := job.scratch.folder(match["name"].rpartition("/")[2]), strip=1)
    if not isinstance(version := manifest_of(folder).get("version"), str):
        raise PluginError(f"The package {spec} has no package.json that gives its version.")
    return Fetched(folder, SourceRef(f"npm:{spec}", f"npm:{match['name']}@{version}"))
