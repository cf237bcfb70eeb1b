# Triton's parameters are pointers and constants that Python's types cannot describe.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""The two kernels of a decode step. Scores and log-sums are in base 2."""

import triton
import triton.language as tl


@triton.jit
def attend_items(
    query,  # [requests, heads, HEAD_SIZE]
    keys,  # [pages, kv_heads, PAGE_SIZE, HEAD_SIZE]
    values,  # like keys
    block_table,  # [requests, pages]
    item_count,  # [1]
    item_tokens,  # [items, 2]
    item_requests,  # [items, TILE_ROWS // GROUP_SIZE]
    item_partials,  # like item_requests
    partials,  # [partials, heads, HEAD_SIZE] float32
    log_sums,  # [partials, heads] float32
    scale,
    query_request_stride,
    query_head_stride,
    key_page_stride,
    key_head_stride,
    key_token_stride,
    value_page_stride,
    value_head_stride,
    value_token_stride,
    table_stride,
    PAGE_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_KEYS: tl.constexpr,
):
    """Grid: (kv_heads, any number of programs), which take the items in turn."""
    kv_head = tl.program_id(0).to(tl.int64)
    heads = tl.num_programs(0) * GROUP_SIZE
    tile_requests = TILE_ROWS // GROUP_SIZE
    member = tl.arange(0, TILE_ROWS) // GROUP_SIZE
    head = kv_head * GROUP_SIZE + tl.arange(0, TILE_ROWS) % GROUP_SIZE
    channel = tl.arange(0, HEAD_SIZE)[None, :]

    for item in range(tl.program_id(1), tl.load(item_count), tl.num_programs(1)):
        first_entry = item * tile_requests
        request = tl.load(item_requests + first_entry + member, member < tile_requests, other=-1)
        live = request >= 0
        query_row = request.to(tl.int64) * query_request_stride + head * query_head_stride
        rows = tl.load(query + query_row[:, None] + channel, live[:, None], other=0.0)
        pages = block_table + tl.load(item_requests + first_entry).to(tl.int64) * table_stride
        stop = tl.load(item_tokens + 2 * item + 1)

        top = tl.full([TILE_ROWS], float("-inf"), tl.float32)
        total = tl.zeros([TILE_ROWS], tl.float32)
        output = tl.zeros([TILE_ROWS, HEAD_SIZE], tl.float32)
        for start in range(tl.load(item_tokens + 2 * item), stop, TILE_KEYS):
            position = start + tl.arange(0, TILE_KEYS)
            written = position < stop
            page = tl.load(pages + position // PAGE_SIZE, written, other=0).to(tl.int64)
            offset = (position % PAGE_SIZE).to(tl.int64)

            key_row = page * key_page_stride + kv_head * key_head_stride + offset * key_token_stride
            key = tl.load(keys + key_row[:, None] + channel, written[:, None], other=0.0)
            scores = tl.where(written[None, :], tl.dot(rows, tl.trans(key)) * scale, float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights = tl.exp2(scores - new_top[:, None])
            decay = tl.exp2(top - new_top)
            top = new_top
            total = total * decay + tl.sum(weights, 1)

            value_row = (
                page * value_page_stride + kv_head * value_head_stride + offset * value_token_stride
            )
            value = tl.load(values + value_row[:, None] + channel, written[:, None], other=0.0)
            output = tl.dot(weights.to(value.dtype), value, output * decay[:, None])

        partial = tl.load(item_partials + first_entry + member, live, other=0).to(tl.int64)
        row = partial * heads + head
        tl.store(log_sums + row, top + tl.log2(total), live)
        tl.store(
            partials + row[:, None] * HEAD_SIZE + channel, output / total[:, None], live[:, None]
        )


@triton.jit
def merge_partials(
    output,  # [requests, heads, HEAD_SIZE]
    partials,  # [partials, heads, HEAD_SIZE] float32
    log_sums,  # [partials, heads] float32
    request_partials,  # [requests, 2]
    output_request_stride,
    output_head_stride,
    HEAD_SIZE: tl.constexpr,
    TILE_PARTIALS: tl.constexpr,
):
    """Grid: (requests, heads). A request with no partials is padding, and gets zeros."""
    request = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1)
    channel = tl.arange(0, HEAD_SIZE)
    stop = tl.load(request_partials + 2 * request + 1)

    top = tl.full([], float("-inf"), tl.float32)
    total = tl.zeros([], tl.float32)
    merged = tl.zeros([HEAD_SIZE], tl.float32)
    for start in range(tl.load(request_partials + 2 * request), stop, TILE_PARTIALS):
        partial = start + tl.arange(0, TILE_PARTIALS)
        live = partial < stop
        row = partial.to(tl.int64) * tl.num_programs(1) + head
        log_sum = tl.load(log_sums + row, live, other=float("-inf"))
        parts = tl.load(
            partials + row[:, None] * HEAD_SIZE + channel[None, :], live[:, None], other=0.0
        )
        new_top = tl.maximum(top, tl.max(log_sum, 0))
        weights = tl.exp2(log_sum - new_top)
        decay = tl.exp2(top - new_top)
        top = new_top
        total = total * decay + tl.sum(weights, 0)
        merged = merged * decay + tl.sum(parts * weights[:, None], 0)

    # The top partial weighs 1, so only padding has a total below that.
    merged = merged / tl.maximum(total, 1.0)
    target = output + request * output_request_stride + head * output_head_stride + channel
    tl.store(target, merged.to(output.dtype.element_ty))
