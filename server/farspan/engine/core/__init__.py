"""In the engine core: scheduling, retention, and the KV pool."""
