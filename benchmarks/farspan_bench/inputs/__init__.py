"""Seeded text and conversations, from which the benchmarks build their prompts."""
