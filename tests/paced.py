"""A `--worker-extension-cls` for tests. Loading it makes each step of the engine take a while.

A tiny model would otherwise finish its answer before a test could interrupt it.
"""

import time

from farspan.engine.worker.cpu.worker import TorchCpuWorker

STEP_SECONDS = 0.01
_execute = TorchCpuWorker.execute_model


def _slowly(self, *arguments, **options):
    time.sleep(STEP_SECONDS)
    return _execute(self, *arguments, **options)


TorchCpuWorker.execute_model = _slowly


class Extension:
    pass
