"""Float32 linear layers with weights packed once, in half the bytes where that loses nothing.

vLLM's own fast path is a compiled operator. Its fallback calls MKL, which repacks the weights at
every call and leaves AVX-512 unused on AMD.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]

_TYPICAL_ROWS = 32


def pack_linear_layers(model: nn.Module) -> None:
    """Replace `cpu_linear`, vLLM's hook for a layer's matrix product.

    The plain weight stays: it may be the embedding too, and some models read it directly.
    """
    for layer in model.modules():
        weight = getattr(layer, "weight", None)
        if weight is None or getattr(layer, "cpu_linear", None) is None:
            continue
        if weight.ndim == 2 and weight.dtype == torch.float32:
            layer.cpu_linear = partial(_linear, _pack(weight.detach()))  # type: ignore[assignment]


def _pack(weight: Tensor) -> Product:
    # A decode step is bound by reading weights. FBGEMM stores float16 and computes in float32.
    if torch.backends.quantized.engine in ("x86", "fbgemm") and _fits_float16(weight):
        halved = torch.ops.quantized.linear_prepack_fp16(weight, None)
        return lambda x: torch.ops.quantized.linear_dynamic_fp16(x, halved)
    if torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")
    return lambda x: x @ weight.T


def _fits_float16(weight: Tensor) -> bool:
    """Whether float16 changes the matrix less than rounding to float32 does.

    That holds for a 16-bit checkpoint unless its values are unusually small or large.
    """
    error = weight.half().float().sub_(weight).norm()
    return bool(error <= weight.norm() * 2**-24)


def _linear(product: Product, x: Tensor, _weight: Tensor, bias: Tensor | None) -> Tensor:
    return product(x) if bias is None else product(x).add_(bias)
