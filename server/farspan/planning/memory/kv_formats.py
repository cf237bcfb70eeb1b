"""Bytes that one layer keeps on one GPU, for each token or each request."""

from farspan.planning.gpus import Gpu
from farspan.planning.models.shape import Attention, LatentAttention, Recurrence, Shape
from farspan.planning.quantities import PlanError

ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4}
_FP8 = "fp8", "fp8_e4m3", "fp8_e5m2"
_SCALED_BITS = {"fp8_per_token_head": 8, "int8_per_token_head": 8, "int4_per_token_head": 4}
_SPARSE_ROW_BYTES = {"fp8_ds_mla": 656, "nvfp4_ds_mla": 352}
_TWO_SCALES, _INDEX_GROUP = 8, 128
KV_DTYPES = "auto", *ELEMENT_BYTES, *_FP8, *_SCALED_BITS, "nvfp4", *_SPARSE_ROW_BYTES


def resolve_kv_dtype(asked: str, dtype: str, shape: Shape, gpu: Gpu | None) -> str:
    """What vLLM makes of `--kv-cache-dtype`. For sparse MLA it depends on the GPU's kernels."""
    name = (shape.kv_dtype or asked) if asked == "auto" else asked
    if any(isinstance(m, LatentAttention) and m.top_k for m in shape.mixers):
        major = int(gpu.capability) if gpu else 9
        if name == "auto" and (
            major == 12 or (major == 10 and shape.architecture.startswith("Glm"))
        ):
            name = "fp8"
        if name in _FP8 and major != 10:
            name = "fp8_ds_mla"
    return dtype if name == "auto" else name


def token_bytes(mixer: Attention | LatentAttention, kv_dtype: str, tp: int) -> int:
    """KV heads are copied once there are more GPUs than heads. MLA has one head, and no V."""
    if isinstance(mixer, LatentAttention):
        if mixer.top_k and kv_dtype in _SPARSE_ROW_BYTES:
            return _SPARSE_ROW_BYTES[kv_dtype]
        if kv_dtype == "nvfp4":
            raise PlanError("--kv-dtype nvfp4 does not apply to MLA: use fp8")
        return _head_bytes(mixer.rank + mixer.rope_size, kv_dtype)
    return max(1, mixer.kv_heads // tp) * _head_bytes(2 * mixer.head_size, kv_dtype)


def _head_bytes(elements: int, kv_dtype: str) -> int:
    if kv_dtype in _SPARSE_ROW_BYTES:
        raise PlanError(f"--kv-dtype {kv_dtype} is for sparse MLA, which this model lacks: use fp8")
    if kv_dtype in _SCALED_BITS:
        return elements * _SCALED_BITS[kv_dtype] // 8 + _TWO_SCALES
    if kv_dtype == "nvfp4":
        return max(1, elements // 2 + elements // 16)
    return elements * ELEMENT_BYTES.get(kv_dtype, 1)


def index_bytes(mixer: LatentAttention) -> int:
    """Bytes of the sparse indexer's cache for a token: an fp8 key and its float32 scales."""
    return mixer.index_size + mixer.index_size // _INDEX_GROUP * 4


def state_bytes(mixer: Recurrence, dtype: str, tp: int, speculative_tokens: int) -> int:
    values = mixer.heads // tp * mixer.head_size
    convolved = values + 2 * max(1, mixer.groups // tp) * mixer.state_size
    element = ELEMENT_BYTES[dtype]
    state = values * mixer.state_size * ELEMENT_BYTES.get(mixer.state_dtype or dtype, element)
    return convolved * (mixer.conv_steps + speculative_tokens) * element + state
