"""How the server's processes end: none outlives the others, and a dead engine is no success."""

import multiprocessing
import os
import signal
import threading

engine_died = threading.Event()
"""Set in the API server, which vLLM then ends as if all were well."""
attention_ready = threading.Event()
"""Set in the API server once the engine runs and its attention is settled."""


def die_with_parent() -> None:
    """An engine whose API server was killed would hold its GPU for ever."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGKILL)

        threading.Thread(target=watch, name="farspan-orphan", daemon=True).start()
