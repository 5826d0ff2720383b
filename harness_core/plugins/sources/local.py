"""A folder or a file on this machine."""

import msgspec

from harness_core.errors import NotFound, PluginError
from harness_core.plugins.records import SourceRef
from harness_core.plugins.requirements import needs_building
from harness_core.plugins.sources import Fetched, Job

_ARCHIVES = (".zip", ".tar", ".tgz", ".tbz", ".txz", ".gz", ".bz2", ".xz", ".zst", ".egg")


def fetch(address: str, job: Job) -> Fetched:
    job.check_source(str(path := job.path(address)))
    if path.is_dir():
        return Fetched(path.resolve(), SourceRef(str(path), str(path)))
    if not path.is_file():
        raise NotFound(f"There is no folder or wheel {address}.")
    if path.suffix == ".whl":
        from harness_core.plugins.sources.wheels import fetch_file

        return fetch_file(path, job)
    if path.suffix in (".ts", ".js", ".mts", ".mjs"):  # one of Pi's extensions
        folder, manifest = job.scratch.folder(path.stem), msgspec.json.encode({"pi": {"extensions": [path.name]}})
        (folder / "package.json").write_bytes(msgspec.json.format(manifest, indent=0))
        path.copy(folder / path.name)
        return Fetched(folder, SourceRef(str(path), str(path)))
    if path.suffix == ".py":
        raise PluginError("A single file is not installed.", f"Read it, then copy it to {job.roots.state}/extensions/")
    if path.suffix.lower() in _ARCHIVES:
        raise needs_building("it is a source archive, not a wheel")
    raise PluginError("It is neither a folder nor a wheel.")
