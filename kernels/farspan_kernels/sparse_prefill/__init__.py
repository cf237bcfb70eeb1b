"""Approximate attention for a chunk of a long prompt, which skips most blocks of keys.

Positions are cut into blocks of `BLOCK`. The queries of one block and one head are a tile. A tile
keeps its own block, the first, the few before its own, and each block whose mean key weighs, for
some query of the tile, at least `threshold` times that query's best. A dropped block is stood in
for by `BLOCK` copies of its mean key and value. Nothing is remembered between calls.

`torch_attention` and `triton_attention` each have a `select` and an `attend`.
"""
