"""Linear layers on oneDNN, with weights packed once.

vLLM's own oneDNN path is a compiled operator. Its fallback calls MKL, which repacks the weights
at every call and leaves AVX-512 unused on AMD.
"""

from functools import partial

import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 32


def pack_linear_layers(model: nn.Module) -> None:
    """Replace `cpu_linear`, vLLM's hook for a layer's matrix product, in float32 layers.

    The plain weight stays: it may be the embedding too, and some models read it directly.
    """
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return
    for layer in model.modules():
        weight = getattr(layer, "weight", None)
        if getattr(layer, "cpu_linear", None) and weight is not None and _packable(weight):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _TYPICAL_ROWS)
            layer.cpu_linear = partial(_linear, packed)  # type: ignore[assignment]


def _packable(weight: Tensor) -> bool:
    return weight.ndim == 2 and weight.dtype == torch.float32


def _linear(packed: Tensor, x: Tensor, _weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")
    return product
