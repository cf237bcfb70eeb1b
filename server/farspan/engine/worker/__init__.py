"""In each worker: the attention backends, their proof, and the CPU platform."""
