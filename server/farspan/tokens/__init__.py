"""Text to token ids, with turn markers sealed. It needs no vLLM, torch or transformers."""
