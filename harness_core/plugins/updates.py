"""Which installed plugins have newer versions. Nothing is installed."""

from collections.abc import Iterable
from functools import cache

from harness_core.errors import HarnessError
from harness_core.plugins import lockfile, packages
from harness_core.plugins.catalog import Catalog
from harness_core.plugins.plugin import Plugin, fallback_id
from harness_core.plugins.records import record_of, record_or_blank
from harness_core.plugins.sources import Job
from harness_core.plugins.sources.marketplaces import Marketplaces


def refreshed(among: Iterable[Plugin], job: Job) -> list[tuple[Plugin, str | None]]:
    """The installed plugins, once their marketplaces are fetched again, each with why its own could not be."""
    plugins = [plugin for plugin in among if plugin.origin == "installed"]
    known = Marketplaces(job.roots)

    @cache
    def failure_of(name: str) -> str | None:
        try:
            if name in known.names():
                known.add(known.source(name).address, job, name)
        except HarnessError as error:
            return f"Cannot fetch the marketplace {name}. {error.message}"
        return None

    sources = (record_or_blank(plugin).source for plugin in plugins)
    names = (source.address.partition("@")[2] if source else "" for source in sources)
    return [(one, failure_of(fallback_id(name)) if name else None) for one, name in zip(plugins, names, strict=True)]


def newer_version(catalog: Catalog, job: Job, plugin: Plugin) -> str | None:
    """The version that an update would give, if its own files differ. Its dependencies are not compared."""
    if file := catalog.policies.read().lock_of(plugin.id):
        return None if (entry := lockfile.read(file)[plugin.id]).is_met_by(plugin) else entry.version
    if (have := record_of(plugin).source) is None:
        raise HarnessError("Where it came from is unknown.")
    package = packages.fetched(have.address, job.for_update())
    is_same = set(have.sha256) & set(package.source.sha256) if have.sha256 else have.files == package.source.files
    return None if is_same else package.description.version
