"""Torch versions of the compiled operators that lay out a batch and record its results.

vLLM fixes the signatures and passes every argument by position. `states[i]` is the row that the
batch's request i has in the tables of all running requests, and `edges[i : i + 2]` bounds its
tokens in the batch. Speculation is refused at start-up, so there are never draft tokens.
"""

import torch
from torch import Tensor


def prepare_prefill_inputs(
    input_ids: Tensor,
    _drafter_lookahead: Tensor,
    states: Tensor,
    edges: Tensor,
    history: Tensor,
    prefill_lengths: Tensor,
    computed: Tensor,
) -> None:
    state, position = _tokens(states, edges, computed)
    prefilling = position < prefill_lengths[state]
    input_ids[: len(state)][prefilling] = history[state[prefilling], position[prefilling]]


def prepare_pos_seq_lens(
    states: Tensor, edges: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor
) -> None:
    _, position = _tokens(states, edges, computed)
    positions[: len(position)] = position
    lengths.zero_()
    lengths[: len(states)] = computed[states] + edges.diff()


def prepare_mrope_positions(
    positions: Tensor,
    prefill_positions: Tensor,
    decode_shift: Tensor,
    states: Tensor,
    edges: Tensor,
    prefill_lengths: Tensor,
    computed: Tensor,
) -> None:
    """Positions on several axes: tabulated for the prompt, and shifted alike after it."""
    state, position = _tokens(states, edges, computed)
    tabulated = torch.unflatten(prefill_positions, 0, (-1, len(positions)))[state, :, position].T
    positions[:, : len(state)] = torch.where(
        position < prefill_lengths[state], tabulated, position + decode_shift[state]
    )


def combine_sampled_and_draft_tokens(
    input_ids: Tensor,
    states: Tensor,
    last_sampled: Tensor,
    edges: Tensor,
    lengths: Tensor,
    prefill_lengths: Tensor,
    _drafts: Tensor,
    _logit_edges: Tensor,
    _logits: int,
    _new_tokens: int,
) -> Tensor:
    """Feed each decoding request its last token, and return the tokens that need logits."""
    newest = edges[1:].long() - 1
    decoding = lengths > prefill_lengths[states]
    input_ids[newest[decoding]] = last_sampled[states[decoding], 0].to(input_ids.dtype)
    return newest


def gather_block_table(
    tables: Tensor, output: Tensor, states: Tensor, page_counts: Tensor, _padded_rows: int
) -> None:
    """The caller has zeroed `output`."""
    for row, state in enumerate(states.tolist()):
        count = int(page_counts[state])
        output[row, :count] = tables[state, :count]


def compute_slot_mapping(
    tables: Tensor,
    slots: Tensor,
    states: Tensor,
    edges: Tensor,
    positions: Tensor,
    page_size: int,
    enabled: bool,
    padding: int,
) -> None:
    slots.fill_(padding)
    if enabled:
        state = states.repeat_interleave(edges.diff())
        position = positions[: len(state)]
        page = tables[state, position // page_size].long()
        slots[: len(state)] = page * page_size + position % page_size


def get_prompt_logprobs_token_ids(
    _token_count: int, edges: Tensor, states: Tensor, computed: Tensor, history: Tensor
) -> Tensor:
    """The token that follows each token of the batch. vLLM drops those past a prompt's end."""
    state, position = _tokens(states, edges, computed)
    return history[state, (position + 1).clamp(max=history.shape[1] - 1)].long()


def post_update(
    states: Tensor,
    computed: Tensor,
    last_sampled: Tensor,
    _token_counts: Tensor | None,
    sampled: Tensor,
    sampled_counts: Tensor,
    _rejected_counts: Tensor,
    edges: Tensor,
    history: Tensor,
    history_lengths: Tensor,
) -> None:
    """Append the sampled tokens. The CPU's penalties count from `history`, not in a table."""
    computed[states] += edges.diff()
    has_token = sampled_counts > 0
    state, token = states[has_token], sampled[has_token, 0]
    last_sampled[state, 0] = token
    history[state, history_lengths[state]] = token.to(history.dtype)
    history_lengths[state] += 1


def _tokens(states: Tensor, edges: Tensor, computed: Tensor) -> tuple[Tensor, Tensor]:
    """For each token of the batch, its request's state and its position in that request."""
    counts = edges.diff()
    shift = (computed[states] - edges[:-1]).repeat_interleave(counts)
    return states.repeat_interleave(counts), torch.arange(len(shift)) + shift
