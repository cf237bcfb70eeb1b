# Triton's parameters are pointers and constants that Python's types cannot describe.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""The two kernels that each layer runs in a decode step."""

import triton
import triton.language as tl

from farspan_kernels.triton_tiles import attend_run, widen


@triton.jit
def attend_items(
    query,  # [tokens, heads, HEAD_SIZE]
    keys,  # [pages, kv_heads, PAGE_SIZE, HEAD_SIZE]
    values,  # like keys
    block_table,  # [requests, pages]
    lengths,  # [requests]
    query_starts,  # [requests + 1]
    counts,
    items,
    members,
    request_partials,
    partials,  # [partials, MAX_QUERIES, heads, HEAD_SIZE] float32
    log_sums,  # [partials, MAX_QUERIES, heads] float32
    scale,
    query_descale,  # [DESCALES[0]] float32: one, or one for each KV head. None unless fp8
    key_descale,  # [DESCALES[1]]
    value_descale,  # [DESCALES[2]]
    query_token_stride,
    query_head_stride,
    page_stride,
    head_stride,
    token_stride,
    table_stride,
    PAGE_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    MAX_QUERIES: tl.constexpr,
    DESCALES: tl.constexpr,
    FIELDS: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_KEYS: tl.constexpr,
):
    """Grid: (kv_heads, any number of programs), which take the items in turn."""
    kv_head = tl.program_id(0)
    head_offset = kv_head.to(tl.int64) * head_stride
    row = tl.arange(0, TILE_ROWS)
    member, nth = row // (MAX_QUERIES * GROUP_SIZE), row // GROUP_SIZE % MAX_QUERIES
    head = kv_head * GROUP_SIZE + row % GROUP_SIZE
    channel = tl.arange(0, HEAD_SIZE)[None, :]
    if query_descale is not None:
        scale *= tl.load(query_descale + kv_head % DESCALES[0])
        scale *= tl.load(key_descale + kv_head % DESCALES[1])

    for index in range(tl.program_id(1), tl.load(counts), tl.num_programs(1)):
        item = items + index * FIELDS
        stop, tile = tl.load(item + 1), members + tl.load(item + 2)
        listed = member < tl.load(item + 3)
        request = tl.load(tile + tl.where(listed, member, 0))
        token = tl.load(query_starts + request) + nth
        later = tl.load(query_starts + request + 1) - token - 1
        live = listed & (later >= 0)
        query_row = token.to(tl.int64) * query_token_stride + head * query_head_stride
        top, total, output = attend_run(
            widen(tl.load(query + query_row[:, None] + channel, live[:, None], other=0.0)),
            tl.minimum(tl.load(lengths + request) - later, stop),
            keys + head_offset,
            values + head_offset,
            block_table + tl.load(tile).to(tl.int64) * table_stride,
            tl.load(item),
            stop,
            scale,
            page_stride,
            token_stride,
            PAGE_SIZE,
            TILE_KEYS,
            None,
        )
        if value_descale is not None:
            output *= tl.load(value_descale + kv_head % DESCALES[2])
        partial = tl.load(request_partials + 2 * request) + tl.load(item + 4)
        place = (partial * MAX_QUERIES + nth) * tl.num_programs(0) * GROUP_SIZE + head
        tl.store(log_sums + place, top + tl.log2(total), live)
        target = partials + place.to(tl.int64)[:, None] * HEAD_SIZE + channel
        tl.store(target, output / total[:, None], live[:, None])


@triton.jit
def merge_partials(
    output,  # [tokens, heads, HEAD_SIZE]
    query_starts,
    request_partials,
    partials,
    log_sums,
    output_token_stride,
    output_head_stride,
    HEAD_SIZE: tl.constexpr,
    MAX_QUERIES: tl.constexpr,
    TILE_PARTIALS: tl.constexpr,
):
    """Grid: (requests, heads, MAX_QUERIES). It writes nothing for a request that is not taken."""
    request, head, nth = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    first = tl.load(request_partials + 2 * request)
    stop = tl.load(request_partials + 2 * request + 1)
    token = tl.load(query_starts + request) + nth
    if (first < stop) & (token < tl.load(query_starts + request + 1)):
        channel = tl.arange(0, HEAD_SIZE)
        top = tl.full([], float("-inf"), tl.float32)
        total = tl.zeros([], tl.float32)
        merged = tl.zeros([HEAD_SIZE], tl.float32)
        for start in range(first, stop, TILE_PARTIALS):
            partial = start + tl.arange(0, TILE_PARTIALS)
            live = partial < stop
            place = (partial.to(tl.int64) * MAX_QUERIES + nth) * tl.num_programs(1) + head
            log_sum = tl.load(log_sums + place, live, other=float("-inf"))
            parts = tl.load(
                partials + place[:, None] * HEAD_SIZE + channel[None, :], live[:, None], other=0.0
            )
            new_top = tl.maximum(top, tl.max(log_sum, 0))
            weights = tl.exp2(log_sum - new_top)
            decay = tl.exp2(top - new_top)
            top = new_top
            total = total * decay + tl.sum(weights, 0)
            merged = merged * decay + tl.sum(parts * weights[:, None], 0)
        target = output + token.to(tl.int64) * output_token_stride + head * output_head_stride
        tl.store(target + channel, (merged / total).to(output.dtype.element_ty))
