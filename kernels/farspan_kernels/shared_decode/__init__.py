"""Exact attention over a paged cache that reads a shared prefix once for all its requests.

`groups` finds what is shared, `torch_attention` and `triton_attention` attend, and `reference`
says what the answer must be. Only the `triton_` modules import Triton.

Keys and values are views `[pages, kv_heads, page_size, head_size]` of the cache. Row r of the
block table lists the pages of request r in order.
"""
