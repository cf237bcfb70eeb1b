"""Before any engine runs: vLLM's flags and environment, and a relaunch if a default fails."""
