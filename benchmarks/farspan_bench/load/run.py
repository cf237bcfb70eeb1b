"""Sends each workload in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from farspan.errors import FarspanError
from farspan_bench.client.endpoint import Target, reach
from farspan_bench.harness.report import Report
from farspan_bench.load import generator, traces
from farspan_bench.load.latencies import summarise
from farspan_bench.load.workloads import SYNTHETIC, Workload

_LEAST_PROMPT = 64


@dataclass(frozen=True, kw_only=True)
class Options(Target):
    workloads: Sequence[str] = ()
    traces: Sequence[Path] = ()
    concurrency: Sequence[int] = ()
    requests: int | None = None
    length: int | None = None
    max_tokens: int | None = None
    speed: float = 1


def run(options: Options) -> Report:
    if "trace" in options.workloads and not options.traces:
        raise FarspanError("the trace workload needs --trace FILE")
    if options.traces and "trace" not in (options.workloads or ["trace"]):
        raise FarspanError("--trace is for the trace workload: add it to --workloads")
    recorded = list(map(traces.read, options.traces))
    with reach(options) as endpoint:
        if endpoint.server.http.base_url.userinfo:
            raise FarspanError("--url holds a password, which would go on a command line: drop it")
        workloads = list(_workloads(options, recorded, endpoint.window))
        with Report("load", options.out, endpoint.setup(options)) as report:
            for workload in workloads:
                outcome = generator.send(endpoint, workload, options.seed)
                report.results.append(asdict(outcome))
                summarise(outcome, report)
                if all(sent.error for sent in outcome.requests):
                    raise FarspanError(
                        f"{endpoint.server.url}/v1/completions failed every request of "
                        f"{workload.name}: {outcome.requests[0].error!r}"
                    )
    return report


def _workloads(options: Options, recorded: list[traces.Trace], window: int) -> Iterator[Workload]:
    quick = options.quick
    if (options.length or 0) > window:
        raise FarspanError(f"--length {options.length:,} is past the window of {window:,}")
    length = options.length or min(window, 1024 if quick else 32_768)
    answer = options.max_tokens or (16 if quick else min(128, length // 4))
    if length - answer < _LEAST_PROMPT:
        raise FarspanError(
            f"answers of {answer:,} tokens leave under {_LEAST_PROMPT} of {length:,} for a prompt: "
            "raise --length, or lower --max-tokens"
        )
    for name, make in SYNTHETIC.items():
        if name in (options.workloads or SYNTHETIC):
            for clients in dict.fromkeys(options.concurrency or ((4,) if quick else (8, 32))):
                yield make(options.seed, options.requests or 4 * clients, length, answer, clients)
    for trace in recorded:
        longest = length if quick or options.length else window
        count = options.requests or (16 if quick else 200)
        yield traces.workload(trace, count, longest, options.speed)
