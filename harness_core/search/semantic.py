"""Search by meaning: getting the model, and giving each passage its vector without holding up a turn.

With no model, or no vector yet, a passage is still found by its words.
"""

import io
import os
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness_core.errors import HarnessError
from harness_core.search.index import CORPORA, Corpus, Filter, Index
from harness_core.search.ranking import Similarities
from harness_core.storage.damage import warn
from harness_core.storage.forks import in_each_process
from harness_core.storage.text import means_off

if TYPE_CHECKING:
    from harness_core.search.embedding import EmbeddingModel

MODEL = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_EXTRA = ("onnxruntime", "tokenizers", "huggingface_hub")

_PATIENCE = 10
"""Seconds for which a person's own search waits for vectors."""
_IN_A_SEARCH = 0.1
"""Seconds that any search gives to the newest passages."""
_REPORT_EVERY = 2
_BATCH = 32


class Semantic:
    """One harness's embedding model, and the thread that works through the passages that have no vector."""

    def __init__(self, index: Index, exits: ExitStack) -> None:
        self._index = index
        self._choice = os.environ.get("HARNESS_SEMANTIC", "")
        self._model: EmbeddingModel | None = None
        in_each_process(self._reset)
        exits.callback(self.close)

    def _reset(self) -> None:
        self._loading = threading.Lock()
        self._working = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    @cached_property
    def is_on(self) -> bool:
        """Whether the extra is installed and wanted. A model that cannot be had switches it off."""
        return not means_off(self._choice) and all(map(find_spec, _EXTRA))

    @property
    def is_loaded(self) -> bool:
        return self._model is not None

    def similarities(self, *, load: bool = True) -> Similarities | None:
        """What a search needs, if the model is at hand. Else it is fetched in the background, for a later search."""
        if self.is_on and load:
            with suppress(HarnessError):
                self._load(download=False)
        if self._model:
            return partial(self._similarities, self._model)
        self._start()
        return None

    def wait(self, corpus: str, *, briefly: bool = False) -> None:
        """Embed what is waiting, for a person who is told of the progress. An interrupt loses at most a batch."""
        if not (self.is_on and self._index.use(corpus, Corpus.totals)[0]):
            return None
        try:
            model = self._load(download=True)
        except HarnessError as error:
            self.is_on = False
            return warn(f"{error.message} Searching by words alone.")
        total = self._index.use(corpus, Corpus.backlog)
        started = reported = time.monotonic()
        while self._embed_batch(model, corpus):
            if (now := time.monotonic()) - reported >= _REPORT_EVERY:
                reported, done = now, max(total - self._index.use(corpus, Corpus.backlog), 0)
                warn(f"Indexing by meaning: {done:,} of {total:,} passages.")
            if briefly and now - started > _PATIENCE:
                return warn("The rest are found by their words for now. To index all, run: harness history reindex")
        return None

    def close(self) -> None:
        """Stop the thread. It is waited for while it runs the model, since Python must not end then."""
        self._closed.set()
        with self._working:
            pass

    def _similarities(self, model: EmbeddingModel, corpus: Corpus, text: str, allowed: Filter) -> Mapping[int, float]:
        deadline = time.monotonic() + _IN_A_SEARCH
        while waiting := corpus.unembedded(1):
            if time.monotonic() > deadline:
                self._start()
                break
            corpus.set_vectors([(id, passage, model.embed(passage)) for id, passage in waiting])
        return model.similarities(text, corpus.vectors(allowed))

    def _embed_batch(self, model: EmbeddingModel, corpus: str) -> bool:
        """Embed some passages, and say whether there were any. The index is unlocked while the model works."""
        waiting = self._index.use(corpus, lambda opened: opened.unembedded(_BATCH))
        if embedded := [(id, text, model.embed(text)) for id, text in waiting if not self._closed.is_set()]:
            self._index.use(corpus, lambda opened: opened.set_vectors(embedded))
        return bool(embedded)

    def _start(self) -> None:
        if self.is_on and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._work, name="embedding", daemon=True)
            self._thread.start()

    def _work(self) -> None:
        """Fetch the model and embed the backlog. It says nothing, since a turn has the screen."""
        try:
            self.files(download=True)
            with self._working:
                for corpus in CORPORA:
                    while not self._closed.is_set() and self._embed_batch(self._load(download=False), corpus):
                        pass
                if not self._closed.is_set():
                    self._load(download=False)
        except HarnessError:
            self.is_on = self._model is not None

    def _load(self, *, download: bool) -> EmbeddingModel:
        if self._model is None:
            files = self.files(download=download)
            with self._loading:
                try:
                    from harness_core.search.embedding import EmbeddingModel

                    self._model = self._model or EmbeddingModel(*files)
                except Exception as error:  # onnxruntime's errors have no base of their own
                    raise HarnessError(f"Cannot load the embedding model: {error}") from error
        return self._model

    def files(self, *, download: bool) -> list[Path]:
        """The model's files, in the person's own folder or the hub's cache. Once they are there, no network is used."""
        if self._choice:
            files = [Path(self._choice, name).expanduser() for name in _FILES]
            if not all(file.is_file() for file in files):
                raise HarnessError(f"HARNESS_SEMANTIC is neither off nor a folder with {' and '.join(_FILES)}.")
            return files
        from huggingface_hub import hf_hub_download
        from tqdm import tqdm

        silent: Any = partial(tqdm, file=io.StringIO())  # a turn may have the screen
        fetch = partial(hf_hub_download, MODEL, revision=_REVISION, local_files_only=not download, tqdm_class=silent)
        try:
            return [Path(fetch(name)) for name in _FILES]
        except Exception as error:  # the hub's own, its HTTP client's, or the disk's
            why = f"Cannot download {MODEL} from Hugging Face: {error}" if download else f"{MODEL} is not downloaded."
            raise HarnessError(why) from error
