"""Which installed plugins have something newer at their source."""

from collections.abc import Iterable, Iterator

from harness_core.errors import HarnessError
from harness_core.plugins import installer, lockfile
from harness_core.plugins.catalog import Catalog
from harness_core.plugins.plugin import Plugin, fallback_id
from harness_core.plugins.sources.marketplaces import Marketplaces
from harness_core.plugins.staging import Job
from harness_core.plugins.withdrawals import Withdrawals
from hookspecs.frozen import Frozen


class Outdated(Frozen, frozen=True):
    """A plugin that has a newer version, was withdrawn or revoked, or whose source cannot be asked."""

    id: str
    version: str
    latest: str | None = None
    """The version that `update` would give, if its files differ. It may have the same number, or none."""
    warning: str | None = None
    """Why this version should not be used."""
    error: str | None = None


def installed(catalog: Catalog) -> list[Plugin]:
    return [plugin for plugin in catalog.discover().values() if plugin.origin == "installed"]


def refresh_marketplaces(plugins: Iterable[Plugin], job: Job) -> dict[str, str]:
    """Fetch again the marketplaces that these came from. The result says, by plugin, why one could not be."""
    known = Marketplaces(job.roots)
    failures: dict[str, str] = {}
    sources = {plugin.id: source.address for plugin in plugins if (source := lockfile.record_of(plugin).source)}
    for name in known.names():
        ids = [id for id, address in sources.items() if fallback_id(address.partition("@")[2]) == name]
        try:
            if ids:
                known.add(known.source(name).address, job, name)
        except HarnessError as error:
            failures |= dict.fromkeys(ids, f"Cannot fetch the marketplace {name}. {error.message}")
    return failures


def outdated(catalog: Catalog, job: Job) -> Iterator[Outdated]:
    """Only a plugin's own files are fetched and compared, not its dependencies. Nothing is installed."""
    failures, withdrawals = refresh_marketplaces(plugins := installed(catalog), job), Withdrawals(job.roots.state)
    for plugin in plugins:
        latest, error = None, failures.get(plugin.id)
        try:
            latest = None if error else _newer(catalog, plugin, job)
        except HarnessError as cause:
            error = cause.message
        warning = f"It is {refusal}." if (refusal := plugin.managed.refusal) else withdrawals.of(plugin)
        if latest is not None or warning or error:
            yield Outdated(plugin.id, plugin.description.version, latest, warning, error)


def _newer(catalog: Catalog, plugin: Plugin, job: Job) -> str | None:
    if file := catalog.policies.read().lock_of(plugin.id):
        return None if (entry := lockfile.read(file)[plugin.id]).is_met_by(plugin) else entry.version
    if (have := lockfile.record_of(plugin).source) is None:
        raise HarnessError("Where it came from is unknown.")
    package = installer.fetched(have.address, job)
    is_same = set(have.sha256) & set(package.source.sha256) if have.sha256 else have.files == package.source.files
    return None if is_same else package.description.version
