"""The planner's options. The command's flags and the routes' fields have the same names."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from farspan.planning import quantities
from farspan.planning.gpus import Gpu
from farspan.planning.memory.kv_formats import ELEMENT_BYTES, KV_DTYPES
from farspan.planning.models.quantization import BITS
from farspan.planning.models.reader import MAX_LAYERS
from farspan.planning.quantities import MAX_TOKENS, PlanError
from farspan.planning.records import Record
from farspan.planning.speed.calibration import Calibration

_ALIASES = {
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "float8": "fp8",
    "fp4": "nvfp4",
}
_KV_ALIASES = _ALIASES | {"int8": "int8_per_token_head", "int4": "int4_per_token_head"}


def _typed(parse: Callable[[str], float]) -> BeforeValidator:
    def read(value: Any) -> Any:
        if isinstance(value, bool):
            raise PlanError("must be a number")
        return parse(value) if isinstance(value, str) else value

    return BeforeValidator(read)


def _decimal(text: str) -> float:
    """With a currency sign, a percent sign or a suffix, if the user likes."""
    text = text.strip().removeprefix("$")
    with suppress(ValueError):
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    with suppress(ValueError):
        return quantities.count(text)
    raise PlanError("must be a number, such as 0.5")


def _gpu(value: Any) -> Any:
    return Gpu(**value) if isinstance(value, dict) else value


def _one_of(choices: Iterable[str], aliases: dict[str, str]) -> AfterValidator:
    def read(text: str) -> str:
        name = text.strip().lower()
        if (name := aliases.get(name, name)) not in choices:
            raise PlanError(f"must be one of {', '.join(choices)}")
        return name

    return AfterValidator(read)


_AS_TOKENS, _AS_COUNT, _AS_DECIMAL = map(_typed, (quantities.tokens, quantities.count, _decimal))
Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS), _AS_TOKENS]
TokensOrZero = Annotated[int, Field(ge=0, le=MAX_TOKENS), _AS_TOKENS]
Small = Annotated[int, Field(ge=1, le=4096), _AS_COUNT]
Count = Annotated[int, Field(ge=1, le=10**14), _AS_COUNT]
Amount = Annotated[float, Field(ge=0, le=10**9), _AS_DECIMAL]
Gib = Annotated[float, Field(gt=0, le=100_000), _AS_DECIMAL]


class Options(Record):
    """None leaves a value to the model, the GPU or vLLM's default."""

    # A model by bare numbers
    layers: Annotated[Small, Field(le=MAX_LAYERS)] | None = None
    kv_heads: Small | None = None
    head_size: Small | None = None
    heads: Small | None = None
    parameters: Count | None = None

    # What is asked of the server
    context: Tokens | None = None
    users: Annotated[Count, Field(le=10**6)] = 1
    prefix: TokensOrZero | None = None

    # How it is served
    gpu: Annotated[Annotated[str, Field(max_length=200)] | Gpu | None, BeforeValidator(_gpu)] = None
    tp: Small = 1
    pp: Small = 1
    dcp: Small = 1
    dtype: Annotated[str, _one_of(("auto", *ELEMENT_BYTES), _ALIASES)] = "auto"
    kv_dtype: Annotated[str, _one_of(KV_DTYPES, _KV_ALIASES)] = "auto"
    quantization: Annotated[str, _one_of(BITS, _ALIASES)] | None = None
    weights_gib: Gib | None = None
    kv_pool_gib: Gib | None = None
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1), _AS_DECIMAL] | None = None
    block_size: Annotated[int, Field(ge=1, le=2**16), _AS_TOKENS] | None = None
    max_num_batched_tokens: Tokens | None = None
    in_flight_tokens: Tokens | None = None
    max_num_seqs: Annotated[Count, Field(le=10**6)] | None = None
    speculative_tokens: Annotated[int, Field(ge=0, le=64), _AS_COUNT] = 0
    prefix_caching: bool = True
    hybrid_kv_cache: bool = True
    state_checkpoints: bool = True
    cuda_graphs: bool = True
    kernels: Annotated[str, _one_of(("exact", "stock", "sparse"), {})] = "exact"
    calibration: Calibration | None = None

    # The textbook comparison
    window: Tokens | None = None
    ring_devices: Small = 8

    # A workload, and prices: dollars for an hour of one GPU, and for a million tokens
    requests: Count | None = None
    input_tokens: Tokens | None = None
    output_tokens: TokensOrZero = 500
    cached_share: Annotated[float, Field(ge=0, le=1), _AS_DECIMAL] = 0
    gpu_price: Amount | None = None
    input_price: Amount | None = None
    cached_price: Amount | None = None
    output_price: Amount | None = None

    # Long context or retrieval
    data_tokens: Annotated[int, Field(ge=1, le=10**14), _AS_TOKENS] | None = None
    updates_per_day: Amount = 0
    questions_per_day: Annotated[Amount, Field(gt=0)] = 1000
    latency_limit: Annotated[Amount, Field(gt=0)] | None = None
    multi_hop: bool = False
    daily_budget: Amount | None = None
    retrieved_tokens: Tokens = 8000

    def changed(self, **values: Any) -> "Options":
        """A copy with these values, which are not validated."""
        return self.model_copy(update=values)
