"""Checks and times the attention kernels. All but `run` need only torch and Triton."""
