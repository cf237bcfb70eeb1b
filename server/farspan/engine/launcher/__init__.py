"""Before any engine runs: vLLM's flags and environment, and a relaunch on stock attention."""
