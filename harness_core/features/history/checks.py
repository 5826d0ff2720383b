"""What `harness doctor` says of the room that things take, and of search by meaning."""

from collections import Counter
from collections.abc import Iterator

from harness_core.api.checks import Check
from harness_core.errors import HarnessError
from harness_core.features.history.disk import shown_size, size_of
from harness_core.search.index import CORPORA, Corpus, Index
from harness_core.search.semantic import Semantic
from harness_core.storage.files import storing
from harness_core.storage.roots import Roots

_SHOWN = 5
_LARGE = 1 << 30


def checks(roots: Roots, index: Index, semantic: Semantic) -> Iterator[Check]:
    """The size of each root. With the `[semantic]` extra, whether the model is there, and how far indexing has come."""
    yield from _sizes(roots)
    if not semantic.is_on:
        return
    try:
        semantic.files(download=False)
    except HarnessError as error:
        yield Check("semantic search", "warning", error.message, "Run: harness history reindex")
    else:
        waiting = sum(index.use(corpus, Corpus.backlog) for corpus in CORPORA)
        yield Check("semantic search", "ok", f"On. Passages that wait to be indexed: {waiting:,}.")


def _sizes(roots: Roots) -> Iterator[Check]:
    """Each root, with the largest things in it."""
    for name, root in zip(("data size", "state size"), roots, strict=True):
        with storing(root):
            sizes = Counter({path.name: size_of([path]) for path in root.iterdir()})
        parts = ", ".join(f"{part} {shown_size(size)}" for part, size in sizes.most_common(_SHOWN) if size)
        detail = f"{shown_size(sizes.total())}: {parts}" if parts else shown_size(0)
        if sizes["runs"] + sizes["sessions"] > _LARGE:
            yield Check(name, "warning", detail, "Run: harness history prune --older-than 90")
        else:
            yield Check(name, "ok", detail)
