"""The environment that the CPU platform runs best in."""

CPU_ENVIRONMENT = {
    # vLLM's thread binding reserves a core for the scheduler, which here is the worker's process.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # Idle threads spin for milliseconds by default, which is ruinous when a core is shared.
    "GOMP_SPINCOUNT": "50000",
    # Huge pages for large tensors: weights and the KV pool are read whole at every step.
    "THP_MEM_ALLOC_ENABLE": "1",
    # glibc would return each large temporary to the kernel, and fault it in again a layer later.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
"""Defaults for the environment of the engine's process. A value that the user has set wins."""
