"""Torch versions of the sampler's compiled operators.

vLLM fixes the signatures and passes every argument by position. `states[i]` is the row that
`logits[i]` has in the tables of all running requests.
"""

import numpy as np
import torch
from torch import Tensor


def apply_logit_bias(
    logits: Tensor,
    states: Tensor,
    positions: Tensor,
    allowed_counts: Tensor,
    allowed_ids: Tensor,
    bias_counts: Tensor,
    bias_ids: Tensor,
    biases: Tensor,
    min_lengths: Tensor,
    stop_counts: Tensor,
    has_grammar: Tensor,
    stop_ids: Tensor,
    _any_grammar: bool,
) -> None:
    """Apply `allowed_token_ids`, `logit_bias` and `min_tokens`, in that order and in place."""
    for row, state, position in zip(logits, states.tolist(), positions.tolist(), strict=True):
        allowed = allowed_ids[state, : allowed_counts[state]]
        if len(allowed):
            kept = row[allowed]
            row.fill_(-torch.inf)
            row[allowed] = kept

        count = bias_counts[state]
        row[bias_ids[state, :count]] += biases[state, :count]

        if position + 1 < min_lengths[state]:
            stops = stop_ids[state, : stop_counts[state]]
            stop_logits = row[stops]
            row[stops] = -torch.inf
            if has_grammar[state] and row.max() == -torch.inf:  # a finished grammar must stop
                row[stops] = stop_logits


def gumbel_sample(
    logits: Tensor,
    states: Tensor,
    temperatures: Tensor,
    seeds: Tensor,
    positions: Tensor,
    apply_temperature: bool,
    _is_drafting: bool,
    _use_fp64: bool,
) -> Tensor:
    """Draw one token a row. The noise depends on seed and position alone, not on the batch."""
    tokens = []
    for row, state, position in zip(logits, states.tolist(), positions.tolist(), strict=True):
        scores = row.float().numpy()
        if temperature := float(temperatures[state]):
            generator = np.random.default_rng([int(seeds[state]) % 2**64, position])
            noise = -np.log(generator.standard_exponential(len(scores)))
            scores = (scores / temperature if apply_temperature else scores) + noise
        tokens.append(scores.argmax())
    return torch.tensor(tokens, dtype=torch.int64)
