"""Finds the rates at which the planner's formulas give the times that were measured."""

from collections.abc import Sequence
from dataclasses import dataclass

from farspan.planning.memory.deployment import Deployment
from farspan.planning.quantities import PlanError
from farspan.planning.speed.calibration import Calibration, Rates
from farspan.planning.speed.flops import prefill_flops
from farspan.planning.speed.timing import Timing

_ROUNDS = 20
_Row = tuple[float, float, float]
"""Two amounts of work, and the seconds that they took together."""


@dataclass(frozen=True)
class Measured:
    """One request alone on the server."""

    tokens: int
    cold_seconds: float
    step_seconds: float | None
    warm_seconds: float | None
    cached: int
    """The warm request's cached tokens."""


def calibrate(model: str, deployment: Deployment, points: Sequence[Measured]) -> Calibration:
    if deployment.options.pp > 1:
        raise PlanError("pipeline stages cannot be calibrated")
    if deployment.options.tp > 1 and deployment.gpu is None:
        raise PlanError("the traffic between GPUs is unknown: give --gpu")
    if len({point.tokens for point in points if point.step_seconds}) < 2:
        raise PlanError("it takes first tokens and decode speeds at two lengths or more")
    rates = Rates(linear_tflops=1, attention_tflops=1, weights_gbs=1, cache_gbs=1)
    for _ in range(_ROUNDS):
        rates = _refined(Timing(deployment, rates), points)
    return Calibration(
        **rates.model_dump(),
        gpu=deployment.gpu.name if deployment.gpu else None,
        model=model,
        dtype=deployment.dtype,
        longest=max(point.tokens for point in points),
    )


def _refined(timing: Timing, points: Sequence[Measured]) -> Rates:
    """One round of the fit, starting from `timing`'s rates.

    Cold prompts give the compute rates, and warm prompts the time outside the engine. Each estimate
    depends on the other.
    """
    shape, tp = timing.deployment.shape, timing.deployment.options.tp
    steps, prefills = [], []
    for point in points:
        tokens, flops = point.tokens, prefill_flops(shape, point.tokens)
        if point.step_seconds:
            seconds = _rest(point.step_seconds, timing.exchanging(1))
            steps.append((*timing.bytes_read(tokens, 1, 1), seconds))
        seconds = _rest(point.cold_seconds, timing.outside(tokens) + timing.exchanging(tokens))
        prefills.append((flops.linear / tp, flops.attention / tp, seconds))
    (linear, attention), (weights, cache) = _costs(prefills), _costs(steps)
    engine = Rates(
        linear_tflops=1e-12 / linear,
        attention_tflops=1e-12 / attention,
        weights_gbs=1e-9 / weights,
        cache_gbs=1e-9 / cache,
    )
    inside = Timing(timing.deployment, engine)
    waits = [
        (1.0, point.tokens, _rest(warm, inside.first_token(point.tokens, point.cached)))
        for point in points
        if (warm := point.warm_seconds) and warm < point.cold_seconds / 2
    ]
    if not waits:  # nothing was cached
        return engine
    request, token = _solve(waits) or (min(seconds for *_, seconds in waits), 0)
    return engine.model_copy(update={"request_seconds": request, "token_seconds": token})


def _rest(seconds: float, explained: float) -> float:
    """The time that `explained` leaves. Noise can make it negative, so it is at least 1%."""
    return max(seconds - explained, seconds / 100)


def _costs(rows: Sequence[_Row]) -> tuple[float, float]:
    """Seconds for a unit of each kind of work. If noise hides the difference, they are equal."""
    both = [(a + b) / seconds for a, b, seconds in rows]
    alike = sum(both) / sum(x * x for x in both)
    return _solve(rows) or (alike, alike)


def _solve(rows: Sequence[_Row]) -> tuple[float, float] | None:
    """Least squares on the relative errors. None unless both costs are positive."""
    xs, ys = ([row[n] / row[2] for row in rows] for n in (0, 1))
    xx, yy = sum(x * x for x in xs), sum(y * y for y in ys)
    xy = sum(x * y for x, y in zip(xs, ys, strict=True))
    if (determinant := xx * yy - xy * xy) <= 1e-9 * xx * yy:
        return None
    first = (sum(xs) * yy - sum(ys) * xy) / determinant
    second = (sum(ys) * xx - sum(xs) * xy) / determinant
    return (first, second) if min(first, second) > 0 else None
