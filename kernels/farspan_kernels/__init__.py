"""Attention kernels in torch and Triton, each beside its plain reference."""
