"""Shows what the workers found when they timed shared-prefix decode against stock attention."""

from collections import Counter
from collections.abc import Sequence

from farspan.engine.verdicts import Timing
from farspan.metrics import Metrics


def publish(timings: Sequence[Timing], metrics: Metrics) -> None:
    for timing in timings:
        where = timing.worker, timing.shape
        metrics.attention_timing(*where, timing.outcome, _launch(timing))
        for requests, tokens, speedup in timing.speedups:
            metrics.attention_speedup(*where, requests, tokens, speedup)
        for floor in timing.floors:
            metrics.attention_floor(*where, *floor)


def describe(timings: Sequence[Timing]) -> str:
    """One line, with the first timing of each outcome."""
    parts = []
    for outcome, count in Counter(timing.outcome for timing in timings).items():
        first = next(timing for timing in timings if timing.outcome == outcome)
        among = f" ({count} of {len(timings)} timings)" if len(timings) > 1 else ""
        parts.append(_describe(first) + among)
    return "; ".join(parts)


def _describe(timing: Timing) -> str:
    if timing.fault:
        what = "was too noisy" if timing.outcome == "noisy" else "failed"
        return f"it {what} ({timing.fault}), and the next start tries again"
    best = max(speedup for _, tokens, speedup in timing.speedups if tokens)
    if not timing.floors:
        return f"shared-prefix decode does not win, at best {best:.2f}x stock"
    floors = " or ".join(f"{requests} requests on {tokens:,}" for requests, tokens in timing.floors)
    return (
        f"shared-prefix decode wins from {floors} tokens, "
        f"up to {best:.2f}x stock, with launch {_launch(timing)}"
    )


def _launch(timing: Timing) -> str:
    return ",".join(map(str, timing.launch or ()))
