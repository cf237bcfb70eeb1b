"""What the CPU's and CUDA's attention backends have in common."""
