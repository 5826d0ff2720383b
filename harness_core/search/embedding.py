"""The embedding model. This is the one module that needs the `[semantic]` extra, and it is slow to import."""

from collections.abc import Iterable
from itertools import batched
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

_MAX_TOKENS = 256
_SCALE = 256
"""A vector is stored as a byte for each dimension. No component of a unit vector of this model's is far from 0."""


class EmbeddingModel:
    """all-MiniLM-L6-v2 on one thread, which leaves the other cores to the work at hand and survives a fork."""

    def __init__(self, tokenizer: Path, network: Path) -> None:
        description = Tokenizer.from_file(tokenizer)
        description.truncation, description.padding = Truncation(_MAX_TOKENS), None
        self._tokenizer = description.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])

    def embed(self, text: str) -> bytes:
        """One text at a time: the network is quantised by batch, so in a batch each vector would depend on the rest."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = self._session.run(None, inputs)[0][0].mean(axis=0)
        return bytes((vector * _SCALE / np.linalg.norm(vector)).round().clip(-127, 127).astype(np.int8))

    def similarities(self, text: str, vectors: Iterable[tuple[int, bytes]]) -> dict[int, float]:
        """The cosine between a text and each vector."""
        query = np.frombuffer(self.embed(text), np.int8).astype(np.float32) / _SCALE**2
        found: dict[int, float] = {}
        for batch in batched(vectors, 1024, strict=False):
            ids, stored = zip(*batch, strict=True)
            matrix = np.frombuffer(b"".join(stored), np.int8).reshape(len(ids), -1)
            found.update(zip(ids, np.einsum("ij,j", matrix, query).tolist(), strict=True))
        return found
