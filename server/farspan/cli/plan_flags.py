"""The flags of `farspan plan` that are fields of `Options`, by the heading that help gives them."""

from typing import Any


def _flag(metavar: str, text: str, *aliases: str) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, "aliases": aliases}


def _off(text: str) -> dict[str, Any]:
    return {"action": "store_false", "help": text}


FLAGS: dict[str, dict[str, dict[str, Any]]] = {
    "the question": {
        "context": _flag("TOKENS", "of one request (default: the model's window)", "max-model-len"),
        "users": _flag("N", "requests that must fit at once (default: 1)"),
        "prefix": _flag("TOKENS", "cached, and shared by all requests"),
        "gpu": _flag("NAME", "such as h100 or 'A100 40GB' (default: H100 80GB)"),
        "tp": _flag("N", "tensor parallel size", "tensor-parallel-size"),
        "pp": _flag("N", "pipeline parallel size", "pipeline-parallel-size"),
        "dcp": _flag("N", "decode context parallel size", "decode-context-parallel-size"),
        "kv_dtype": _flag("TYPE", "auto, fp16, bf16, fp8, nvfp4 and others", "kv-cache-dtype"),
        "calibration": _flag("FILE", "take speeds from the results.json of `farspan bench ttft`"),
    },
    "bare numbers, in place of MODEL": {
        "layers": _flag("N", "attention layers"),
        "kv_heads": _flag("N", "key and value heads"),
        "head_size": _flag("N", "elements in a head", "head-dim"),
        "heads": _flag("N", "query heads, for speed"),
        "parameters": _flag("N", "such as 70B, for weights and speed", "params"),
    },
    "cost": {
        "requests": _flag("N", "in the workload (default: 1)"),
        "input_tokens": _flag("TOKENS", "of a request (default: what fills the context)"),
        "output_tokens": _flag("TOKENS", "of a request (default: 500)"),
        "cached_share": _flag("SHARE", "of the input, such as 0.8 or 80%%"),
        "gpu_price": _flag("DOLLARS", "for an hour of one GPU"),
        "input_price": _flag("DOLLARS", "for a million input tokens, to compare"),
        "cached_price": _flag("DOLLARS", "for a million cached tokens (default: the input price)"),
        "output_price": _flag("DOLLARS", "for a million output tokens"),
    },
    "long context or retrieval": {
        "data_tokens": _flag("TOKENS", "the size of the data (default: that of --files)"),
        "updates_per_day": _flag("N", "changes to the data (default: 0)"),
        "questions_per_day": _flag("N", "(default: 1000)"),
        "latency_limit": _flag("SECONDS", "to the first token"),
        "multi_hop": {"action": "store_true", "help": "answers join facts from many places"},
        "daily_budget": _flag("DOLLARS", "with --gpu-price"),
        "retrieved_tokens": _flag("TOKENS", "that a search returns (default: 8000)"),
    },
    "the textbook comparison": {
        "window": _flag("TOKENS", "of sliding attention (default: the model's, or 4096)"),
        "ring_devices": _flag("N", "of ring attention (default: 8)"),
    },
    "the engine (defaults: vLLM 0.36's)": {
        "kv_pool_gib": _flag("GIB", "the KV pool on each GPU, if a log gives it"),
        "gpu_memory_utilization": _flag("SHARE", "such as 0.9 (default: all that is free)"),
        "dtype": _flag("TYPE", "of the weights: auto, fp16, bf16 or fp32"),
        "quantization": _flag("TYPE", "of the weights: fp8, int8, int4, nvfp4 or mxfp4"),
        "weights_gib": _flag("GIB", "of the whole checkpoint"),
        "block_size": _flag("TOKENS", "(default: 64)"),
        "max_num_batched_tokens": _flag("TOKENS", "the most tokens in a step"),
        "in_flight_tokens": _flag("TOKENS", "(default: those of --pp + 1 steps)"),
        "max_num_seqs": _flag("N", "the most requests in a step"),
        "speculative_tokens": _flag("N", "drafted by the model's own prediction layer"),
        "prefix_caching": _off("turn off the prefix cache"),
        "hybrid_kv_cache": _off("bill local layers in full, as some KV connectors do"),
        "state_checkpoints": _off("keep no recurrent state from inside a prefill, as in 0.24"),
        "cuda_graphs": _off("leave no memory for CUDA graphs"),
        "kernels": _flag("PATH", "as for serve: exact (default), sparse, or stock for no scratch"),
    },
}
