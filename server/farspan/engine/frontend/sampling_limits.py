"""Sampling values that vLLM's front end accepts and that would stop its engine, on any device."""

import torch
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample import logit_bias as tables


def check_sampling(params: SamplingParams) -> None:
    """The GPU's and the CPU's samplers have tables of the same fixed sizes."""
    # Only min_tokens puts stop tokens in a table. The model's own need room too.
    stop_tokens = len(params.all_stop_token_ids) if params.min_tokens else 0
    sizes = {
        "allowed_token_ids": (
            len(params.allowed_token_ids or ()),
            tables.MAX_NUM_ALLOWED_TOKEN_IDS,
        ),
        "logit_bias": (len(params.logit_bias or ()), tables.MAX_NUM_LOGIT_BIAS_TOKENS),
        "stop_token_ids": (stop_tokens, tables.MAX_NUM_STOP_TOKEN_IDS - 16),
    }
    for name, (size, limit) in sizes.items():
        if size > limit:
            raise VLLMValidationError(
                f"{name} has too many entries: {size} > {limit} maximum.", parameter=name
            )
    ranges = {
        "seed": (params.seed or 0, -(2**63), 2**63 - 1),
        "max_tokens": (params.max_tokens or 0, 0, 2**30),
        "repetition_penalty": (params.repetition_penalty, 0, torch.finfo(torch.float32).max),
    }
    for name, (value, low, high) in ranges.items():
        if not low <= value <= high:
            raise VLLMValidationError(
                f"{name} must be between {low} and {high}.", parameter=name, value=value
            )
