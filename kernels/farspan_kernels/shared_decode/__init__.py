"""Exact attention over a paged cache that reads a shared prefix once for all its requests.

On the CPU `torch_plan` plans a step and `torch_attention` runs it. On a GPU `triton_planning` and
`triton_attention` do, for the requests that share enough. `reference` is what both must equal.
"""
