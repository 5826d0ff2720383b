"""Searching the marketplaces."""

from contextlib import suppress

from harness_core.errors import PluginError
from harness_core.plugins.formats.bundle import listed, text
from harness_core.plugins.registries.marketplaces import Marketplaces
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

_SEARCHED = ("name", "displayName", "description", "category", "tags", "keywords")


class Offer(Frozen, frozen=True):
    """A plugin in a marketplace. `source` is what `plugins.install` takes."""

    name: str
    marketplace: str
    source: str
    version: str
    description: str


def search(roots: Roots, query: str) -> list[Offer]:
    known, words, found = Marketplaces(roots), query.casefold().split(), []
    for market in known.names():
        with suppress(PluginError):  # the list of marketplaces gives the reason
            for name, entry in known.listing(market).entries.items():
                about = " ".join(text(value) for key in _SEARCHED for value in listed(entry.get(key))).casefold()
                if all(word in name or word in about for word in words):
                    version, description = text(entry.get("version")), text(entry.get("description"))
                    found.append(Offer(name, market, f"{name}@{market}", version, description))
    return sorted(found, key=lambda one: (one.name != "-".join(words), -sum(word in one.name for word in words)))
