"""Counts tokens from a model's tokenizer.json, without the seconds that transformers takes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from farspan.planning.models.sources import hub_file, is_hub_id
from farspan.planning.quantities import PlanError, quoted
from farspan.tokens.encoding import Tokens
from farspan.tokens.markers import Markers

_FILE = "tokenizer.json"
_RUN_CHARS = 2**15
_REMEDY = "name a model that has one, with --tokenizer"


class _Tokenizer:
    """The part of transformers' tokenizer interface that `Tokens` uses."""

    def __init__(self, definition: str) -> None:
        import tokenizers

        self.backend_tokenizer = backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_truncation()  # some files were saved with these on
        backend.no_padding()
        self.added_tokens_decoder = backend.get_added_tokens_decoder()

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return list(self.backend_tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


class TokenCounter:
    """Counts a text as the server would count it in a user's message."""

    def __init__(self, definition: str) -> None:
        tokenizer = _Tokenizer(definition)
        markers = Markers(tokenizer.added_tokens_decoder.values(), None)
        self._tokens = Tokens(tokenizer, markers, lazy=True)

    def __call__(self, text: str) -> int:
        return sum(map(self._tokens.count, _pieces(text)))


def _pieces(text: str) -> Iterator[str]:
    """Split only at very long runs with no word break, on which tokenizers are slow or fail.

    Each split may add a token.
    """
    start = 0
    for end in range(_RUN_CHARS, len(text), _RUN_CHARS):
        if len(text[end - _RUN_CHARS : end].split(maxsplit=1)) < 2:
            yield text[start:end]
            start = end
    yield text[start:]


def open_counter(model: str | os.PathLike[str], remedy: str = _REMEDY) -> TokenCounter:
    """`model` is a hub id, a folder, a tokenizer.json, or a config file beside one."""
    name, path = os.fspath(model), Path(model)
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a long name)
        return hub_counter(name, remedy)
    if path.is_dir():
        return _load(name, path / _FILE, remedy)
    return _load(name, path.with_name(_FILE) if "config" in path.name else path, remedy)


def hub_counter(name: str, remedy: str = _REMEDY) -> TokenCounter:
    return _load(name, _fetched(name) if is_hub_id(name) else None, remedy)


def _fetched(name: str) -> Path | None:
    """A copy in the hub's cache is used without a network request."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # a malformed name, which `hub_file` explains
        if isinstance(cached := try_to_load_from_cache(name, _FILE), str):
            return Path(cached)
    return hub_file(name, _FILE)


def _load(name: str, file: Path | None, remedy: str) -> TokenCounter:
    if file is None or not file.is_file():
        raise PlanError(f"{quoted(name)} has no {_FILE}: {remedy}")
    try:
        return TokenCounter(file.read_text("utf-8-sig"))
    except Exception as error:  # tokenizers raises nothing narrower
        raise PlanError(f"{file} is no {_FILE} ({quoted(str(error))}): {remedy}") from None
