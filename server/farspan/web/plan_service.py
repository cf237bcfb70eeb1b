"""Answers an HTTP caller's question. Nothing in a question can name a local file."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Annotated, Any

from pydantic import Field

from farspan.planning import Gpu, Options, Plan, PlanError, count_texts, plan
from farspan.planning.contents import Count, Counted
from farspan.planning.counting import hub_counter
from farspan.planning.models.sources import Checkpoint, hub_checkpoint, parse_config
from farspan.planning.served import Served, plan_served

MAX_FILES, MAX_CHARS = 50_000, 32 << 20
_FROM_ELSEWHERE = {"model", "config", "files"}


class Question(Options):
    model: Annotated[str, Field(max_length=4096)] | None = None
    """A hub id. Without it, a config or bare numbers, the question is about the server's model."""
    config: dict[str, Any] | str | None = None
    """A config.json, as an object or as its text."""
    files: dict[str, str | None] | None = None
    """Texts to count, by name."""


class PlanService:
    def __init__(
        self,
        gpus: Sequence[Gpu],
        own: Checkpoint | None,
        own_counter: Callable[[], Count],
        *,
        served: Served | None = None,
        form: Mapping[str, Any] | None = None,
    ) -> None:
        """A running server uses the hub anonymously, so callers cannot use the operator's token."""
        self.gpus, self.own, self.served, self.form = gpus, own, served, form or {}
        self._own_counter = cache(own_counter)
        self._checkpoint = lru_cache(32)(partial(hub_checkpoint, anonymous=served is not None))
        self._hub_counter = lru_cache(2)(hub_counter)

    def answer(self, question: Question) -> Plan:
        checkpoint = self._subject(question)
        files = None if question.files is None else self._count(question.files, checkpoint)
        options = Options(
            **question.model_dump(exclude_unset=True, exclude_none=True, exclude=_FROM_ELSEWHERE)
        )
        if self.served and checkpoint is self.own:
            return plan_served(self.served, options, files, self.gpus)
        return plan(checkpoint, options, files=files, gpus=self.gpus)

    def _subject(self, question: Question) -> Checkpoint | None:
        name, config = (question.model or "").strip(), question.config
        if config is not None:
            text = config if isinstance(config, str) else json.dumps(config)
            return Checkpoint(name or "config", parse_config("config", text))
        if not name:
            return None if question.layers or question.kv_heads or question.head_size else self.own
        return self.own if self.own and name == self.own.name else self._checkpoint(name)

    def _count(self, texts: dict[str, str | None], checkpoint: Checkpoint | None) -> Counted:
        chars = sum(len(text or "") for text in texts.values())
        if len(texts) > MAX_FILES or chars > MAX_CHARS:
            raise PlanError(
                f"files has {len(texts):,} texts and {chars:,} characters; the most are "
                f"{MAX_FILES:,} and {MAX_CHARS:,}: count them with `farspan plan MODEL --files`"
            )
        if checkpoint and checkpoint is self.own:
            return count_texts(texts.items(), self._own_counter())
        if checkpoint and checkpoint.location and not self.served:
            return count_texts(texts.items(), self._hub_counter(checkpoint.location))
        raise PlanError("this model's tokenizer is not at hand: use `farspan plan MODEL --files`")
