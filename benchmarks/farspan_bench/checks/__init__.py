"""Benchmarks that check farspan against its targets. They start any server that they need."""
