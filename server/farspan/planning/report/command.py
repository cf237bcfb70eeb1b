"""The `farspan serve` command that starts a deployment."""

import json
import shlex

from farspan.planning.memory.deployment import Deployment
from farspan.planning.memory.kv_formats import ELEMENT_BYTES
from farspan.planning.models.sources import Checkpoint
from farspan.planning.quantities import GIB


def serve_command(checkpoint: Checkpoint | None, deployment: Deployment, context: int) -> str:
    o, shape = deployment.options, deployment.shape
    model = (checkpoint and checkpoint.location) or "MODEL"
    kv_dtype = o.kv_dtype
    if ELEMENT_BYTES.get(kv_dtype) == ELEMENT_BYTES[deployment.dtype]:
        kv_dtype = deployment.dtype if shape.kv_dtype else "auto"  # of the same size, and safe
    drafting = {"method": "mtp", "num_speculative_tokens": o.speculative_tokens}
    flags = {
        "max-model-len": context,
        "tensor-parallel-size": o.tp > 1 and o.tp,
        "pipeline-parallel-size": o.pp > 1 and o.pp,
        "decode-context-parallel-size": o.dcp > 1 and o.dcp,
        "dtype": deployment.dtype != shape.dtype and deployment.dtype,
        "kv-cache-dtype": kv_dtype not in ("auto", "float32") and kv_dtype,
        "quantization": o.quantization == "fp8" and not shape.quantization and "fp8_per_tensor",
        "gpu-memory-utilization": not o.kv_pool_gib and o.gpu_memory_utilization,
        "kv-cache-memory-bytes": o.kv_pool_gib and int(o.kv_pool_gib * GIB),
        "block-size": o.block_size,
        "max-num-batched-tokens": (o.in_flight_tokens or o.max_num_batched_tokens)
        and deployment.batch_tokens,
        "max-num-seqs": deployment.sets_most_running and deployment.most_running,
        "speculative-config": o.speculative_tokens and json.dumps(drafting),
        "no-enable-prefix-caching": not o.prefix_caching,
        "disable-hybrid-kv-cache-manager": not o.hybrid_kv_cache,
        "enforce-eager": not o.cuda_graphs,
        "kernels": o.kernels != "exact" and o.kernels,
    }
    words = ["farspan", "serve", f"./{model}" if model.startswith("-") else model]
    for name, value in flags.items():
        if value:
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    past_window = context > (shape.window or context)
    return "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 " * past_window + shlex.join(words)
