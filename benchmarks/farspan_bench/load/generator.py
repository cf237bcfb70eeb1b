"""Has `vllm bench serve` send a workload, and reads back what each request took."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from farspan.errors import FarspanError
from farspan_bench.client.endpoint import Endpoint
from farspan_bench.harness.progress import tracked
from farspan_bench.load.workloads import Workload
from farspan_bench.server import VLLM

_MAIN_RUN = "Starting main benchmark run"
_BAR = re.compile(r"(\d+)/\d+ \[")
_SAVED = "start_times", "input_lens", "output_lens", "ttfts", "itls", "latencies", "errors"


@dataclass(frozen=True)
class Sent:
    kind: str
    start: float
    input_tokens: int
    output_tokens: int
    first_token: float
    gaps: list[float]
    """Seconds between its tokens."""
    seconds: float
    error: str | None


@dataclass(frozen=True)
class Outcome:
    workload: str
    note: str
    flags: list[str]
    """The flags given to `vllm bench serve`."""
    seconds: float
    requests: list[Sent]


def send(endpoint: Endpoint, workload: Workload, seed: int) -> Outcome:
    flags = _flags(endpoint, workload, seed)
    with tempfile.TemporaryDirectory(prefix="farspan-") as folder:
        trace, result = Path(folder, "trace.jsonl"), Path(folder, "result.json")
        trace.write_text("".join(_lines(workload)), "utf-8")
        files = "--dataset-path", str(trace), "--result-filename", str(result)
        log = _run([*flags, *files], _environment(endpoint), workload)
        if not result.exists():
            said = next((line for line in reversed(log) if "Error" in line), "".join(log[-1:]))
            raise FarspanError(f"`vllm bench serve` failed: {said.strip()[:500]}")
        saved = json.loads(result.read_bytes())
    origin, sent = min(saved["start_times"]), []
    for request, *values in zip(workload.requests, *map(saved.get, _SAVED), strict=True):
        start, prompt, answer, first, gaps, seconds, error = values
        # A refusal may have no reason, and an exception comes with its traceback.
        error = error.strip().rpartition("\n")[2] or (None if first else "refused")
        sent.append(Sent(request.kind, start - origin, prompt, answer, first, gaps, seconds, error))
    return Outcome(workload.name, workload.note, flags, saved["duration"], sent)


def _flags(endpoint: Endpoint, workload: Workload, seed: int) -> list[str]:
    values = {
        "base-url": endpoint.server.url,
        "backend": "openai",
        "model": endpoint.model,
        "tokenizer": endpoint.source,
        "dataset-name": "timed_trace",
        "timed-trace-chunk-hash-size": workload.block_tokens,
        "num-prompts": len(workload.requests),
        "max-concurrency": workload.concurrency,
        "num-warmups": 1,
        "ready-check-timeout-sec": 0,
        "temperature": 0,
        "seed": seed,
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    timing = "--no-self-timed" if workload.concurrency else "--self-timed"
    return [*flags, timing, "--save-result", "--save-detailed"]


def _lines(workload: Workload) -> Iterator[str]:
    """A random prefix on each first block keeps a workload from hitting an earlier one's cache."""
    mark = secrets.token_hex(4)
    for request in workload.requests:
        first, *rest = request.blocks
        sizes = {"input_length": request.input_tokens, "output_length": request.output_tokens}
        entry = {"timestamp": request.seconds, "hash_ids": [f"{mark}{first}", *rest], **sizes}
        yield json.dumps(entry) + "\n"


def _environment(endpoint: Endpoint) -> dict[str, str]:
    """The generator sends whatever OPENAI_API_KEY holds: only this server's key may be there."""
    http = endpoint.server.http
    own = {
        "OPENAI_API_KEY": http.headers.get("authorization", "").removeprefix("Bearer "),
        "PYTHONHASHSEED": "0",  # it seeds a block's tokens with the hash of its name
        "PYTHONUNBUFFERED": "1",
        "VLLM_PLUGINS": "",
        "VLLM_USE_RUST_BENCH": "0",
        "VLLM_NO_USAGE_STATS": "1",
    }
    if not http.trust_env:
        others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        own["no_proxy"] = ",".join(filter(None, [others, http.base_url.host]))
    return {**os.environ, **own}


def _run(flags: list[str], environment: dict[str, str], workload: Workload) -> list[str]:
    """Run the generator, and return its output."""
    log: list[str] = []
    with subprocess.Popen(
        [sys.executable, "-m", VLLM, "bench", "serve", *flags],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        try:
            endings = _endings(process.stdout or (), log)
            for _ in tracked(endings, workload.name, len(workload.requests)):
                pass
            process.wait()
        finally:
            process.kill()
    return log


def _endings(lines: Iterable[str], log: list[str]) -> Iterator[int]:
    """Yield once for each request that the generator's progress bar counts after its warm-up."""
    started, done = False, 0
    for line in lines:
        log.append(line)
        started |= _MAIN_RUN in line
        if started and (bar := _BAR.search(line)):
            yield from range(done, int(bar[1]))
            done = int(bar[1])
