"""Benchmarks. Each reports a ratio from one run."""
