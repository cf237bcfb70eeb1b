"""vLLM for work that is long."""
