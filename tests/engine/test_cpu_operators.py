import re
from pathlib import Path

import pytest
import torch
import vllm
from torch import nn, tensor
from torch.testing import assert_close

from farspan.engine.worker.cpu import batch_operators as batch
from farspan.engine.worker.cpu.linear import pack_linear_layers
from farspan.engine.worker.cpu.operators import RUNNER_OPERATORS
from farspan.engine.worker.cpu.pool import pool_bytes
from farspan.engine.worker.cpu.sampling_operators import apply_logit_bias, gumbel_sample

# Request 2 decodes at position 5. Request 0 prefills positions 2 to 4 of its 6.
STATES, EDGES = tensor([2, 0]), tensor([0, 1, 4], dtype=torch.int32)
PREFILL_LENGTHS = tensor([6, 0, 3], dtype=torch.int32)
INF = torch.inf


def computed() -> torch.Tensor:
    return tensor([2, 0, 5], dtype=torch.int32)


def history() -> torch.Tensor:
    return torch.arange(3, dtype=torch.int32)[:, None] * 100 + torch.arange(7, dtype=torch.int32)


def test_every_operator_that_vllms_runner_calls_has_a_torch_version():
    sources = (Path(vllm.__file__).parent / "v1/worker/cpu").rglob("*.py")
    called = {name for path in sources for name in re.findall(r"\bops\.(\w+)\(", path.read_text())}
    assert called == {f"{operator.__name__}_cpu" for operator in RUNNER_OPERATORS}


def test_a_mixed_batch_gets_its_tokens_positions_and_slots():
    ids, positions = torch.zeros(5, dtype=torch.int32), torch.zeros(5, dtype=torch.int64)
    lengths, slots = torch.ones(3, dtype=torch.int32), torch.zeros(5, dtype=torch.int64)
    last_sampled, tables = tensor([[7], [8], [9]]), tensor([[10, 11], [0, 0], [20, 21]])

    batch.prepare_prefill_inputs(ids, None, STATES, EDGES, history(), PREFILL_LENGTHS, computed())
    batch.prepare_pos_seq_lens(STATES, EDGES, computed(), positions, lengths)
    newest = batch.combine_sampled_and_draft_tokens(
        ids, STATES, last_sampled, EDGES, lengths[:2], PREFILL_LENGTHS, None, None, 2, 1
    )
    batch.compute_slot_mapping(tables, slots, STATES, EDGES, positions, 4, True, -1)

    assert ids[:4].tolist() == [9, 2, 3, 4]
    assert positions[:4].tolist() == [5, 2, 3, 4]
    assert lengths.tolist() == [6, 5, 0]
    assert newest.tolist() == [0, 3]
    assert slots.tolist() == [85, 42, 43, 44, -1]


def test_positions_on_several_axes_come_from_the_table_then_from_the_shift():
    table, positions = torch.arange(42).view(6, 7), torch.zeros(2, 4, dtype=torch.int64)
    batch.prepare_mrope_positions(
        positions, table, tensor([0, 0, -2]), STATES, EDGES, PREFILL_LENGTHS, computed()
    )
    assert positions.tolist() == [[3, 2, 3, 4], [3, 9, 10, 11]]


def test_prompt_logprobs_score_the_next_token_and_stay_inside_the_window():
    targets = batch.get_prompt_logprobs_token_ids(4, EDGES, STATES, computed(), history()[:, :6])
    assert targets[1:].tolist() == [3, 4, 5]


def test_only_a_request_that_sampled_gains_a_token():
    done, tokens, last_sampled = computed(), history(), tensor([[7], [8], [9]])
    totals, sampled = tensor([6, 0, 6], dtype=torch.int32), tensor([[55], [66]])
    batch.post_update(
        STATES, done, last_sampled, None, sampled, tensor([1, 0]), None, EDGES, tokens, totals
    )
    assert done.tolist() == [5, 0, 6]
    assert totals.tolist() == [6, 0, 7]
    assert last_sampled.flatten().tolist() == [7, 8, 55]
    assert tokens[:, 6].tolist() == [6, 106, 55]


@pytest.mark.parametrize(
    ("allowed", "position", "grammar", "expected"),
    [
        ([], 8, False, [0, 6, 2, -INF]),
        ([], 9, False, [0, 6, 2, 3]),
        ([1, 2], 9, False, [-INF, 6, 2, -INF]),
        ([3], 8, False, [-INF] * 4),
        ([3], 8, True, [-INF, -INF, -INF, 3]),
    ],
)
def test_allowed_tokens_bias_and_min_tokens(allowed, position, grammar, expected):
    logits, one = torch.arange(4.0)[None], tensor([1])
    allowed_tables = (tensor([len(allowed)]), tensor([[*allowed, 0]]))
    bias_tables = (one, tensor([[1, 2]]), tensor([[5.0, 5.0]]))
    stop_tables = (tensor([10]), one, tensor([grammar]), tensor([[3, 0]]))
    apply_logit_bias(
        logits, tensor([0]), tensor([position]), *allowed_tables, *bias_tables, *stop_tables, True
    )
    assert logits[0].tolist() == expected


def sample(logits, temperatures, seeds, positions):
    states = torch.arange(len(logits))
    return gumbel_sample(logits, states, temperatures, seeds, positions, True, False, False)


def test_samples_follow_the_tempered_distribution():
    logits, draws = tensor([2.0, 0.0, -INF, 1.0]), 4000
    tokens = sample(
        logits.expand(draws, 4),
        torch.full((draws,), 2.0),
        torch.full((draws,), -7),
        torch.arange(draws),
    )
    assert_close(tokens.bincount() / draws, (logits / 2).softmax(0), atol=0.025, rtol=0)


def test_a_sample_does_not_depend_on_its_neighbours():
    logits = torch.rand(3, 5000, generator=torch.Generator().manual_seed(0))
    arguments = (logits, tensor([0.0, 1.0, 1.0]), tensor([1, 2, 3]), tensor([4, 4, 4]))
    together = sample(*arguments)
    assert together[0] == logits[0].argmax()
    assert together[2] == sample(*(argument[2:] for argument in arguments))


@pytest.mark.parametrize(
    ("stored", "size"),
    [(torch.bfloat16, 1), (torch.bfloat16, 1e-5), (torch.bfloat16, 1e7), (torch.float32, 1)],
)
def test_packed_weights_keep_float32_precision(stored, size):
    generator = torch.Generator().manual_seed(0)
    layer, x = nn.Linear(70, 45), torch.randn(2, 3, 70, generator=generator)
    layer.weight.data = (torch.randn(45, 70, generator=generator) * size / 8).to(stored).float()
    layer.bias.data *= size
    layer.cpu_linear = lambda *_: pytest.fail("the layer was not packed")
    pack_linear_layers(layer)
    with torch.no_grad():
        packed = layer.cpu_linear(x, layer.weight, layer.bias)
        assert_close(packed, layer(x), atol=5e-6 * size, rtol=0)


@pytest.mark.parametrize(
    ("window", "free", "tokens"),
    [
        (2048, 1_000_000, 32_768),
        (100_000, 1_000_000, 200_000),
        (100_000, 300_000, 150_000),
        (100_000, 150_000, 100_000),
        (100_000, 50_000, 40_000),
    ],
)
def test_the_default_pool_leaves_memory_for_others(window, free, tokens):
    assert pool_bytes(64, window, free * 64) == tokens * 64
