"""A plan: the one record behind the terminal, the JSON and the page. Bytes are for one GPU."""

from dataclasses import dataclass

from farspan.planning.contents import Contents
from farspan.planning.memory.overhead import Overhead
from farspan.planning.report.advice import Advice
from farspan.planning.report.remedies import Remedy
from farspan.planning.speed.cost import Cost
from farspan.planning.speed.flops import Flops, Scheme


@dataclass(frozen=True)
class Model:
    name: str
    architecture: str
    layers: dict[str, int]
    """The number of layers of each kind."""
    parameters: int
    window: int | None
    dtype: str
    quantization: str | None


@dataclass(frozen=True)
class Hardware:
    gpu: str | None
    gpus: int
    tp: int
    pp: int
    dcp: int


@dataclass(frozen=True)
class Memory:
    """Memory on the pipeline stage that limits the pool."""

    total_bytes: int | None
    weights_bytes: int
    overhead: Overhead | None
    """None where the pool is known."""
    pool_bytes: int
    pool_source: str
    """`estimated`, `given` or `live`."""
    blocks: int
    block_bytes: int
    kv_dtype: str
    in_flight_tokens: int


@dataclass(frozen=True)
class Share:
    """What one kind of layer takes of a request's KV cache."""

    kind: str
    layers: int
    padding_layers: int
    block_tokens: int
    blocks: int
    bytes: int


@dataclass(frozen=True)
class Capacity:
    concurrency_range: tuple[float, float]
    """Concurrency with the highest estimate of overhead, and with the lowest."""
    running: int
    """Whole requests, as far as memory and `max_num_seqs` allow."""
    prefix: int
    shared_concurrency: float
    """Concurrency of requests that share `prefix` tokens."""
    longest_context: int
    """The longest context that memory holds, whatever the model's window."""
    kv_tokens: int
    """vLLM's "KV cache size": concurrency times context."""


@dataclass(frozen=True)
class Work:
    cold: Flops
    warm: Flops
    """With `prefix` tokens cached."""


@dataclass(frozen=True)
class Speed:
    cold_seconds: float
    warm_seconds: float
    tokens_per_second: float
    """For one request alone."""
    batch: int
    batch_tokens_per_second: float
    """For each of `batch` requests."""


@dataclass(frozen=True)
class Point:
    """The same deployment at another context, for plots."""

    context: int
    kv_bytes_per_request: int
    max_concurrency: float
    shared_concurrency: float
    speed: Speed | None
    textbook: list[Scheme]


@dataclass(frozen=True)
class Plan:
    fits: bool
    """Whether memory holds `users` requests of `context` tokens, at the expected overhead."""
    verdict: str
    context: int
    users: int
    kv_bytes_per_request: int
    max_concurrency: float
    prefill_flops: int | None
    ttft_seconds: float | None
    command: str | None
    """None if it does not fit. Each remedy has its own."""
    remedies: list[Remedy]
    notes: list[str]
    model: Model
    hardware: Hardware
    memory: Memory
    kv_shares: list[Share]
    capacity: Capacity
    work: Work | None
    textbook: list[Scheme]
    speed: Speed | None
    cost: Cost | None
    advice: Advice | None
    contents: Contents | None
    curve: list[Point]
