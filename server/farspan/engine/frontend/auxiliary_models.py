"""The small models that compaction can use. They run on the CPU, in the API server."""

import hashlib
import importlib.util
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from cachetools import LRUCache

from farspan.compaction.recall.search import Scores
from farspan.compaction.token_counts import Scorers
from farspan.errors import FarspanError

_CACHED_VECTORS = 1 << 15
_WORDS_PER_PASS = 150


def check_installed(recall_model: str | None) -> None:
    if recall_model and importlib.util.find_spec("sentence_transformers") is None:
        raise FarspanError(
            "--recall-model needs the embeddings extra: in a clone, run "
            "`uv pip install '.[embeddings]'`; else `uv pip install sentence-transformers`"
        )


class AuxiliaryModels:
    def __init__(self, recall_model: str | None, prose_model: str | None) -> None:
        check_installed(recall_model)
        try:
            self._embedder = Embedder(recall_model) if recall_model else None
            self._weigher = _Weigher(prose_model) if prose_model else None
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise FarspanError(f"cannot load --recall-model or --prose-model: {reason}") from error

    def of(self, tenant: str = "") -> Scorers:
        embed = partial(self._embedder, tenant=tenant) if self._embedder else None
        return Scorers(embed, self._weigher)


class Embedder:
    def __init__(self, model: str) -> None:
        from sentence_transformers import SentenceTransformer

        self._model = SentenceTransformer(model, device="cpu")
        self._vectors: LRUCache[bytes, Scores] = LRUCache(_CACHED_VECTORS)
        self._lock = threading.Lock()

    def __call__(self, texts: Sequence[str], tenant: str = "") -> Scores:
        """Vectors are cached by tenant, so that none can time another's text."""
        keys = [hashlib.sha256(f"{tenant} {text}".encode()).digest() for text in texts]
        with self._lock:
            known = {key: self._vectors[key] for key in keys if key in self._vectors}
            if new := {key: t for key, t in zip(keys, texts, strict=True) if key not in known}:
                vectors = self._model.encode(
                    list(new.values()), normalize_embeddings=True, show_progress_bar=False
                )
                made = {key: vector.copy() for key, vector in zip(new, vectors, strict=True)}
                self._vectors.update(made)
                known |= made
        return np.stack([known[key] for key in keys])


class _Weigher:
    """LLMLingua-2 is a token classifier: its second class is "keep"."""

    def __init__(self, model: str) -> None:
        from transformers import AutoModelForTokenClassification, AutoTokenizer

        self._tokenizer: Any = AutoTokenizer.from_pretrained(model)
        self._model = AutoModelForTokenClassification.from_pretrained(model).requires_grad_(False)
        if self._model.config.num_labels != 2:
            raise ValueError(f"{model!r} is not an LLMLingua-2 model")
        self._lock = threading.Lock()

    def __call__(self, words: Sequence[str]) -> list[float]:
        weights: list[float] = []
        for start in range(0, len(words), _WORDS_PER_PASS):
            chunk = list(words[start : start + _WORDS_PER_PASS])
            with self._lock:
                encoded = self._tokenizer(
                    chunk,
                    is_split_into_words=True,
                    truncation=True,
                    max_length=512,
                    return_tensors="pt",
                )
                keep = self._model(**encoded).logits[0].softmax(-1)[:, 1].tolist()
            pieces: list[list[float]] = [[] for _ in chunk]
            for word, chance in zip(encoded.word_ids(), keep, strict=True):
                if word is not None:
                    pieces[word].append(chance)
            weights += [sum(chances) / len(chances) if chances else 1 for chances in pieces]
        return weights
