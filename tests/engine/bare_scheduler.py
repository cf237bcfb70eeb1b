"""vLLM's real scheduler and KV cache with farspan's additions, and no model behind them."""

import itertools
import json
import tempfile
from functools import cache
from pathlib import Path

import torch
from vllm import ModelRegistry, SamplingParams
from vllm.config import (
    CacheConfig,
    DeviceConfig,
    KVTransferConfig,
    ModelConfig,
    SchedulerConfig,
    VllmConfig,
)
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.utils.hashing import sha256
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.kv_cache_interface import (
    AttentionSpec,
    KVCacheConfig,
    KVCacheGroup,
    KVCacheStage,
    MambaSpec,
    ManagerConfig,
)
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from farspan.engine import hints
from farspan.engine.core.extension import scheduler_class
from farspan.settings import Settings

BLOCK = 16
_BLOCK_BYTES = BLOCK * 2 * 32 * 4
_numbers = itertools.count()


def fresh(tokens: int) -> list[int]:
    return [next(_numbers)] * tokens


@cache
def _model(**shape) -> ModelConfig:
    name = "LlamaForCausalLM"  # registered, or vLLM would inspect it in a new process
    ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
    shape = {"hidden_size": 512, "num_attention_heads": 8, **shape}
    shape["max_position_embeddings"] = 1 << 20
    with tempfile.TemporaryDirectory() as folder:
        config = {"architectures": [name], "model_type": "llama", **shape}
        Path(folder, "config.json").write_text(json.dumps(config))
        return ModelConfig(folder, skip_tokenizer_init=True, dtype="float32")


def _group(kind: str) -> KVCacheGroup:
    spec = AttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=32, dtype=torch.float32)
    manager, options = managers.FullAttentionManager, {}
    if kind == "sliding":
        manager, options = managers.SlidingWindowManager, {"sliding_window": 4 * BLOCK}
    if kind == "mamba":
        spec = MambaSpec(block_size=BLOCK, shapes=((1,),), dtypes=(torch.float32,))
        manager, options = managers.MambaManager, {"enable_prefix_caching": True}
    return KVCacheGroup({kind: spec}, ManagerConfig(manager, manager.Params(**options)), BLOCK)


def _offloading(blocks: int) -> KVTransferConfig:
    size = {"cpu_bytes_to_use": blocks * _BLOCK_BYTES}
    return KVTransferConfig(
        "OffloadingConnector", kv_role="kv_both", kv_connector_extra_config=size
    )


def _copied(jobs) -> KVConnectorOutput | None:
    """What a worker reports when it has made all of a step's copies."""
    return jobs and KVConnectorOutput(
        finished_recving={job.req_id for job in jobs.load_jobs.values() if not job.sync},
        kv_connector_worker_meta=OffloadingWorkerMetadata(
            dict.fromkeys([*jobs.load_jobs, *jobs.store_jobs], 1)
        ),
    )


class Engine:
    def __init__(self, blocks=4000, layers=("full",), tier_blocks=0, gpu=None, **options):
        """With `gpu`, a model's shape and its tensor parallel size, it schedules as for CUDA."""
        shape, tp = gpu or ({}, 1)
        options = {"max_num_batched_tokens": 2048, "async_scheduling": False, **options}
        config = VllmConfig(
            model_config=_model(**shape),
            device_config=DeviceConfig("cpu"),
            cache_config=CacheConfig(block_size=BLOCK, enable_prefix_caching=True),
            scheduler_config=SchedulerConfig.default_factory(max_model_len=1 << 20, **options),
            kv_transfer_config=_offloading(tier_blocks) if tier_blocks else None,
        )
        config.cache_config.num_gpu_blocks = blocks + 1
        if gpu:
            config.device_config.device_type = "cuda"
            config.parallel_config.tensor_parallel_size = tp
        init_none_hash(sha256)
        groups = list(map(_group, layers))
        cache = KVCacheConfig(blocks + 1, [], groups, 0, "LBHNC", BLOCK, BLOCK)
        cache.pipeline_stages = (KVCacheStage(_BLOCK_BYTES, frozenset(layers)),)
        cache.global_kv_cache_groups = tuple(groups)
        self.scheduler = scheduler_class(config.scheduler_config, Settings())(
            vllm_config=config,
            kv_cache_config=cache,
            structured_output_manager=StructuredOutputManager(config),
            block_size=BLOCK,
        )
        self.steps: list[dict[str, int]] = []
        self.first_token: dict[str, int] = {}

    def request(self, prompt, answer=1, retain=(), salt=None, priority=0) -> Request:
        return Request(
            str(next(_numbers)),
            prompt,
            SamplingParams(max_tokens=answer, ignore_eos=True),
            None,
            cache_salt=salt,
            priority=priority,
            block_hasher=get_request_block_hasher(BLOCK, sha256, 0),
            kv_hints=hints.retain(retain) if retain else None,
        )

    def add(self, *args, **options) -> str:
        self.scheduler.add_request(request := self.request(*args, **options))
        return request.request_id

    def abort(self, name: str) -> None:
        self.scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)

    def cached(self, prompt, salt=None) -> int:
        request = self.request([*prompt, 0], salt=salt)
        return self.scheduler.kv_cache_manager.get_num_cached_tokens(request)

    def step(self) -> dict[str, int]:
        """The tokens that each request computed."""
        planned = self.scheduler.schedule()
        ids = list(planned.num_scheduled_tokens)
        sampled = [[] if self.scheduler.requests[i].is_prefill_chunk else [1] for i in ids]
        places = {name: place for place, name in enumerate(ids)}
        self.first_token = {
            i: len(self.steps) for i in ids if sampled[places[i]]
        } | self.first_token
        self.scheduler.update_from_output(
            planned,
            ModelRunnerOutput(
                ids, sampled, kv_connector_output=_copied(planned.kv_connector_metadata)
            ),
        )
        self.steps.append(dict(planned.num_scheduled_tokens))
        return self.steps[-1]

    def finish(self) -> None:
        for _ in range(5000):
            if not self.scheduler.has_requests():
                return
            self.step()
        raise AssertionError("a request starved")

    def serve(self, *args, **options) -> str:
        name = self.add(*args, **options)
        self.finish()
        return name

    def computed(self, name: str) -> list[int]:
        return [step[name] for step in self.steps if name in step]
