"""Every benchmark, by its name in `farspan bench NAME`.

To add one, add a row here and a module that has:

- `add_flags(parser)`, which declares its flags;
- `Options`, a dataclass with a field for each flag. A flag that is not given keeps the default;
- `run(options)`, which either writes a `Report` or yields `Result`s to print and check.
"""

from dataclasses import dataclass

MODEL_ONLY = "checks.options"
"""The flags of a check that takes only `--model`."""


@dataclass(frozen=True)
class Benchmark:
    help: str
    module: str
    """Relative to `farspan_bench`, as is `flags`. Neither is imported until it is needed."""
    flags: str | None = None
    """The module that has `add_flags`, if that is another one."""


BENCHMARKS = {
    "needle": Benchmark(
        "find facts in long prose, by length and depth", "needle.run", "needle.flags"
    ),
    "ttft": Benchmark(
        "time the first token and decoding, beside the plan", "ttft.run", "ttft.flags"
    ),
    "load": Benchmark(
        "measure throughput and latency under many clients", "load.run", "load.flags"
    ),
    "replay": Benchmark(
        "play conversations turn by turn, and count what compaction costs and loses",
        "replay.run",
        "replay.flags",
    ),
    "memory": Benchmark(
        "quiz the model on a conversation after compaction", "memory.run", "memory.flags"
    ),
    "kernels": Benchmark("check and time the attention kernels", "kernels.run", "kernels.flags"),
    "all": Benchmark(
        "start stock vLLM, tuned vLLM and farspan in turn, and compare them",
        "comparison.run",
        "comparison.flags",
    ),
    "shared_prefix": Benchmark(
        "check decode speed on a shared prefix", "checks.shared_prefix", MODEL_ONLY
    ),
    "overhead": Benchmark(
        "check what compaction adds to a request that fits", "checks.overhead", MODEL_ONLY
    ),
    "history": Benchmark("check the cost of a very long history", "checks.history", MODEL_ONLY),
    "concurrency": Benchmark(
        "check what farspan adds at 64 streams", "checks.concurrency", MODEL_ONLY
    ),
    "protocols": Benchmark(
        "check the cost of explicit compaction and stored responses", "checks.protocols", MODEL_ONLY
    ),
    "retention": Benchmark(
        "check that a retained prefix stays cached", "checks.retention", MODEL_ONLY
    ),
    "scheduling": Benchmark(
        "check short requests' latency during a long prefill", "checks.scheduling", MODEL_ONLY
    ),
    "asking": Benchmark(
        "check that a second `farspan ask` hits the cache", "checks.second_question", MODEL_ONLY
    ),
    "packing": Benchmark(
        "check `farspan pack` against gitingest and repomix", "checks.packing", MODEL_ONLY
    ),
    "sparsity": Benchmark("check what sparse prefill costs in accuracy", "checks.sparsity"),
    "planning": Benchmark("check the planner against published logs and times", "checks.planning"),
}
