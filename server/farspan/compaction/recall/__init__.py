"""Brings back passages that have left the prompt, when a message bears on them."""
