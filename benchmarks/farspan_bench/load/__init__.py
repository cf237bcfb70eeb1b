"""`farspan bench load`: makes workloads, and has `vllm bench serve` send them."""
