"""The `farspan` command on stand-ins for a GPU."""

import gc
import os
import sys

from farspan.cli.main import main
from rehearsal import gpu, probe


def _forget_plugins():
    """vLLM spawns its engine, which then loads the plugins under the launcher's last settings.

    The rehearsal forks it, which saves importing vLLM again, and so has to undo the first load.
    """
    from vllm import plugins
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    plugins.plugins_loaded = False
    AttentionBackendEnum.FLASH_ATTN.clear_override()


def _shorten_proof():
    from farspan.engine.frontend.attention import generation

    generation._REQUESTS, generation._ANSWER = 2, 8


gc.disable()  # imports leave millions of lasting objects
gpu.install()
gc.freeze()
gc.enable()
os.register_at_fork(after_in_child=_forget_plugins)
if not os.environ.get("REHEARSAL_WHOLE_PROOF"):
    _shorten_proof()
if fault := os.environ.get("REHEARSAL_FAULT"):
    probe.plant(fault)
else:  # a relaunch would hide what failed
    os.execve = lambda *_: sys.exit("rehearsal: no fault was planted, so no relaunch is allowed")

if __name__ == "__main__":
    sys.exit(main())
