"""Seconds to prefill and to decode, on an otherwise idle server.

The three shares of peak are fitted to published times of dense models on A100s and H100s.
A calibration replaces them.
"""

from farspan.planning.memory.deployment import Deployment
from farspan.planning.memory.kv_formats import ELEMENT_BYTES, index_bytes, state_bytes, token_bytes
from farspan.planning.models.shape import Attention, LatentAttention, Mixer, Recurrence
from farspan.planning.quantities import ceil_div
from farspan.planning.speed.calibration import Rates
from farspan.planning.speed.flops import prefill_flops

_COMPUTE_SHARE, _WEIGHT_READ_SHARE, _CACHE_READ_SHARE = 0.58, 0.70, 0.90
_LINK_SHARE, _ALL_REDUCE_SECONDS = 0.8, 10e-6
_FLOAT32_SLOWDOWN = 15
"""float32 does not use the tensor cores. The ratio is the A100's and the H100's."""


def timing_of(deployment: Deployment) -> "Timing | None":
    """None where the model's work or the device's speed is unknown."""
    rates: Rates | None = deployment.options.calibration
    if rates is None and (gpu := deployment.gpu):
        slowdown = _FLOAT32_SLOWDOWN if deployment.dtype == "float32" else 1
        tflops = gpu.tflops * _COMPUTE_SHARE / slowdown
        rates = Rates(
            linear_tflops=tflops,
            attention_tflops=tflops,
            weights_gbs=gpu.bandwidth_gbs * _WEIGHT_READ_SHARE,
            cache_gbs=gpu.bandwidth_gbs * _CACHE_READ_SHARE,
        )
    return Timing(deployment, rates) if rates and deployment.shape.complete else None


class Timing:
    def __init__(self, deployment: Deployment, rates: Rates) -> None:
        self.deployment, self._rates = deployment, rates
        self._shape, self._options = deployment.shape, deployment.options

    def first_token(self, tokens: int, cached: int = 0) -> float:
        """A pipeline overlaps a prompt's chunks, once the first has reached the last stage."""
        chunks = ceil_div(tokens - self.deployment.hit(cached), self.deployment.batch_tokens)
        inside = self.prefill_share(tokens, cached) * (chunks + self._options.pp - 1) / chunks
        return inside + self.outside(tokens)

    def outside(self, tokens: int) -> float:
        """Seconds to send and tokenise a prompt, during which no GPU is busy."""
        return self._rates.request_seconds + self._rates.token_seconds * tokens

    def prefill_share(self, tokens: int, cached: int) -> float:
        """The time for which a prompt keeps the whole deployment busy."""
        cached = self.deployment.hit(cached)
        seconds = max(self._computing(tokens, cached), self._reading(tokens, 1, tokens - cached))
        return (seconds + self.exchanging(tokens - cached)) / self._options.pp

    def step(self, tokens: int, running: int) -> float:
        """Seconds between a request's tokens, while `running` requests of this length decode."""
        batch = ceil_div(running, self._options.pp)
        computing = batch * self._computing(tokens, tokens - 1)
        return max(computing, self._reading(tokens, batch, batch)) + self.exchanging(batch)

    def bytes_read(self, tokens: int, requests: int, new_tokens: int) -> tuple[float, float]:
        """Bytes of weights, and of cache, that one GPU reads in a step."""
        cache = sum(n * self._cache_read(mixer, tokens) for mixer, n in self._shape.mixers.items())
        return self.deployment.weights.read(new_tokens), requests * cache

    def _computing(self, tokens: int, cached: int) -> float:
        flops, rates = prefill_flops(self._shape, tokens, cached), self._rates
        scaled = flops.linear / rates.linear_tflops + flops.attention / rates.attention_tflops
        return scaled / (1e12 * self._options.tp)

    def _reading(self, tokens: int, requests: int, new_tokens: int) -> float:
        weights, cache = self.bytes_read(tokens, requests, new_tokens)
        return (weights / self._rates.weights_gbs + cache / self._rates.cache_gbs) / 1e9

    def _cache_read(self, mixer: Mixer, tokens: int) -> float:
        tp, dcp = self._options.tp, self._options.dcp
        if isinstance(mixer, Recurrence):
            return 2 * state_bytes(mixer, self.deployment.dtype, tp, 0)  # read and written
        row = token_bytes(mixer, self.deployment.kv_dtype, tp)
        match mixer:
            case LatentAttention():
                return (
                    row * min(tokens, mixer.top_k or tokens) + index_bytes(mixer) * tokens
                ) / dcp
            case Attention():
                return row * min(tokens, mixer.window or mixer.chunk or tokens) / dcp

    def exchanging(self, tokens: int) -> float:
        """Seconds for two ring all-reduces of the hidden states in each layer."""
        tp, gpu = self._options.tp, self.deployment.gpu
        if tp == 1 or gpu is None:
            return 0.0
        sent = (
            2
            * (tp - 1)
            / tp
            * tokens
            * self._shape.hidden_size
            * ELEMENT_BYTES[self.deployment.dtype]
        )
        each = _ALL_REDUCE_SECONDS + sent / (gpu.link_gbs * 1e9 * _LINK_SHARE)
        return 2 * len(self._shape.layers) * each
