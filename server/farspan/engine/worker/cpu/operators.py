"""Put torch versions where vLLM's CPU worker looks for its compiled operators."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import gelu
from vllm import _cpu_ops
from vllm.v1.sample.ops import topk_topp_sampler

from farspan.engine.worker.cpu import batch_operators, sampling_operators

RUNNER_OPERATORS: tuple[Callable[..., Tensor | None], ...] = (
    batch_operators.combine_sampled_and_draft_tokens,
    batch_operators.compute_slot_mapping,
    batch_operators.gather_block_table,
    batch_operators.get_prompt_logprobs_token_ids,
    batch_operators.post_update,
    batch_operators.prepare_mrope_positions,
    batch_operators.prepare_pos_seq_lens,
    batch_operators.prepare_prefill_inputs,
    sampling_operators.apply_logit_bias,
    sampling_operators.gumbel_sample,
)

# These layers look up their operator when they are built, even where they will not call it.
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_new": lambda x: gelu(x, approximate="tanh"),
    "gelu_fast": lambda x: gelu(x, approximate="tanh"),
    "gelu_quick": lambda x: x * torch.sigmoid(1.702 * x),
}


@cache
def install_operators() -> None:
    for operator in RUNNER_OPERATORS:
        setattr(_cpu_ops, f"{operator.__name__}_cpu", operator)

    # Binding memory to a NUMA node is left to the operating system.
    _define("init_cpu_memory_env", "(int[] nodes) -> ()", lambda nodes: None)
    for name, activation in _ACTIVATIONS.items():
        _define(name, "(Tensor(a!) out, Tensor x) -> ()", _writing_to_out(activation))

    # vLLM believes in Triton when it sees a GPU, or when CUDA_VISIBLE_DEVICES is empty.
    topk_topp_sampler.HAS_TRITON = False  # type: ignore[attr-defined]


def _writing_to_out(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], None]:
    def operator(out: Tensor, x: Tensor) -> None:
        out.copy_(activation(x))

    return operator


def _define(name: str, schema: str, function: Callable[..., None]) -> None:
    if not hasattr(torch.ops._C, name):
        torch.library.define(f"_C::{name}", schema)
        torch.library.impl(f"_C::{name}", "default", function)
