import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from farspan_kernels.shared_decode.torch_attention import paged_attention
from farspan_kernels.shared_decode.torch_plan import Plan, plan_attention
from farspan_kernels.torch_dense import attention_by_products, dense_attention
from paged_batches import NESTED, Batch, make_batch


def plan(batch: Batch, share: bool = True) -> Plan:
    return plan_attention(
        batch.block_table,
        batch.lengths,
        batch.query_lengths,
        page_size=batch.cache.shape[2],
        group_size=batch.query.shape[1] // batch.cache.shape[1],
        share=share,
    )


def attend(batch: Batch, share: bool = True) -> torch.Tensor:
    return paged_attention(batch.query, *batch.keys_and_values, plan(batch, share), batch.scale)


def test_the_reference_equals_torchs_causal_attention():
    batch = make_batch([({}, 48)], query_lengths=[48])
    keys, values = (
        part[batch.block_table[0, :3]].transpose(0, 1).flatten(1, 2)
        for part in batch.keys_and_values
    )
    expected = scaled_dot_product_attention(
        batch.query.transpose(0, 1),
        keys,
        values,
        is_causal=True,
        scale=batch.scale,
        enable_gqa=True,
    )
    assert_close(batch.expected(), expected.transpose(0, 1))


@pytest.mark.parametrize("share", [True, False])
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("layout", ["HBNC", "BNHC"])
def test_decodes_and_prefill_chunks_equal_the_reference(layout, shuffle, share):
    queries = [1, 301, 1, 270, 1, 16, 3, 1, 1, 1, 1]
    batch = make_batch(NESTED, query_lengths=queries, layout=layout, shuffle=shuffle)
    assert_close(attend(batch, share), batch.expected(), atol=3e-5, rtol=0)


@pytest.mark.parametrize(("dtype", "error"), [(torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
@pytest.mark.parametrize("head_size", [64, 128, 256])
def test_sixteen_bit_caches(head_size, dtype, error):
    batch = make_batch(NESTED, head_size=head_size, dtype=dtype)
    output = attend(batch)
    assert output.dtype == dtype
    assert_close(output.float(), batch.expected(), atol=error, rtol=0)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.data())
def test_any_batch_equals_the_reference(data):
    prefixes = st.sampled_from([{}, {"a": 9}, {"a": 9, "b": 20}, {"a": 9, "c": 1}, {"d": 40}])
    requests = data.draw(st.lists(st.tuples(prefixes, st.integers(1, 280)), min_size=1, max_size=6))
    batch = make_batch(
        requests,
        query_lengths=[data.draw(st.just(1) | st.integers(1, own)) for _, own in requests],
        page_size=data.draw(st.sampled_from([1, 7, 32])),
        kv_heads=data.draw(st.integers(1, 2)),
        group_size=data.draw(st.integers(1, 5)),
        head_size=24,
        shuffle=data.draw(st.booleans()),
    )
    assert_close(attend(batch), batch.expected(), atol=3e-5, rtol=0)


def test_a_batch_of_padding_gets_zeros():
    assert not attend(make_batch([({}, 0)] * 2)).any()


def test_a_shared_prefix_is_read_once_and_in_place_even_if_its_pages_run_backwards():
    batch = make_batch([({"book": 64}, 3)] * 8, shuffle=False)
    batch.block_table[:, :64] = batch.block_table[:, :64].flip(1)
    assert [span.slots for span in plan(batch).spans] == [slice(16, 65 * 16)]
    assert [span.slots for span in plan(batch, share=False).spans] == [slice(16, 65 * 16)] * 8


@pytest.mark.parametrize("shift", [0, 45, -45, 200, -200])
def test_dense_attention_keeps_float32_precision_wherever_the_scores_lie(shift):
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(2, 500, 32, generator=generator) / 4
    keys, values = torch.randn(2, 2, 4099, 32, generator=generator)
    rows[..., 0], keys[..., 0] = shift, 1
    scores = rows.double() @ keys.double().mT
    expected = ((scores.softmax(-1) @ values.double()).float(), scores.logsumexp(-1).float())

    assert_close(dense_attention(rows, keys, values, 1), expected, atol=1e-4, rtol=0)
    assert_close(attention_by_products(rows, keys, values, 1), expected, atol=1e-4, rtol=0)
    rows[..., 1], keys[:, 2000, 1] = 1, 200  # one late key towers over the first ones
    assert attention_by_products(rows, keys, values, 1) is None
    assert_close(dense_attention(rows, keys, values, 1)[0], values[:, [2000] * rows.shape[1]])
    assert torch.backends.mkldnn.matmul.fp32_precision != "bf16"


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda q, k, v: (q[1:], k, v), ValueError, r"query must be \[11, .*got \[10, 6, 64\]"),
        (lambda q, k, v: (q[:, :4], k, v), ValueError, "query has 4 heads"),
        (lambda q, k, v: (q, k[:, :, :8], v), ValueError, r"keys must be .*16, 64\]"),
        (lambda q, k, v: (q, k, v[1:]), ValueError, "values must be"),
        (lambda q, k, v: (q, k.half(), v), TypeError, "keys must be .* got torch.float16"),
        (lambda q, k, v: (q.double(), k, v), TypeError, "query must be .* got torch.float64"),
        (lambda q, k, v: (q, k.contiguous(), v), ValueError, "keys must keep one stride"),
    ],
)
def test_a_wrong_tensor_is_named(change, error, words):
    batch = make_batch(NESTED)
    with pytest.raises(error, match=words):
        paged_attention(*change(batch.query, *batch.keys_and_values), plan(batch), batch.scale)


def test_a_wrong_table_is_named():
    table, sizes = torch.ones(2, 3, dtype=torch.int32), {"page_size": 16, "group_size": 1}
    with pytest.raises(TypeError, match=r"block_table .* got torch\.float32"):
        plan_attention(table.float(), torch.tensor([5, 5]), [1, 1], **sizes)
    with pytest.raises(ValueError, match=r"lengths must be \[2\]"):
        plan_attention(table, torch.tensor([5]), [1], **sizes)
    with pytest.raises(ValueError, match=r"lengths\[1\] is 49"):
        plan_attention(table, torch.tensor([5, 49]), [1, 1], **sizes)


def test_the_torch_version_imports_neither_triton_nor_vllm():
    program = (
        "import sys, farspan_kernels.shared_decode.torch_attention;"
        "assert not {'triton', 'vllm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
