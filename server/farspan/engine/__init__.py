"""All that touches vLLM's insides."""
