"""Reads from a real engine's `/metrics` what each turn made it compute."""

import time
from collections import Counter

import httpx

from farspan.compaction.messages import Wire
from farspan_bench.client import series
from farspan_bench.replay.turns import Turn

_LONGEST_PAUSE = 600


class EngineMeter:
    """Without vLLM's series a turn keeps the figures of its reply's usage."""

    def __init__(self, client: httpx.Client, pause: float) -> None:
        self._client, self._pause = client, pause
        self._before: Counter[str] = Counter()

    def begin(self) -> None:
        self._before = self._read()

    def end(self, turn: Turn, reply: Wire) -> None:
        """The pause lasts until the server's work in the background is done."""
        start = time.perf_counter()
        time.sleep(self._pause)
        now = self._read()
        while now["farspan_background_jobs"] and time.perf_counter() - start < _LONGEST_PAUSE:
            time.sleep(0.25)
            now = self._read()
        turn.pause = time.perf_counter() - start
        now.subtract(self._before)
        if now["vllm:prompt_tokens_total"]:
            uncached = now["vllm:prompt_tokens_total"] - now["vllm:prompt_tokens_cached_total"]
            turn.background = now["farspan_background_tokens_total"]
            turn.waited = uncached + now["vllm:generation_tokens_total"] - turn.background
            turn.waited = 0 if turn.error else turn.waited - 1  # less its own first token
            turn.summary_tokens = now["farspan_summary_prompt_tokens_total"]
            turn.summary_cached = now["farspan_summary_cached_tokens_total"]

    def _read(self) -> Counter[str]:
        try:
            return series.totals(self._client)
        except series.UNREADABLE:
            return Counter()
