"""Attention kernels in torch and Triton, each beside its plain reference.

Keys and values are views `[pages, kv_heads, page_size, head_size]` of a paged cache. Row r of the
block table lists the pages of request r in order. Only the `triton_` modules import Triton.
"""
