"""farspan's Prometheus series. They join vLLM's own on `/metrics`."""

from collections import deque
from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

from farspan.compaction.handover import SummaryUsage
from farspan.compaction.report import STAGES

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
_LENGTHS = {
    1 << 10: "0-1k",
    1 << 13: "1k-8k",
    1 << 15: "8k-32k",
    1 << 17: "32k-128k",
    1 << 19: "128k-512k",
}
_RECENT_REQUESTS = 256


class Metrics:
    """One for each API server process."""

    def __init__(self) -> None:
        self._first_token = Histogram(
            "farspan_time_to_first_token_seconds",
            "From a request's arrival to its first token, upload and compaction included.",
            ["prompt_tokens", "cache"],
            buckets=_SECONDS,
        )
        self._hit_rate = Gauge(
            "farspan_prefix_cache_hit_rate",
            f"Share of prompt tokens that were cached, over the last {_RECENT_REQUESTS} requests.",
            multiprocess_mode="mostrecent",
        )
        self._kv_blocks = Gauge(
            "farspan_kv_cache_blocks",
            "KV blocks: active in a request, retained for one, idle but cached, or free.",
            ["state"],
            multiprocess_mode="mostrecent",
        )
        self._retained = Gauge(
            "farspan_retained_kv_blocks",
            "KV blocks that hold a retained prefix, those that are active included.",
            multiprocess_mode="mostrecent",
        )
        self._compacted = Counter(
            "farspan_compacted_requests", "Requests that were answered from a compacted prompt."
        )
        self._compactions = Counter("farspan_compactions", "Requests that made a new checkpoint.")
        self._compaction_time = Histogram(
            "farspan_compaction_seconds", "Time that those requests spent on it.", buckets=_SECONDS
        )
        self._removed = Counter(
            "farspan_compaction_removed_tokens", "Tokens that each stage removed.", ["stage"]
        )
        self._background_jobs = Gauge(
            "farspan_background_jobs",
            "Summaries and prefills ahead that run, or wait to.",
            multiprocess_mode="livesum",
        )
        self._background_lost = Counter(
            "farspan_background_jobs_lost",
            "Those that a full queue dropped, that failed, or that timed out.",
            ["kind", "cause"],
        )
        self._summaries = Counter(
            "farspan_summaries",
            "The model's summaries: fit to use, or unfit as they were cut short or invented.",
            ["outcome"],
        )
        self._background_tokens = Counter(
            "farspan_background_tokens", "Tokens computed for summaries and prefills ahead."
        )
        self._summary_prompt = Counter(
            "farspan_summary_prompt_tokens", "Prompt tokens of the requests for a summary."
        )
        self._summary_cached = Counter("farspan_summary_cached_tokens", "Those that were cached.")
        self._tenant_tokens = Counter(
            "farspan_tenant_tokens",
            "Tokens by tenant. `cached` is part of `input`.",
            ["tenant", "kind"],
        )
        self._over_budget = Counter("farspan_budget_refusals", "Requests that a budget refused.")
        self._failures = Counter(
            "farspan_compaction_failures", "Faults of farspan's in compaction."
        )
        self._tool_output = Histogram(
            "farspan_prompt_tool_output_ratio",
            "Share of a chat prompt's tokens that is tool output.",
            buckets=[tenths / 10 for tenths in range(11)],
        )
        self._attention_path = Gauge(
            "farspan_attention_path",
            "1 for the attention path that runs, with the outcome of its start-up proof.",
            ["path", "proof"],
            multiprocess_mode="mostrecent",
        )
        self._attention_timing = Gauge(
            "farspan_attention_timing",
            "1 for the outcome of timing shared-prefix decode against stock attention.",
            ["worker", "shape", "outcome", "launch"],
            multiprocess_mode="mostrecent",
        )
        self._attention_speedup = Gauge(
            "farspan_attention_speedup",
            "Stock attention's time over that of shared-prefix decode, as timed at start-up.",
            ["worker", "shape", "requests", "shared_tokens"],
            multiprocess_mode="mostrecent",
        )
        self._attention_floor = Gauge(
            "farspan_attention_min_shared_tokens",
            "The tokens that so many requests must share for shared-prefix decode to take them.",
            ["worker", "shape", "requests"],
            multiprocess_mode="mostrecent",
        )
        self._sparse_blocks = Counter(
            "farspan_sparse_blocks",
            "Blocks of keys that the long chunks of sparse prefill kept and dropped.",
            ["state"],
        )
        self._recent: deque[tuple[int, int]] = deque(maxlen=_RECENT_REQUESTS)
        for stage in STAGES:
            self._removed.labels(stage)

    def first_token(self, seconds: float, prompt_tokens: int, cached_tokens: int) -> None:
        length = next((name for top, name in _LENGTHS.items() if prompt_tokens <= top), "512k+")
        cache = (
            "hit" if cached_tokens * 2 >= prompt_tokens else "partial" if cached_tokens else "miss"
        )
        self._first_token.labels(length, cache).observe(seconds)
        self._recent.append((cached_tokens, prompt_tokens))
        cached, total = map(sum, zip(*self._recent, strict=True))
        self._hit_rate.set(cached / max(total, 1))

    def kv_blocks(self, by_state: Mapping[str, int], retained: int) -> None:
        self._retained.set(retained)
        for state, blocks in by_state.items():
            self._kv_blocks.labels(state).set(blocks)

    def attention_path(self, path: str, proof: str) -> None:
        self._attention_path.labels(path, proof).set(1)

    def attention_timing(self, worker: str, shape: str, outcome: str, launch: str) -> None:
        self._attention_timing.labels(worker, shape, outcome, launch).set(1)

    def attention_speedup(
        self, worker: str, shape: str, requests: int, tokens: int, speedup: float
    ) -> None:
        self._attention_speedup.labels(worker, shape, requests, tokens).set(speedup)

    def attention_floor(self, worker: str, shape: str, requests: int, tokens: int) -> None:
        self._attention_floor.labels(worker, shape, requests).set(tokens)

    def sparse_blocks(self, counts: Mapping[str, int]) -> None:
        for state in ("kept", "dropped"):
            self._sparse_blocks.labels(state).inc(counts.get(state, 0))

    def compacted(self, removed: Mapping[str, int], seconds: float) -> None:
        """`removed` is empty if a checkpoint served as it was."""
        self._compacted.inc()
        if removed:
            self._compactions.inc()
            self._compaction_time.observe(seconds)
        for stage, tokens in removed.items():
            self._removed.labels(stage).inc(tokens)

    def background_jobs(self, change: int) -> None:
        self._background_jobs.inc(change)

    def background_lost(self, kind: str, cause: str) -> None:
        self._background_lost.labels(kind, cause).inc()

    def background_tokens(self, tokens: int) -> None:
        self._background_tokens.inc(tokens)

    def summary(self, usage: SummaryUsage | None, *, is_fit: bool) -> None:
        if usage:
            self._summaries.labels("fit" if is_fit else "unfit").inc()
            self._summary_prompt.inc(usage.input_tokens)
            self._summary_cached.inc(usage.cached_tokens)

    def spent(self, tenant: str, counts: Mapping[str, int]) -> None:
        for kind in ("input", "cached", "output"):
            self._tenant_tokens.labels(tenant, kind).inc(counts.get(f"{kind}_tokens", 0))

    def over_budget(self) -> None:
        self._over_budget.inc()

    def compaction_failed(self) -> None:
        self._failures.inc()

    def tool_output(self, tokens: int, prompt_tokens: int) -> None:
        self._tool_output.observe(min(tokens / max(prompt_tokens, 1), 1))
