"""Batches over a paged cache in which every slot that no request has written holds NaN."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor

from farspan_kernels.shared_decode.reference import reference_attention

Request = tuple[dict[str, int], int]
"""The named runs of pages that it starts with, and the number of its own tokens after them."""

LAYOUTS = {"BHNC": (0, 1, 2, 3), "BNHC": (0, 2, 1, 3), "HBNC": (1, 0, 2, 3)}

NESTED: list[Request] = [
    ({"system": 17, "contract": 33}, 5),
    ({}, 301),
    ({"system": 17, "manual": 21}, 1),
    ({"system": 17, "contract": 33}, 290),
    ({}, 0),
    ({"system": 17}, 16),
    ({"other": 19}, 7),
    ({"system": 17, "manual": 21}, 47),
    ({"system": 17, "contract": 33}, 32),
    ({"other": 19}, 1),
    ({}, 1),
]


@dataclass
class Batch:
    query: Tensor
    cache: Tensor
    """[pages, kv_heads, page_size, 2 * head_size], as vLLM's FlashAttention backend has it."""
    block_table: Tensor
    lengths: Tensor
    query_lengths: list[int]
    scale: float

    @property
    def keys_and_values(self) -> tuple[Tensor, ...]:
        return self.cache.chunk(2, dim=-1)

    @property
    def query_starts(self) -> Tensor:
        starts = torch.tensor([0, *self.query_lengths]).cumsum(0)
        return starts.to(self.lengths)

    def expected(self) -> Tensor:
        return reference_attention(
            self.query,
            *self.keys_and_values,
            self.block_table,
            self.lengths,
            self.query_lengths,
            self.scale,
        )


def page_table(
    requests: list[Request], page_size: int, shuffle: bool = True
) -> tuple[Tensor, Tensor]:
    """The block table and the lengths. Unused entries name page 0, as in vLLM."""
    numbers: dict[tuple[object, int], int] = {}
    rows, lengths = [], []
    for row, (runs, own) in enumerate(requests):
        every_run = {**runs, row: -(-own // page_size)}
        names = [(run, index) for run, pages in every_run.items() for index in range(pages)]
        rows.append([numbers.setdefault(name, len(numbers)) for name in names])
        lengths.append(sum(runs.values()) * page_size + own)
    pages = list(range(1, len(numbers) + 1))
    if shuffle:
        random.Random(0).shuffle(pages)
    width = max(map(len, rows)) + 2
    table = [[pages[number] for number in row] + [0] * (width - len(row)) for row in rows]
    return torch.tensor(table, dtype=torch.int32), torch.tensor(lengths, dtype=torch.int32)


def make_batch(
    requests: list[Request],
    *,
    query_lengths: list[int] | None = None,
    page_size: int = 16,
    kv_heads: int = 2,
    group_size: int = 3,
    head_size: int = 64,
    dtype: torch.dtype = torch.float32,
    layout: str = "HBNC",
    shuffle: bool = True,
    device: str = "cpu",
) -> Batch:
    generator = torch.Generator().manual_seed(0)
    table, lengths = page_table(requests, page_size, shuffle)
    shape = (int(table.max()) + 2, kv_heads, page_size, 2 * head_size)
    written = torch.zeros(shape[0], 1, page_size, 1, dtype=torch.bool)
    for pages, length in zip(table, lengths, strict=True):
        positions = torch.arange(length)
        written[pages[positions // page_size], 0, positions % page_size] = True
    cache = torch.empty_permuted(shape, LAYOUTS[layout], dtype=dtype, device=device)
    cache.copy_(torch.randn(shape, generator=generator).where(written, torch.nan))

    query_lengths = query_lengths or [1] * len(requests)
    heads = kv_heads * group_size
    # A slice, as of a fused QKV projection. Sharp scores make a single wrong key show.
    fused = torch.randn(sum(query_lengths), heads + 2, head_size, generator=generator)
    query = fused.to(device, dtype)[:, :heads]
    scale = 3 / head_size**0.5
    return Batch(query, cache, table.to(device), lengths.to(device), query_lengths, scale)


def far_apart(batch: Batch) -> Batch:
    """Spread the pages so that the last lies past 2**31 elements. The gaps stay untouched."""
    near = batch.cache[: int(batch.block_table.max()) + 1]
    strides = (2**31 // (len(near) - 1) // 64 * 64 + 64, *near.stride()[1:])
    far = torch.empty_strided(near.shape, strides, dtype=near.dtype, device=near.device)
    batch.cache = far.copy_(near)
    return batch
