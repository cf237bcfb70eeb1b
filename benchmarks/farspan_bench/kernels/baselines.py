"""The attention that farspan's kernels are timed against.

Each baseline prepares, outside the clock, the call that is timed. One that cannot read a paged
cache gets a dense copy and may skip a merge, which favours it. Its call returns no output.
"""

import tempfile
import zipfile
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from farspan_bench.kernels.batches import (
    HEAD_SIZE,
    HEADS,
    KV_HEADS,
    PAGE_SIZE,
    RUN_TOKENS,
    SCALE,
    Batch,
)

Call = Callable[[], Tensor | None]
Baseline = Callable[[Batch], Call]

FA3, CASCADE = "vLLM FA3", "two FA3 calls and a merge"
_LIBRARY = "_vllm_fa3_C.abi3.so"
_GRAPH_SPLITS = 32
"""vLLM's `flash_attn_max_num_splits_for_cuda_graph`."""


def load_fa3(path: Path | None) -> str | None:
    """Load FA3 from the library, a zip of it, or an installed vLLM. Returns the reason if not."""
    if torch.cuda.get_device_capability()[0] != 9:
        return "it runs only on Hopper GPUs"
    if path is None:
        if not (spec := find_spec("vllm")) or not spec.origin:
            return f"vLLM is not installed: give its {_LIBRARY}, or a zip of it, with --fa3"
        path = Path(spec.origin).parent / "vllm_flash_attn" / _LIBRARY
    try:
        with tempfile.TemporaryDirectory() as folder:
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as archive:
                    name = next((n for n in archive.namelist() if n.endswith(_LIBRARY)), _LIBRARY)
                    path = Path(archive.extract(name, folder))
            torch.ops.load_library(str(path))  # type: ignore[no-untyped-call]
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        return f"{error.__cause__ or error}"
    return None


def available(batch: Batch, has_fa3: bool) -> dict[str, Baseline]:
    decodes, on_gpu = batch.queries == 1, batch.query.is_cuda
    candidates: list[tuple[str, Baseline, object]] = [
        (FA3, fa3, has_fa3),
        (CASCADE, cascade, has_fa3 and decodes and batch.shared),
        ("flash-attn", flash_attn, on_gpu and find_spec("flash_attn")),
        ("cuDNN", _dense(SDPBackend.CUDNN_ATTENTION), on_gpu and not decodes),
        # In a prefill on a GPU this one is of FlashAttention-2's class, and would flatter us.
        ("torch SDPA", _dense(SDPBackend.FLASH_ATTENTION), decodes or not on_gpu),
    ]
    return {name: baseline for name, baseline, runs in candidates if runs}


def fa3(batch: Batch, lengths: Tensor | None = None, output: Tensor | None = None) -> Call:
    """As vLLM calls it, with a schedule made once a step."""
    lengths = batch.lengths if lengths is None else lengths
    call = _fa3(batch, batch.block_table, lengths, batch.query_starts, output, causal=True)
    return lambda: call()[0]


def cascade(batch: Batch) -> Call:
    pages, table = batch.shared // PAGE_SIZE, batch.block_table
    everyone = batch.query_starts[:: batch.requests].contiguous()
    prefix_length = torch.full_like(batch.lengths[:1], batch.shared)
    prefix = _fa3(batch, table[:1], prefix_length, everyone, None, causal=False)
    rests = table[:, pages:].contiguous(), batch.lengths - batch.shared
    own = _fa3(batch, *rests, batch.query_starts, None, causal=True)

    def call() -> Tensor:
        (one, one_sum, *_), (other, other_sum, *_) = prefix(), own()
        return torch.lerp(one, other, (other_sum - one_sum).sigmoid().T[..., None].to(one.dtype))

    return call


def _fa3(
    batch: Batch, table: Tensor, lengths: Tensor, starts: Tensor, out: Tensor | None, causal: bool
) -> Callable[[], list[Tensor]]:
    operators, queries = torch.ops._vllm_fa3_C, len(batch.query) // len(lengths)
    common = {
        "max_seqlen_q": queries,
        "max_seqlen_k": batch.length,
        "seqused_k": lengths,
        "cu_seqlens_q": starts,
        "is_causal": causal,
        "window_size_left": -1,
        "window_size_right": -1,
        "num_splits": _GRAPH_SPLITS if batch.queries == 1 else 0,
        "sm_margin": 0,
    }
    schedule = _prepared(
        operators.get_scheduler_metadata,
        **common,
        batch_size=len(lengths),
        num_heads=HEADS,
        num_heads_k=KV_HEADS,
        headdim=HEAD_SIZE,
        headdim_v=HEAD_SIZE,
        qkv_dtype=batch.query.dtype,
        page_size=PAGE_SIZE,
        max_seqlen_k_new=0,
        has_softcap=False,
    )
    keys, values = (cache.transpose(1, 2) for cache in batch.keys_and_values)
    return _prepared(
        operators.fwd,
        **common,
        q=batch.query,
        k=keys,
        v=values,
        out=out,
        page_table=table,
        softmax_scale=SCALE,
        softcap=0.0,
        is_rotary_interleaved=True,
        scheduler_metadata=schedule(),
        cp_world_size=1,
        cp_rank=0,
    )


def _prepared(operator: Any, **given: Any) -> Callable[[], Any]:
    """The operator has no defaults, and most of its arguments are None."""
    arguments = dict.fromkeys(argument.name for argument in operator.default._schema.arguments)
    return lambda: operator(**arguments | given)


def flash_attn(batch: Batch) -> Call:
    attend, pages = import_module("flash_attn").flash_attn_with_kvcache, RUN_TOKENS // PAGE_SIZE
    cache = batch.cache.transpose(1, 2).view(-1, RUN_TOKENS, KV_HEADS, 2 * HEAD_SIZE)
    query = batch.query.view(batch.requests, batch.queries, HEADS, HEAD_SIZE)
    paging = {"cache_seqlens": batch.lengths, "block_table": batch.block_table[:, ::pages] // pages}
    return lambda: attend(query, *cache.chunk(2, -1), **paging, causal=True).flatten(0, 1)


def _dense(backend: SDPBackend) -> Baseline:
    def prepare(batch: Batch) -> Call:
        # Requests on one prefix read one copy, as they would one set of pages.
        rows = batch.block_table[: 1 if batch.shared else None]
        keys, values = (
            cache[rows].transpose(1, 2).flatten(2, 3).expand(batch.requests, -1, -1, -1)
            for cache in batch.keys_and_values
        )
        if batch.queries == 1:
            query = batch.query.view(batch.requests, KV_HEADS, -1, HEAD_SIZE)
            parts = [(slice(None), False)]
        else:  # its causal mask starts at the first key, so the past takes a call of its own
            query, past = batch.query.transpose(0, 1)[None], batch.length - batch.queries
            parts = [(slice(past), False), (slice(past, None), True)]

        def call() -> None:
            with sdpa_kernel(backend):
                for span, causal in parts:
                    part = keys[:, :, span], values[:, :, span]
                    scaled_dot_product_attention(query, *part, is_causal=causal, enable_gqa=True)

        return call

    return prepare
