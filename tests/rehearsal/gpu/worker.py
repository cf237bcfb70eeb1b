"""The few steps of vLLM's GPU worker that name a CUDA device or need NCCL."""

from contextlib import nullcontext
from functools import partial

import torch
from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase
from vllm.distributed.parallel_state import GroupCoordinator
from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2
from vllm.model_executor.models import registry
from vllm.utils.mem_utils import MemorySnapshot
from vllm.v1.kv_offload.cpu.platforms.cuda import CudaRuntime
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu_worker import Worker

from rehearsal.gpu.device import returning
from rehearsal.gpu.graphs import launch


def install():
    Worker.init_device = _init_device
    Worker._scoped_allocator_max_split = returning(nullcontext())
    gpu_worker.kernel_warmup = MambaMixer2._warmup_ssd_kernels = returning(None)
    topk_topp_sampler.HAS_TRITON = False
    registry._run_in_subprocess = lambda inspect: inspect()  # that one would have no stand-ins
    GroupCoordinator.graph_capture = lambda _, context=None: nullcontext(context)
    CudaRuntime.register_host = returning(False)
    CudaRuntime.relax_stream_capture = returning(None)


def _init_device(self):
    self.device = torch.device("cpu")
    place = self.rank, self.distributed_init_method, self.local_rank
    gpu_worker.init_worker_distributed_environment(self.vllm_config, *place, "gloo")
    self.init_snapshot = MemorySnapshot(device=self.device, auto_measure=False)
    self.requested_memory = self.cache_config.kv_cache_memory_bytes
    self._init_workspace_and_model_runner()


class Communicator(DeviceCommunicatorBase):
    """Gloo in NCCL's place."""

    def all_reduce(self, tensor):
        launch("all_reduce", partial(super().all_reduce, tensor))
        return tensor
