"""What farspan adds to vLLM on NVIDIA GPUs."""
