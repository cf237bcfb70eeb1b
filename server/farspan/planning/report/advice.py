"""Long context, retrieval or both. The figures are computed; the choice is a rule of thumb."""

from bisect import bisect_right
from dataclasses import dataclass

from farspan.planning.options import Options
from farspan.planning.quantities import duration, figure, money, percent
from farspan.planning.speed.cost import batch_size, gpu_hours
from farspan.planning.speed.timing import Timing

LONG, RETRIEVAL, BOTH = "long context", "retrieval", "both"
_QUESTION_TOKENS = 200
_SLOW_SHARE = 0.05
"""The latency limit must hold for all but this share of questions."""
_INDEX_GPU_HOURS = 1.0
"""A day's saving below which an index is not worth building."""
_WIDEST = 16
"""`both` retrieves up to this many times as much as plain retrieval does."""


@dataclass(frozen=True)
class Approach:
    name: str
    data_tokens: int
    """Tokens of data in each prompt."""
    cold_share: float
    """The share of questions that miss the prefix cache."""
    first_token_seconds: float | None
    """None, like the figures after it, if the prompt does not fit."""
    gpu_hours_per_day: float | None
    dollars_per_day: float | None
    obstacle: str | None


@dataclass(frozen=True)
class Advice:
    choice: str
    reason: str
    data_tokens: int
    approaches: list[Approach]


def advise(timing: Timing, options: Options, data: int) -> Advice:
    def retrieving(name: str, tokens: int) -> Approach:
        return _approach(timing, options, name, tokens, cold_share=1)

    stale = options.updates_per_day / options.questions_per_day if options.prefix_caching else 1
    long = _approach(timing, options, LONG, data, min(1, stale))
    retrieval = retrieving(RETRIEVAL, min(data, options.retrieved_tokens))
    widths = [min(data, times * options.retrieved_tokens) for times in range(2, _WIDEST + 1)]
    workable = bisect_right(widths, False, key=lambda n: bool(retrieving(BOTH, n).obstacle))
    both = retrieving(BOTH, widths[max(0, workable - 1)])
    choice, reason = _choose(long, retrieval, both, options.multi_hop)
    return Advice(choice, reason, data, [long, retrieval, both])


def _choose(
    long: Approach, retrieval: Approach, both: Approach, multi_hop: bool
) -> tuple[str, str]:
    if not long.obstacle:
        saving = (long.gpu_hours_per_day or 0) - (retrieval.gpu_hours_per_day or 0)
        if multi_hop:
            return LONG, "Answers join facts that a search could miss, and all the data fits."
        if retrieval.obstacle:
            return LONG, f"All the data fits, while retrieval {retrieval.obstacle}."
        if saving < _INDEX_GPU_HOURS:
            return LONG, "All the data fits, and an index would save under a GPU-hour a day."
        return RETRIEVAL, f"A few passages will do, and save {figure(saving)} GPU-hours a day."
    against = f"Long context {long.obstacle}."
    if multi_hop and not both.obstacle:
        return BOTH, f"{against} Answers join distant facts, so fill a long prompt by retrieval."
    if retrieval.obstacle:
        return RETRIEVAL, f"{against} Retrieval comes closest, but {retrieval.obstacle}."
    if multi_hop:
        return RETRIEVAL, f"{against} A wide retrieval {both.obstacle}, so search for each hop."
    return RETRIEVAL, f"{against} A few passages will do."


def _approach(
    timing: Timing, options: Options, name: str, data: int, cold_share: float
) -> Approach:
    deployment, daily, output = timing.deployment, options.questions_per_day, options.output_tokens
    prompt = data + _QUESTION_TOKENS
    tokens, window = prompt + output, deployment.shape.window
    running = batch_size(timing, daily, tokens, data if cold_share < 1 else 0)
    too_long = window is not None and tokens > window
    if too_long or not running:
        room = (
            f"the model's window is {window:,}"
            if too_long
            else f"memory holds {deployment.longest_context:,}"
        )
        return Approach(
            name, data, cold_share, None, None, None, f"needs {tokens:,} tokens, and {room}"
        )

    seconds = timing.first_token(prompt, 0 if cold_share > _SLOW_SHARE else data)
    shares = (cold_share, 0), (1 - cold_share, data)
    hours = sum(sum(gpu_hours(timing, daily * s, prompt, n, output, running)) for s, n in shares)
    dollars = None if options.gpu_price is None else hours * options.gpu_price
    limit, budget, obstacle = options.latency_limit, options.daily_budget, None
    if limit and seconds > limit:
        slow = f"{percent(cold_share)} of answers" if _SLOW_SHARE < cold_share < 1 else "an answer"
        obstacle = f"takes {duration(seconds)} to start {slow}, and the limit is {duration(limit)}"
    elif dollars is not None and budget is not None and dollars > budget:
        obstacle = f"costs {money(dollars)} a day, and the budget is {money(budget)}"
    return Approach(name, data, cold_share, seconds, hours, dollars, obstacle)
