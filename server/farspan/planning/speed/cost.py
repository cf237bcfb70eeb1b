"""What a workload costs on rented GPUs, and at prices by the token."""

from dataclasses import dataclass

from farspan.planning.options import Options
from farspan.planning.speed.timing import Timing


@dataclass(frozen=True)
class Cost:
    """In dollars. The GPUs' figures are None if a request does not fit, or they have no price."""

    requests: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    running: int
    """Requests that decode together."""
    prefill_gpu_hours: float | None
    decode_gpu_hours: float | None
    on_gpus: float | None
    """With the GPUs busy for all the time that is paid for."""
    by_token: float | None
    break_even_busy_share: float | None
    """The GPUs are cheaper if they are busy for more of the time than this."""


def gpu_hours(
    timing: Timing, requests: float, prompt: int, cached: int, output: int, running: int
) -> tuple[float, float]:
    """GPU hours of prefill, and of decode."""
    hours = requests * timing.deployment.gpus / 3600
    decode = output * timing.step(prompt + output // 2, running) / running
    return hours * timing.prefill_share(prompt, cached), hours * decode


def batch_size(timing: Timing, requests: float, tokens: int, prefix: int = 0) -> int:
    deployment = timing.deployment
    return min(deployment.running(tokens, prefix), deployment.most_running, max(1, int(requests)))


def workload_cost(timing: Timing | None, options: Options, context: int) -> Cost:
    requests, output = options.requests or 1, options.output_tokens
    prompt = options.input_tokens or max(1, context - output)
    cached = round(prompt * options.cached_share)
    running = batch_size(timing, requests, prompt + output) if timing else 0
    prefill = decode = on_gpus = None
    if timing and running:
        reused = min(cached, prompt - 1)  # the last token is always computed
        prefill, decode = gpu_hours(timing, requests, prompt, reused, output, running)
        on_gpus = None if options.gpu_price is None else (prefill + decode) * options.gpu_price
    by_token = _by_token(options, requests, prompt, cached)
    even = on_gpus / by_token if on_gpus is not None and by_token else None
    return Cost(requests, prompt, cached, output, running, prefill, decode, on_gpus, by_token, even)


def _by_token(options: Options, requests: int, prompt: int, cached: int) -> float | None:
    if options.input_price is None or options.output_price is None:
        return None
    cached_price = options.input_price if options.cached_price is None else options.cached_price
    dollars = (prompt - cached) * options.input_price + cached * cached_price
    return requests * (dollars + options.output_tokens * options.output_price) / 1e6
