"""`farspan bench all`: the same benchmarks on stock vLLM, tuned vLLM and farspan."""
