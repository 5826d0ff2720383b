"""What `harness doctor` says of search by meaning."""

from collections.abc import Iterator

from harness_core.api.checks import Check
from harness_core.errors import HarnessError
from harness_core.features.history.hooks import HistoryHooks
from harness_core.search.index import CORPORA, Corpus, Index
from harness_core.storage.roots import Roots


def checks(roots: Roots, hooks: HistoryHooks) -> Iterator[Check]:
    """With the `[semantic]` extra, whether the model is there, and how far indexing has come."""
    if not hooks.semantic.is_on:
        return
    try:
        hooks.semantic.files(download=False)
    except HarnessError as error:
        yield Check("semantic search", "warning", error.message, "Run: harness history reindex")
    else:
        waiting = sum(Index(roots.data).use(corpus, Corpus.backlog) for corpus in CORPORA)
        yield Check("semantic search", "ok", f"On. Passages that wait to be indexed: {waiting:,}.")
