"""What a model takes on each GPU: its weights, its KV cache, and the rest."""
