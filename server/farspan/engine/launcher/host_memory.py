"""How much host memory an offload tier may take, beside the tiers of other servers.

A tier fills its memory long after its size is chosen, so free memory does not show the servers that
are starting. Each therefore leaves a claim in /dev/shm: an empty file, locked while it runs.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil
from vllm.distributed.device_communicators.shm_broadcast import SHM_PATH
from vllm.utils.cpu_resource_utils import get_cgroup_memory_limit, get_cgroup_memory_usage

_CLAIM = re.compile(r"farspan-tier-(\d+)-\w+")
_held: list[IO[bytes]] = []


@contextmanager
def room() -> Iterator[int]:
    """The bytes that are left for a tier. No other server decides until the block ends."""
    with _opened(Path(SHM_PATH)) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        free, shared = free_bytes()
        yield max(min(free // 2, shared * 3 // 4) - sum(_claims()), 0)


def claim(size: int) -> None:
    """It lasts until this process ends or is relaunched."""
    file = tempfile.NamedTemporaryFile(prefix=f"farspan-tier-{size}-", dir=SHM_PATH)  # noqa: SIM115
    fcntl.flock(file, fcntl.LOCK_EX)
    os.fchmod(file.fileno(), 0o644)  # other users' servers read it too
    _held.append(file)


def free_bytes() -> tuple[int, int]:
    """Free within a container's limit; and free in /dev/shm, where the tier lies."""
    free = psutil.virtual_memory().available
    if limit := get_cgroup_memory_limit():
        free = min(free, limit - (get_cgroup_memory_usage() or 0))
    return free, shutil.disk_usage(SHM_PATH).free


def _claims() -> Iterator[int]:
    for path in Path(SHM_PATH).iterdir():
        if named := _CLAIM.fullmatch(path.name):
            with suppress(OSError), _opened(path) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield int(named[1])
                else:
                    path.unlink()  # its server is gone


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
