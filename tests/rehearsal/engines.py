"""Starts `farspan serve` on a stand-in GPU, and checks its answers."""

import json
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import torch

from farspan_bench.server import Server, serving
from rehearsal.models import VOCABULARY
from servers import are_gone, children, client, series, soon

GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
TIE = 0.05
"""Logits this close may change places in float16. The best two are about 0.5 apart."""

_GRAPHS = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "custom_ops": ["none"]}
_OPERATORS = "rms_norm", "fused_add_rms_norm", "rotary_embedding", "rotary_embedding_query_only"
_KERNELS = {
    "enable_jit_warmup": False,
    "ir_op_priority": {name: ["native"] for name in _OPERATORS},
}
_FLAGS = (
    *("--compilation-config", json.dumps(_GRAPHS), "--kernel-config", json.dumps(_KERNELS)),
    *("--kv-cache-memory-bytes", str(12 << 20)),
    *("--max-num-seqs", "4", "--max-num-batched-tokens", "2048", "--memory", "verbatim"),
    *("--worker-extension-cls", "rehearsal.probe.Probe", "--shutdown-timeout", "2"),
)


def environment(card, libcuda, home):
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "REHEARSAL_CARD": card,
        "REHEARSAL_LIBCUDA": str(libcuda),
        "PYTHONPATH": os.pathsep.join(paths),
        "FARSPAN_HOME": str(home),
        "FLASHINFER_WORKSPACE_BASE": str(home),
        "FLASHINFER_NO_DOWNLOAD": "1",
        "CUDA_VISIBLE_DEVICES": "0,1",
        "TRITON_INTERPRET": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # a spawned process would import vLLM again
        "VLLM_SERVER_DEV_MODE": "1",  # for /collective_rpc
    }


@contextmanager
def started(model, flags, environment):
    log = Path(environment["FARSPAN_HOME"]) / "server.log"
    options = {"environment": environment, "module": "rehearsal.command", "log": log}
    with serving(model.name_or_path, *_FLAGS, *flags, **options) as server, client(server) as http:
        try:
            yield Engine(model, server, http)
        finally:
            if server.process.poll() is None:
                _kill(server)


def _kill(server):
    """An orderly end takes seconds. Python's resource tracker is left to clear /dev/shm."""
    processes = children(server)
    for process in processes:
        with suppress(psutil.Error):
            if "resource_tracker" not in " ".join(process.cmdline()):
                process.kill()
    server.process.kill()
    soon(lambda: are_gone(processes))


def tokens(count, seed):
    return random.Random(seed).choices(range(1, VOCABULARY), k=count)


@dataclass(frozen=True)
class Answer:
    prompt: list[int]
    tokens: list[int]

    @staticmethod
    def of(reply):
        (choice,) = reply["choices"]
        return Answer(
            reply.get("prompt_token_ids") or choice["prompt_token_ids"], choice["token_ids"]
        )


@dataclass(frozen=True)
class Engine:
    model: torch.nn.Module
    """The served model, in Transformers and float32."""
    server: Server
    http: httpx.Client

    def post(self, path, **body):
        reply = self.http.post(path, json=body)
        assert reply.is_success, f"{reply.text}\n{self.server.log.read_text()[-4000:]}"
        return reply

    def metrics(self):
        return self.http.get("/metrics").text

    def series(self, name):
        return series(self.http, name)

    def ask_workers(self, method, *args):
        return self.post("/collective_rpc", method=method, args=args).json()["results"]

    @contextmanager
    def counting(self):
        """Yields a list, which in the end holds what each worker did meanwhile."""
        before, work = self.ask_workers("count_work"), []
        yield work
        after = self.ask_workers("count_work")
        work += [Counter(new) - Counter(old) for old, new in zip(before, after, strict=True)]

    @contextmanager
    def setting(self, constant, value):
        """Changes a module's constant in each worker, for a while."""
        (old,), *_ = self.ask_workers("set_constant", constant, value)
        try:
            yield
        finally:
            self.ask_workers("set_constant", constant, old)

    @contextmanager
    def captured_with(self, fault):
        """Plants a fault and captures the graphs again. Yields the error, if that was refused."""
        try:
            yield self.ask_workers("capture_with", fault)[0]
        finally:
            assert not any(self.ask_workers("capture_with"))

    def complete(self, prompt, length):
        reply = self.post("/v1/completions", prompt=prompt, max_tokens=length, **GREEDY)
        return Answer.of(reply.json())

    def complete_together(self, prompts, lengths):
        with ThreadPoolExecutor(len(prompts)) as pool:
            return list(pool.map(self.complete, prompts, lengths))

    def branch(self, prefix, lengths):
        """Caches the prefix, and then answers a request on it for each length, all at once."""
        self.complete(prefix, 1)
        return self.complete_together(
            [prefix + tokens(5 + n, n) for n in range(len(lengths))], lengths
        )

    def wrong_tokens(self, answers):
        """How many tokens are not those that Transformers would choose in their place."""
        wrong = 0
        for answer in answers:
            sequence = torch.tensor([answer.prompt + answer.tokens[:-1]])
            logits = self.model(sequence, logits_to_keep=len(answer.tokens)).logits[0]
            chosen = logits[range(len(logits)), answer.tokens]
            wrong += int((chosen < logits.amax(1) - TIE).sum())
        return wrong
